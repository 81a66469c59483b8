"""`service print` writes a systemd unit for this installation to standard output."""

import sys
from argparse import Namespace
from collections.abc import Iterator

from launcher.config import environment, files
from launcher.config.problems import ConfigError
from launcher.setup import units


def run(arguments: Namespace) -> int:
    if arguments.socket:
        print(units.socket(*arguments.listen or ("127.0.0.1", 8080)), end="")
        return 0
    sources = {"-config": arguments.config, "-config-dir": arguments.config_dir}
    words = [
        word for flag, path in sources.items() if path for word in (flag, str(path.absolute()))
    ]
    if arguments.listen:
        host, port = arguments.listen
        words += "-listen", f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    for text in _warnings(arguments):
        print(f"warning: {text}", file=sys.stderr)
    print(units.service(words, for_user=arguments.user), end="")
    return 0


def _warnings(arguments: Namespace) -> Iterator[str]:
    if not arguments.user and units.service_user() == "root":
        yield "the service would run as root; print it as the user who is to run it"
    try:
        paths = files.Source(arguments.config, arguments.config_dir).paths()
        text = "\n".join(map(files.read, paths))
    except ConfigError as error:
        yield str(error)
        return
    if not paths:
        yield "there is no config, so the service will serve only ~/models and what you pull"
    if names := environment.names_in(text) - {"HOME", "USER", "PATH"}:
        yield f"the config needs {', '.join(sorted(names))}; give the unit an EnvironmentFile="
