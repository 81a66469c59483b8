"""Shows what each step changed in a request, as a unified diff."""

import itertools
import re
from collections.abc import Callable, Sequence

from launcher.chat import codec
from launcher.chat.types import Json
from launcher.proxy.prepare import Snapshot

_LONG_LINE = 200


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
    """Makes a unified diff. difflib takes minutes on a long chat, and holds the GIL."""
    from rapidfuzz.distance import Levenshtein  # The library is large, and rarely needed.

    marked: list[str] = []
    for step in Levenshtein.opcodes(old, new, score_hint=0):
        gone, come = old[step.src_start : step.src_end], new[step.dest_start : step.dest_end]
        if step.tag == "equal":
            marked += (f" {line}" for line in gone)
        else:
            marked += *(f"-{line}" for line in gone), *(f"+{line}" for line in come)
    shown = {at + by for at, line in enumerate(marked) if line[0] != " " for by in range(-2, 3)}
    diff, i, j = [], 1, 1
    for is_shown, run in itertools.groupby(enumerate(marked), lambda it: it[0] in shown):
        lines = [line for _, line in run]
        olds, news = (sum(line[0] != mark for line in lines) for mark in "+-")
        if is_shown:
            diff += [f"@@ -{i},{olds} +{j},{news} @@", *lines]
        i, j = i + olds, j + news
    return diff
