"""Defines the commands and their flags. Every flag takes one dash or two, as llama-swap's do."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launcher import __version__
from launcher.clients import AGENTS, CLIENTS
from launcher.errors import LauncherError
from launcher.system import paths

PROGRAM = "llama-launcher"
_INSTALLABLE = ("auto", "cuda", "rocm", "vulkan", "metal", "sycl", "cpu")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Exits with 2 on a bad flag, and raises LauncherError if something required is missing."""
    top = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Hot-swaps llama-server models, and repairs each request for its model.",
        epilog="With no command, it serves as llama-swap does, but only on loopback without keys.",
        allow_abbrev=False,
    )
    version = f"version: {__version__} ({PROGRAM}), built at unknown"
    top.add_argument("-help", action="help", help=argparse.SUPPRESS)
    _flag(top, "version", action="version", version=version)
    _serve_flags(top, default_host=None)
    commands = top.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    _serve_flags(_command(commands, "serve", "run the router"), default_host="127.0.0.1")
    _add_setting_up(commands)
    _add_library(commands)
    _add_launch(commands)
    _add_everyday(commands)
    _add_inspecting(commands)

    # argparse would take the client's first argument for the MODEL that was left out.
    end = argv.index("--") if "launch" in argv[:1] and "--" in argv else len(argv)
    arguments, unread = top.parse_known_args(argv[:end])
    if arguments.command not in (None, *argv[:1]):
        top.error(f"put the flags after '{arguments.command}'")
    if unread and (arguments.command is None or "action" in arguments):
        top.error(f"unrecognized arguments: {' '.join(unread)}")
    elif unread:  # Only this way does argparse take an optional argument that follows a flag.
        arguments = commands.choices[argv[0]].parse_intermixed_args(argv[1:end], arguments)
    arguments.passed_on = list(argv[end + 1 :])
    arguments.command = arguments.command or "serve"
    if arguments.command == "serve":
        if bool(arguments.tls_cert_file) != bool(arguments.tls_key_file):
            raise LauncherError("give both -tls-cert-file and -tls-key-file, or neither")
        default_port = 8443 if arguments.tls_cert_file else 8080
        arguments.listen = arguments.listen or (arguments.default_host, default_port)
    elif arguments.command == "doctor":
        arguments.listen = arguments.listen or ("127.0.0.1", 8080)
    if not (arguments.config or arguments.config_dir):
        _find_config(arguments)
    return arguments


def _find_config(arguments: argparse.Namespace) -> None:
    if arguments.command in ("serve", "check", "doctor", "service", "backend", "bench"):
        arguments.config = paths.usual_config()


def _add_setting_up(commands: Any) -> None:
    init = _command(
        commands, "init", "write a first config, which serves the models in some folders"
    )
    where = "by default, ~/models and llama.cpp's, Hugging Face's and LM Studio's caches"
    init.add_argument("folders", type=Path, metavar="DIR", nargs="*", help=where)
    _flag(init, "config", type=_path, metavar="FILE", help="where to write; none is overwritten")

    check = _command(commands, "check", "validate the config, and print each model's command line")
    _config_flags(check)
    _flag(check, "json", action="store_true", help="print JSON, with secrets unmasked")

    doctor = _command(commands, "doctor", "check that this machine can run the config")
    _config_flags(doctor)
    _flag(doctor, "listen", **_ADDRESS, help="the address to check (127.0.0.1:8080)")
    _flag(doctor, "json", action="store_true", help="print JSON")

    backend = _command(commands, "backend", "list, install, choose or remove llama-server builds")
    actions = backend.add_subparsers(dest="action", metavar="ACTION", required=True)
    _config_flags(_command(actions, "list", "show each build and the devices that it sees"))
    install = _command(actions, "install", "install a build, and check that it can serve")
    install.add_argument("kind", metavar="KIND", choices=_INSTALLABLE, help=", ".join(_INSTALLABLE))
    _flag(install, "build", type=_count, metavar="N", help="the build's number (the newest)")
    _flag(install, "from", dest="source", default="", metavar="FILE|URL", help="a release archive")
    _flag(install, "sha256", type=_checksum, metavar="SUM", help="the archive's checksum")
    use = _command(actions, "use", "make a build the one that its kind and auto take")
    remove = _command(actions, "remove", "delete an installed build, unless it is in use")
    _url_flag(remove)
    for parser in (use, remove):
        parser.add_argument("name", metavar="NAME", help="as 'backend list' prints it")
    for parser in (install, use, remove):
        _config_flags(parser)

    bench = _command(commands, "bench", "measure a model's speed on each backend")
    bench.add_argument("model", metavar="MODEL")
    _flag(bench, "backends", metavar="A,B", help="only these kinds or builds")
    _flag(bench, "context", type=_count, default=8192, metavar="N", help="the long one (8192)")
    _flag(bench, "apply", action="store_true", help="keep the fastest backend for this model")
    _flag(bench, "force", action="store_true", help="measure even if another program has the GPU")
    _config_flags(bench)
    _remote_flags(bench)

    service = _command(commands, "service", "print a systemd unit for this installation")
    actions = service.add_subparsers(dest="action", metavar="ACTION", required=True)
    unit = _command(actions, "print", "print the system service, with this installation's paths")
    _config_flags(unit)
    _flag(unit, "listen", **_ADDRESS, help="where to listen (127.0.0.1:8080)")
    _flag(unit, "user", action="store_true", help="print the user service instead")
    _flag(unit, "socket", action="store_true", help="print the socket unit instead")


def _add_library(commands: Any) -> None:
    pull = _command(commands, "pull", "download a model from Hugging Face, and serve it")
    pull.add_argument(
        "source", metavar="USER/REPO[:QUANT]", help="or its URL, or a model to update"
    )
    _flag(pull, "name", default="", help="what to call it; by default, after the repository")
    listing = _command(commands, "list", "show every model, its size, and whether it fits")
    show = _command(commands, "show", "describe a model in full, with its command")
    change = _command(commands, "set", "change a pulled or found model")
    remove = _command(commands, "rm", "remove a pulled model, and delete its files")
    _flag(remove, "yes", action="store_true", help="do not ask")
    run = _command(commands, "run", "ask a model once, or chat with it")
    for parser in (show, change, remove, run):
        parser.add_argument("model", metavar="MODEL")
    keys = "context, flags, ttl, backend or aliases; an empty value restores the default"
    change.add_argument("changes", type=_assignment, metavar="KEY=VALUE", nargs="+", help=keys)
    run.add_argument("prompt", metavar="PROMPT", nargs="?", help="piped text is added to it")
    for parser in (pull, listing, show, change, remove, run):
        _remote_flags(parser)


def _add_launch(commands: Any) -> None:
    launch = _command(commands, "launch", "start a coding agent that uses the launcher's models")
    launch.epilog = "Whatever follows -- is passed on to the agent."
    launch.add_argument("client", metavar="CLIENT", choices=AGENTS, help=", ".join(AGENTS))
    launch.add_argument("model", metavar="MODEL", nargs="?")
    _flag(launch, "context", type=int, metavar="N", help="the model's context size, in tokens")
    _url_flag(launch)


def _add_everyday(commands: Any) -> None:
    _remote_flags(_command(commands, "ps", "show the models that are loaded or awaited"))

    load = _command(commands, "load", "load a model, and wait until it is ready")
    load.add_argument("model", metavar="MODEL")
    _remote_flags(load)

    unload = _command(commands, "unload", "unload these models, or all of them")
    unload.add_argument("models", metavar="MODEL", nargs="*")
    _remote_flags(unload)

    logs = _command(commands, "logs", "show the launcher's log, or a model's")
    sources = "a model, or 'upstream' for all of them"
    logs.add_argument("source", metavar="MODEL", nargs="?", default="proxy", help=sources)
    logs.add_argument("-f", "--follow", "-follow", action="store_true", help="go on with new lines")
    _remote_flags(logs)

    _remote_flags(_command(commands, "reload", "have the launcher read its config again"))

    cache = _command(commands, "cache", "show or clear the saved prompts")
    actions = cache.add_subparsers(dest="action", metavar="ACTION", required=True)
    _remote_flags(_command(actions, "list", "show each saved prompt, and the space in use"))
    clear = _command(actions, "clear", "delete the saved prompts of these models, or of all")
    clear.add_argument("models", metavar="MODEL", nargs="*")
    _remote_flags(clear)


def _add_inspecting(commands: Any) -> None:
    probe = _command(
        commands, "probe", "show what a model's template refuses or drops, and the repairs"
    )
    explain = _command(
        commands, "explain", "show how a request is repaired, and the prompt that it gives"
    )
    connect = _command(
        commands, "connect", "print the settings that point a client at the launcher"
    )
    for parser in (probe, explain, connect):
        _config_flags(parser)
        _remote_flags(parser)
    for parser in (probe, explain):
        parser.add_argument("model", metavar="MODEL")
    explain.add_argument("file", type=Path, metavar="REQUEST.json", help="or - for standard input")
    _flag(
        explain, "dialect", choices=("chat", "messages", "responses"), help="guessed if not given"
    )
    connect.add_argument("client", metavar="CLIENT", choices=CLIENTS, help=", ".join(CLIENTS))
    connect.add_argument("model", metavar="MODEL", nargs="?")
    _flag(connect, "context", type=int, metavar="N", help="the model's context size, in tokens")


def _command(parent: Any, name: str, summary: str) -> argparse.ArgumentParser:
    added = parent.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    assert isinstance(added, argparse.ArgumentParser)
    added.add_argument("-help", action="help", help=argparse.SUPPRESS)
    return added


def _flag(parser: argparse.ArgumentParser, name: str, **options: Any) -> None:
    parser.add_argument(f"--{name}", f"-{name}", **options)


def _config_flags(parser: argparse.ArgumentParser) -> None:
    _flag(parser, "config", type=_path, metavar="FILE", help="a YAML file; llama-swap's will do")
    _flag(parser, "config-dir", type=_path, metavar="DIR", help="a directory of such files")


def _url_flag(parser: argparse.ArgumentParser) -> None:
    url = os.environ.get("LLAMA_LAUNCHER_URL") or "http://127.0.0.1:8080"
    _flag(parser, "url", default=url, help="the launcher's (%(default)s)")


def _remote_flags(parser: argparse.ArgumentParser) -> None:
    _url_flag(parser)
    _flag(parser, "json", action="store_true", help="print JSON")


def _serve_flags(parser: argparse.ArgumentParser, default_host: str | None) -> None:
    _config_flags(parser)
    parser.set_defaults(default_host=default_host)
    _flag(parser, "listen", **_ADDRESS, help="where to listen (port 8080; 8443 with TLS)")
    _flag(
        parser, "ollama-listen", **_ADDRESS, help="also listen here, as Ollama (its port is 11434)"
    )
    _flag(parser, "tls-cert-file", metavar="FILE", help="serve HTTPS with this PEM certificate")
    _flag(parser, "tls-key-file", metavar="FILE", help="and this key")
    switch = {"type": _boolean, "nargs": "?", "const": True, "default": False, "metavar": "BOOL"}
    _flag(parser, "watch-config", **switch, help="reload when the config changes")
    _flag(parser, "validate", **switch, help="check the config, and exit")


def _path(text: str) -> Path | None:
    """Treats an empty value, as from a script's unset variable, as absent. llama-swap does too."""
    return Path(text) if text else None


def _address(text: str) -> tuple[str, int] | None:
    if not text:
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is no address; write 127.0.0.1:8080 or :8080")
    return host.strip("[]"), int(port)


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, such as context=65536, not {text!r}")
    return key, value


def _count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _checksum(text: str) -> str:
    if not (found := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", text.lower())):
        raise argparse.ArgumentTypeError(f"expected 64 hexadecimal digits, not {text!r}")
    return found[1]


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return _BOOLEANS[text.lower()]


_ADDRESS: dict[str, Any] = {"type": _address, "metavar": "[HOST]:PORT"}
