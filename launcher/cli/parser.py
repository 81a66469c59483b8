"""The commands and their flags. Every flag takes one dash or two, as llama-swap's do."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launcher import __version__
from launcher.cli.clients import CLIENTS
from launcher.errors import LauncherError

PROGRAM = "llama-launcher"
_INSTALLABLE = ("cuda", "rocm", "vulkan", "metal", "sycl", "cpu")
_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    top = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Hot-swaps llama-server models, and repairs each request for its model.",
        epilog="With no command, it serves with llama-swap's flags and default address.",
        allow_abbrev=False,
    )
    version = f"version: {__version__} ({PROGRAM}), built at unknown"
    _flag(top, "version", action="version", version=version)
    _serve_flags(top, default_host="")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", title="commands")

    def command(name: str, summary: str, parent: Any = commands) -> argparse.ArgumentParser:
        added = parent.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        assert isinstance(added, argparse.ArgumentParser)
        return added

    _serve_flags(command("serve", "run the router"), default_host="127.0.0.1")

    check = command("check", "validate the config, and print each model's command line")
    _config_flags(check)
    _flag(check, "json", action="store_true", help="print JSON, with secrets unmasked")

    backend = command("backend", "list or install builds of llama-server")
    actions = backend.add_subparsers(dest="action", metavar="ACTION", required=True)
    _config_flags(command("list", "show each build and the devices that it sees", actions))
    install = command("install", "install a build from conda-forge", actions)
    install.add_argument("kind", metavar="NAME", choices=_INSTALLABLE, help=", ".join(_INSTALLABLE))
    _flag(install, "build", type=int, metavar="N", help="llama.cpp's build number (the newest)")

    probe = command("probe", "show what a model's template refuses or drops, and the repairs")
    explain = command("explain", "show how a request is repaired, and the prompt that it gives")
    for inspecting in (probe, explain):
        inspecting.add_argument("model", metavar="MODEL")
        _asking_flags(inspecting)
    explain.add_argument("file", type=Path, metavar="REQUEST.json", help="or - for standard input")
    _flag(
        explain, "dialect", choices=("chat", "messages", "responses"), help="guessed if not given"
    )

    connect = command("connect", "print the settings that point a client at the launcher")
    connect.add_argument("client", metavar="CLIENT", choices=CLIENTS, help=", ".join(CLIENTS))
    connect.add_argument("model", metavar="MODEL", nargs="?")
    _asking_flags(connect)
    _flag(connect, "context", type=int, metavar="N", help="the model's context size, in tokens")

    arguments = top.parse_args(argv)
    if arguments.command not in (None, *argv[:1]):
        top.error(f"put the flags after '{arguments.command}'")
    arguments.command = arguments.command or "serve"
    if arguments.command == "serve":
        if bool(arguments.tls_cert_file) != bool(arguments.tls_key_file):
            raise LauncherError("give both -tls-cert-file and -tls-key-file, or neither")
        default_port = 8443 if arguments.tls_cert_file else 8080
        arguments.listen = arguments.listen or (arguments.default_host, default_port)
    if arguments.command in ("serve", "check") and not (arguments.config or arguments.config_dir):
        raise LauncherError("give -config FILE, -config-dir DIR, or both")
    return arguments


def _flag(parser: argparse.ArgumentParser, name: str, **options: Any) -> None:
    parser.add_argument(f"--{name}", f"-{name}", **options)


def _config_flags(parser: argparse.ArgumentParser) -> None:
    _flag(parser, "config", type=Path, metavar="FILE", help="a YAML file; llama-swap's will do")
    _flag(parser, "config-dir", type=Path, metavar="DIR", help="a directory of such files")


def _asking_flags(parser: argparse.ArgumentParser) -> None:
    _config_flags(parser)
    _flag(parser, "url", default="http://127.0.0.1:8080", help="the launcher's (%(default)s)")
    _flag(parser, "json", action="store_true", help="print JSON")


def _serve_flags(parser: argparse.ArgumentParser, default_host: str) -> None:
    _config_flags(parser)
    parser.set_defaults(default_host=default_host)
    address = {"type": _address, "metavar": "[HOST]:PORT"}
    _flag(parser, "listen", **address, help=f"where to listen ({default_host}:8080; 8443 with TLS)")
    _flag(
        parser, "ollama-listen", **address, help="also listen here, as Ollama (its port is 11434)"
    )
    _flag(parser, "tls-cert-file", metavar="FILE", help="serve HTTPS with this PEM certificate")
    _flag(parser, "tls-key-file", metavar="FILE", help="and this key")
    switch = {"type": _truth, "nargs": "?", "const": True, "default": False, "metavar": "BOOL"}
    _flag(parser, "watch-config", **switch, help="reload when the config changes")
    _flag(parser, "validate", **switch, help="check the config, and exit")


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is no address; write 127.0.0.1:8080 or :8080")
    return host.strip("[]"), int(port)


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return _TRUTH[text.lower()]
