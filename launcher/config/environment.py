"""Replaces `${env.NAME}` in the raw text, as llama-swap does, so that it works anywhere.

A harmless value is pasted in as it is. Any other goes in as a placeholder and is put back after
parsing, so that a quote or a `#` in a password is not read as YAML. An unset variable is an error
only if its placeholder survives parsing, which one in a comment does not.
"""

import bisect
import re
import uuid
from collections.abc import Mapping
from pathlib import Path

from launcher.config import parsing
from launcher.config.limits import MAX_TEXT, SizeBudget
from launcher.config.problems import KeyPath, Location, fail
from launcher.config.tree import Node
from launcher.quantities import MIB

_REFERENCE = re.compile(r"\$\{env\.([A-Za-z_][A-Za-z0-9_]*)\}")
_COMMENT = re.compile(r"(?m)(^|\s)#.*")
# YAML gives the second kind of character a meaning only where a word begins or ends.
_HARMLESS = re.compile(r"(?:[\w ,./+=\[\]-]|(?<=\w)[@%!*&$~^;:](?=[\w/]))*+")
_SPACES = re.compile(r"[ \t]*")
_MARK = f"env{uuid.uuid4().hex}"
_PLACEHOLDER = re.compile(rf"{_MARK}(\w+?){_MARK}")


def names_in(text: str) -> set[str]:
    """Returns the names of the variables that a config uses, outside its comments."""
    return set(_REFERENCE.findall(_COMMENT.sub("", text)))


def parse_with_environment(
    text: str, file: Path, environ: Mapping[str, str], budget: SizeBudget
) -> Node:
    remaining = MAX_TEXT - budget.characters
    growth = 0
    # An empty variable leaves no trace in the text, so its offset there is noted.
    empty: list[tuple[int, str]] = []

    def paste(reference: re.Match[str]) -> str:
        nonlocal remaining, growth
        value = environ.get(reference[1])
        remaining -= len(value or "")
        if remaining < 0:
            cause = f"{reference[0]} takes the config past {MAX_TEXT // MIB} MiB of text"
            raise fail(Location.after(file, text[: reference.start()]), (), cause)
        if value is not None and not value.strip():
            empty.append((reference.start() + growth + len(value), reference[0]))
        if value is None or not _HARMLESS.fullmatch(value):
            value = f"{_MARK}{reference[1]}{_MARK}"
        growth += len(value) - len(reference[0])
        return value

    def empty_variable(start: int, end: int) -> str:
        # A null has no width, and the parser puts it before the spaces that follow its colon.
        spaces = _SPACES.match(pasted, end)
        index = bisect.bisect_left(empty, (start, ""))
        is_inside = spaces and index < len(empty) and empty[index][0] <= spaces.end()
        return empty[index][1] if is_inside else ""

    def restore(scalar: str, location: Location, key: KeyPath) -> str:
        def value_of(placeholder: re.Match[str]) -> str:
            name = placeholder[1]
            if name not in environ:
                raise fail(
                    location, key, f"${{env.{name}}} is not set; export {name}, or remove it"
                )
            if re.search("[\r\n\0]", environ[name]):
                raise fail(location, key, f"${{env.{name}}} holds a line break; set it to one line")
            return environ[name]

        return _PLACEHOLDER.sub(value_of, scalar)

    pasted = _REFERENCE.sub(paste, text)
    return parsing.parse(pasted, file, restore, empty_variable, budget)
