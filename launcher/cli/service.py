"""`service print`: a systemd unit for this installation, on standard output."""

from argparse import Namespace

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
    print(units.service(words, for_user=arguments.user), end="")
    return 0
