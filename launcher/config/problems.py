"""Describes what is wrong with a config, where it is, and how to fix it."""

import difflib
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from launcher.errors import LauncherError

MAX_SHOWN = 20
_LONGEST_MISSPELLING = 200  # difflib takes quadratic time.
_LINE_BREAK = re.compile("\r\n?|\n")

KeyPath = tuple[str | int, ...]
Complaint = tuple[KeyPath, str]  # This is a problem that has no file and line yet.


@dataclass(frozen=True, slots=True)
class Location:
    file: Path
    line: int = 0

    @classmethod
    def after(cls, file: Path, start_of_text: str) -> "Location":
        return cls(file, len(_LINE_BREAK.findall(start_of_text)) + 1)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


@dataclass(frozen=True)
class Problem:
    location: Location
    key: KeyPath
    text: str
    is_host_specific: bool = False  # A missing file, for example, may exist on another machine.

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.key)
        key = "".join(steps).removeprefix(".")
        return ": ".join(filter(None, (str(self.location), key, self.text)))


class ConfigError(LauncherError):
    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


def fail(location: Location, key: KeyPath, text: str) -> ConfigError:
    return ConfigError(Problem(location, key, text))


def first_few(problems: Iterable[Problem]) -> list[Problem]:
    """Takes the problems to show. The rest are not computed, since suggestions are costly."""
    shown = list(itertools.islice(problems, MAX_SHOWN + 1))
    if len(shown) > MAX_SHOWN:
        shown[-1] = replace(shown[-1], text="this problem and any further ones are not shown")
    return shown


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Returns the known word that `word` most likely misspells."""
    if len(word) > _LONGEST_MISSPELLING:
        return None
    by_plain_spelling = {_plain(name): name for name in known}
    close = difflib.get_close_matches(_plain(word), by_plain_spelling, n=1, cutoff=0.65)
    return by_plain_spelling[close[0]] if close else None


def suggest(word: str, known: Iterable[str], otherwise: str) -> str:
    close = nearest(word, known)
    return f"did you mean {close}?" if close else otherwise


def _plain(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "")
