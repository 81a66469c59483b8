"""Checks a llama-server command against that binary's own `--help`, for `doctor`."""

import functools
import re
from collections import deque
from collections.abc import Iterator, Mapping

from launcher.backends import tools
from launcher.config.problems import nearest
from launcher.llama import arguments, detection
from launcher.process.command import Command
from launcher.setup.diagnosis import Diagnosis

_FLAG = re.compile(r"--?[a-zA-Z][\w.-]*")
_HELP_ENTRY = re.compile(
    r"^ {0,9}((?:--?[a-zA-Z][\w.-]*(?:, *)?)+)(.*(?:\n {10}.*)*)", re.MULTILINE
)
# A value follows one space, and the description follows more.
_VALUE = re.compile(r" ([A-Z\[{<]\S*)")
_CHOICES = re.compile(r"\A \{([\w,-]+)\}|allowed values: ([\w, ]+\w)$", re.MULTILINE)
_REMOVED = re.compile(r"has been removed\.? ?(.*)")
_NOW_LOAD_MODES = {
    "--mmap": "mmap",
    "--no-mmap": "none",
    "--mlock": "mmap+mlock",
    **dict.fromkeys(("-dio", "--direct-io"), "dio"),
}


def of_command(command: Command, topic: str) -> Iterator[Diagnosis]:
    server = detection.invocation(command.argv)
    if not (server and (binary := command.find(server.program))):
        return
    if not (known := _flags_in_help((binary, *server.subcommand), command.env)):
        return
    words = deque(server.flags)
    while words:
        flag, equals, _ = words.popleft().partition("=")
        if not _FLAG.fullmatch(flag):
            continue
        rest = known.get(arguments.spelled(flag))
        if rest is None:
            yield Diagnosis(
                "error", topic, f"{binary} has no flag {flag}", _in_place_of(flag, known)
            )
        elif removed := _REMOVED.search(rest):
            hint = removed[1].capitalize() or "Remove it"
            yield Diagnosis("error", topic, f"{binary} no longer has {flag}", hint)
        elif equals:
            yield Diagnosis("error", topic, f"{flag} takes no '='", "Put a space before its value")
        elif fault := _take_value(flag, rest, words, known):
            yield Diagnosis("error", topic, *fault)


def _in_place_of(flag: str, known: Mapping[str, str]) -> str:
    if flag in _NOW_LOAD_MODES and "--load-mode" in known:
        return f"Write --load-mode {_NOW_LOAD_MODES[flag]}"
    close = nearest(flag, known)
    return f"Did you mean {close}?" if close else "Remove it, or use a build that has it"


def _take_value(
    flag: str, rest: str, words: deque[str], known: Mapping[str, str]
) -> tuple[str, str] | None:
    """Takes the flag's value off `words`. Returns what is wrong with it, and a hint."""
    if not rest[:2].strip():  # The help names no value for this flag.
        is_stray = words and not words[0].startswith("-")
        return (f"{flag} takes no value", "Remove the word after it") if is_stray else None
    if not words or arguments.spelled(words[0]) in known:
        hint = _VALUE.match(rest)
        return (f"{flag} needs a value", f"Write {flag} {hint[1]}") if hint else None
    value, listed = words.popleft(), _CHOICES.search(rest)
    choices = re.split(", ?", listed[1] or listed[2]) if listed else []
    if not choices or value in choices:
        return None
    return f"{flag} cannot be {value}", f"Write one of {', '.join(choices)}"


@functools.cache
def _flags_in_help(server: tuple[str, ...], env: tuple[str, ...]) -> dict[str, str]:
    """Maps each flag to what follows it in the help. It is empty if no help is printed."""
    printed = tools.run([*server, "--help"], Command((), env).environment()).stdout
    entries = _HELP_ENTRY.findall(printed)
    return {flag: rest for flags, rest in entries for flag in _FLAG.findall(flags)}
