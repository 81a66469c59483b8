"""Decides whether a command runs llama-server. No other module guesses that from a command.

The server is either the `llama-server` binary, or the `serve` subcommand of the unified `llama`
binary. This is only the answer before a launch: a running server is known by its `/props`.
"""

import enum
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

SERVE_SUBCOMMANDS = ("serve", "server")
# These run the rest of their command line in the same file system and directory.
_WRAPPERS = ("env", "nice", "ionice", "taskset", "numactl", "chrt", "stdbuf", "nohup", "prime-run")
_MENTION = re.compile(r"""llama-server|(?<![\w.-])llama["']?[ \t]+serve\b""")
_VARIABLE = re.compile(r"\w+=")
_SHELLS = ("sh", "bash", "dash", "zsh")
_START_IN_A_SHELL = re.compile(rf"""(?:{_MENTION.pattern})["']?(?=\s+-)""")


class Detection(enum.Enum):
    """Says how a command runs llama-server."""

    DIRECT = enum.auto()  # It runs on this host, with the command's own flags.
    SCRIPT = enum.auto()  # A script passes the command's flags on to it.
    INDIRECT = enum.auto()  # The command names it, but a shell or a container may start it.
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class Invocation:
    """Holds the part of a command line that starts llama-server."""

    program: str
    subcommand: tuple[str, ...]  # This is empty unless the program is the unified binary.
    flags: tuple[str, ...]
    variables: tuple[str, ...] = ()  # `env` sets these for it.

    def estimator(self, binary: str) -> list[str]:
        """Returns the command that estimates memory use, given the program's full path."""
        if self.subcommand:
            return [binary, "fit-params"]
        return [str(Path(binary).resolve().with_name("llama-fit-params"))]


def detect(argv: Sequence[str], script: str) -> Detection:
    """Classifies a command. `script` is the text of its program, if that is a script."""
    if invocation(argv):
        return Detection.DIRECT
    if _MENTION.search(script) and "$@" in script:
        return Detection.SCRIPT
    return Detection.INDIRECT if _MENTION.search(" ".join(argv)) else Detection.UNKNOWN


def invocation(argv: Sequence[str]) -> Invocation | None:
    """Returns llama-server's part of a command, if the command runs it directly on this host."""
    is_wrapped = bool(argv) and PurePath(argv[0]).name in _WRAPPERS
    for index, word in enumerate(argv if is_wrapped else argv[:1]):
        name, rest = "" if "=" in word else PurePath(word).name, tuple(argv[index + 1 :])
        variables = tuple(filter(_VARIABLE.match, argv[:index]))
        if "llama-server" in name:
            return Invocation(word, (), rest, variables)
        if name == "llama" and rest and rest[0] in SERVE_SUBCOMMANDS:
            return Invocation(word, rest[:1], rest[1:], variables)
        if word in ("docker", "podman", "ssh", "-C") or word.startswith("--chdir"):
            break
    return None


def with_flags(
    argv: Sequence[str], kind: Detection, flags: Sequence[str]
) -> tuple[str, ...] | None:
    """Returns a command that gives llama-server these flags too, or None if that cannot be done."""
    if kind in (Detection.DIRECT, Detection.SCRIPT):
        return (*argv, *flags)
    is_shell = PurePath(argv[0]).name in _SHELLS and len(argv) > 2 and argv[-2].endswith("c")
    starts = [*_START_IN_A_SHELL.finditer(argv[-1])] if is_shell else []
    if len(starts) != 1:
        return None
    at = starts[0].end()
    return (*argv[:-1], f"{argv[-1][:at]} {shlex.join(flags)}{argv[-1][at:]}")


def server_flags(argv: Sequence[str]) -> tuple[str, ...]:
    """Returns the flags that llama-server gets, or none unless the command runs it directly."""
    return found.flags if (found := invocation(argv)) else ()
