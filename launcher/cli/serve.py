"""`serve`: runs the router until it is told to stop."""

from argparse import Namespace

import uvloop

from launcher.app import App, Options
from launcher.cli import check
from launcher.config.files import Source
from launcher.router import listening
from launcher.router.listening import Door
from launcher.router.tls import Certificate


def run(arguments: Namespace) -> int:
    if arguments.validate:
        return check.validate(arguments)
    source = Source(arguments.config, arguments.config_dir)
    doors = [Door(*arguments.listen)]
    if arguments.ollama_listen:
        host, port = arguments.ollama_listen
        doors.append(Door(host, port, as_ollama=True))
    files = arguments.tls_cert_file, arguments.tls_key_file
    certificate = Certificate(*files) if all(files) else None
    options = Options(source, listening.activated_or(doors), arguments.watch_config, certificate)
    uvloop.run(App(options).run())
    return 0
