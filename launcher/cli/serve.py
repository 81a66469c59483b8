"""`serve` runs the router until it is told to stop."""

from argparse import Namespace

import uvloop

from launcher.app import serve
from launcher.cli import check
from launcher.config.files import Source
from launcher.server import listeners
from launcher.server.listeners import Listener
from launcher.server.tls import Certificate


def run(arguments: Namespace) -> int:
    if arguments.validate:
        return check.validate(arguments)
    source = Source(arguments.config, arguments.config_dir)
    addresses = [Listener(*arguments.listen)]
    if arguments.ollama_listen:
        host, port = arguments.ollama_listen
        addresses.append(Listener(host, port, as_ollama=True))
    addresses = listeners.activated_or(addresses)
    files = arguments.tls_cert_file, arguments.tls_key_file
    certificate = Certificate(*files) if all(files) else None
    uvloop.run(serve(source, addresses, arguments.watch_config, certificate))
    return 0
