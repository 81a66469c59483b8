"""Checks a llama-server command against that binary's own `--help`. It blocks."""

import functools
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from launcher.backends import tools
from launcher.catalog.entries import Catalog, Entry
from launcher.config.problems import Problem, first_few, nearest
from launcher.llama import arguments, detection
from launcher.process.command import script_text
from launcher.system import paths
from launcher.system.environment import environment_with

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


class FlagFault(NamedTuple):
    text: str
    hint: str

    def __str__(self) -> str:
        return f"{self.text}. {self.hint}"


def problems(catalog: Catalog, entries: Iterable[Entry]) -> list[Problem]:
    return first_few(
        catalog.config.problem(("models", it.id, "cmd" if it.config.cmd else "flags"), str(fault))
        for it in entries
        if it.config.cmd or it.config.flags
        for fault in of_entry(it)
    )


def refusal(entry: Entry) -> str:
    """Has the build itself read the model's flags. That is safe only if none has side effects."""
    build = build_of(entry)
    result = build.ask_for_help(*entry.config.flags) if build and _flags_in_help(build) else None
    if not (build and result and result.failure and _takes(build)):
        return ""
    return next((it for it in result.stderr.splitlines() if "error" in it), result.failure)


def build_of(entry: Entry) -> "ServerBuild | None":
    command = entry.spec.command
    server = detection.invocation(command.argv)
    if entry.unavailable or not (server and (binary := command.find(server.program))):
        return None
    # A script that does not pass its arguments on would start a server.
    if (script := script_text(binary)) and not re.search(r"\$\{?[@*1]|argv", script):
        return None
    env = *command.env, *server.variables
    return ServerBuild((binary, *server.subcommand), env, paths.stamp(Path(binary)))


def variable_for(build: "ServerBuild", flag: str) -> str:
    """Returns the name of the variable that does what a flag does, if the build has one."""
    found = re.search(r"\(env: (\w+)\)", _flags_in_help(build).get(flag, ""))
    return found[1] if found else ""


def of_entry(entry: Entry) -> Iterator[FlagFault]:
    if not ((build := build_of(entry)) and (known := _flags_in_help(build))):
        return
    binary = build.argv[0]
    words = deque(detection.server_flags(entry.spec.on_port(entry.port).command.argv))
    while words:
        flag, equals, _ = words.popleft().partition("=")
        if not _FLAG.fullmatch(flag):
            continue
        rest = known.get(arguments.spelled(flag))
        if rest is None:
            values = itertools.takewhile(lambda it: not _FLAG.fullmatch(it), words)
            if not _takes(build, flag, *values) or _takes(build, "--no-such-flag"):
                yield FlagFault(f"{binary} has no flag {flag}", _in_place_of(flag, known))
        elif removed := _REMOVED.search(rest):
            hint = removed[1].capitalize() or "Remove it"
            yield FlagFault(f"{binary} no longer has {flag}", hint)
        elif equals:
            yield FlagFault(f"{flag} takes no '='", "Put a space before its value")
        elif fault := _take_value(flag, rest, words, known):
            yield FlagFault(*fault)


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


class ServerBuild(NamedTuple):
    argv: tuple[str, ...]
    env: tuple[str, ...]
    version: str

    def ask_for_help(self, *words: str) -> tools.ToolResult:
        return tools.run([*self.argv, "--help", *words], environment_with(self.env))


@functools.lru_cache(256)
def _flags_in_help(build: ServerBuild) -> dict[str, str]:
    """Maps each flag to what follows it in the help. It is empty if no help is printed."""
    entries = _HELP_ENTRY.findall(build.ask_for_help().stdout)
    return {flag: rest for flags, rest in entries for flag in _FLAG.findall(flags)}


@functools.lru_cache(256)
def _takes(build: ServerBuild, *words: str) -> bool:
    """A build may take a flag that its help leaves out. It reads them all before it prints that."""
    return not build.ask_for_help(*words).failure
