"""Shows what each step changed in a request, as a unified diff."""

import bisect
import difflib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from launcher.chat import codec
from launcher.chat.types import Json
from launcher.proxy.prepare import Snapshot

_LONG_LINE = 200
_MOST_COMPARED = 60  # difflib is given at most this many lines at once.


def between(stages: Sequence[Snapshot], mask: Callable[[str], str] = str) -> list[Json]:
    return [
        {"name": name, "diff": _diff(_lines(old, mask), _lines(new, mask))}
        for (_, old), (name, new) in itertools.pairwise(stages)
        if new != old
    ]


def _lines(body: Json, mask: Callable[[str], str]) -> list[str]:
    """A long text is split at its own line breaks, or a small change would be lost in it."""
    lines = mask(codec.indented(body)).split("\n")
    return [
        piece
        for line in lines
        for piece in (re.split(r"(?<=\\n)", line) if len(line) > _LONG_LINE else [line])
    ]


def _diff(old: list[str], new: list[str]) -> list[str]:
    """Makes a unified diff. difflib alone takes minutes on a long chat, and holds the GIL."""
    marked: list[str] = []
    i = j = 0
    for next_i, next_j in [*_anchors(old, new), (len(old), len(new))]:
        marked += _marked(old[i:next_i], new[j:next_j])
        marked += [f" {line}" for line in old[next_i : next_i + 1]]
        i, j = next_i + 1, next_j + 1
    shown = {at + by for at, line in enumerate(marked) if line[0] != " " for by in range(-2, 3)}
    diff, i, j = [], 1, 1
    for is_shown, run in itertools.groupby(enumerate(marked), lambda it: it[0] in shown):
        lines = [line for _, line in run]
        olds, news = (sum(line[0] != mark for line in lines) for mark in "+-")
        if is_shown:
            diff += [f"@@ -{i},{olds} +{j},{news} @@", *lines]
        i, j = i + olds, j + news
    return diff


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Finds the longest run of lines that each side has just once, and in the same order."""
    in_old, in_new, places = Counter(old), Counter(new), {line: j for j, line in enumerate(new)}
    ends: list[tuple[int, int]] = []  # Each length has the end of its best chain here.
    before: dict[tuple[int, int], tuple[int, int] | None] = {}
    for i, line in enumerate(old):
        if in_old[line] == in_new[line] == 1:
            length = bisect.bisect(ends, places[line], key=lambda it: it[1])
            before[i, places[line]] = ends[length - 1] if length else None
            ends[length : length + 1] = [(i, places[line])]
    chain = ends[-1:]
    while chain and (earlier := before[chain[-1]]):
        chain.append(earlier)
    return chain[::-1]


def _marked(old: list[str], new: list[str]) -> Iterator[str]:
    """Marks the lines between two anchors as kept, removed or added."""
    head = _alike(old, new)
    tail = _alike(old[head:][::-1], new[head:][::-1])
    gone, come = old[head : len(old) - tail], new[head : len(new) - tail]
    yield from (f" {line}" for line in old[:head])
    if gone and come and max(len(gone), len(come)) <= _MOST_COMPARED:
        yield from list(difflib.unified_diff(gone, come, n=_MOST_COMPARED))[3:]
    else:
        yield from [*(f"-{line}" for line in gone), *(f"+{line}" for line in come)]
    yield from (f" {line}" for line in old[len(old) - tail :])


def _alike(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(old), len(new)))
