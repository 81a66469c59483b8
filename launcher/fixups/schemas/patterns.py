"""llama-server knows a small part of regular expressions. On the rest it refuses the request,
silently drops the whole grammar, or crashes, so no probe may try one.

A pattern is rewritten into that part where it can be, and otherwise leaves the grammar. Either way
the description keeps it as it was written.
"""

import functools
import re

from launcher.chat.types import Json, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope
from launcher.fixups.schemas import walk

_MOST_REPEATS = 1000
_SHORTHANDS = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
_TOKEN = re.compile(
    r"""(?P<literal>[^\\.^$|()\[\]{}*+?"\x00-\x1f]|\\[.^$|()\[\]{}*+?]|\.)
      | (?P<needless_escape>\\[-/_:@#,=<>!%&~ ])
      | (?P<shorthand>\\[dw])
      | \[(?P<members>\^?(?:[^\\\[\]"\x00-\x1f]|\\[-dw./_:@#+*?$(){}|]|\\x2D)+)\]
      | (?P<open>\((?:\?:)?)
      | (?P<close>\))
      | (?P<bar>\|)
      | (?P<repeat>[*+?]|\{\d{1,4}(?:,\d{0,4})?\})""".replace("#", r"\#"),
    re.VERBOSE,
)


def apply(request: Request, target: ModelTraits) -> Request:
    return walk.everywhere(request, _mend)


def _mend(schema: Json) -> Json:
    if "pattern" not in schema:
        return schema
    pattern = schema["pattern"]
    safe = simplify(pattern) if isinstance(pattern, str) and len(pattern) < 1000 else None
    if safe and safe == pattern:
        return schema
    return walk.into_description(schema, "pattern") | ({"pattern": safe} if safe else {})


@functools.lru_cache(maxsize=256)
def simplify(pattern: str) -> str | None:
    """The same language in the syntax that every build takes, or None."""
    if not (pattern.startswith("^") and pattern.endswith("$")):
        return None
    tokens = list(_TOKEN.finditer(pattern[1:-1]))
    if "".join(token[0] for token in tokens) != pattern[1:-1] or not _is_tame(tokens):
        return None
    return f"^{''.join(map(_plain, tokens))}$"


def _plain(token: re.Match[str]) -> str:
    def member(escape: re.Match[str]) -> str:
        return {r"\-": r"\x2D", r"\x": r"\x", **_SHORTHANDS}.get(escape[0], escape[0][1])

    if token.lastgroup == "members":
        # Beside a shorthand, a dash is itself, and would become a range once that is spelled out.
        members = re.sub(r"(?<=\\[dw])-|(?<=[^\\^])-(?=\\[dw])", r"\\-", token["members"])
        return "[" + re.sub(r"\\.", member, members) + "]"
    if not token[0].isascii() and token.string[token.end() :][:1] in ("*", "+", "?", "{"):
        return f"[{token[0]}]"  # or only its last byte is repeated
    if token.lastgroup == "shorthand":
        return f"[{_SHORTHANDS[token[0]]}]"
    if token.lastgroup == "needless_escape":
        return token[0][1]
    return "(" if token.lastgroup == "open" else token[0]


def _is_tame(tokens: list[re.Match[str]]) -> bool:
    """Well formed, small once unrolled, and with no repeat of something that may be empty."""
    # For each open group: whether each item of its current branch may be empty, and each branch.
    groups: list[tuple[list[bool], list[bool]]] = [([], [])]
    repeats, previous = 1, "open"
    for token in tokens:
        kind, (items, branches) = str(token.lastgroup), groups[-1]
        if kind == "open":
            groups.append(([], []))
        elif kind in ("bar", "close"):
            if not items or (kind == "close" and len(groups) == 1):
                return False
            branches.append(all(items))
            items.clear()
            if kind == "close":
                groups.pop()
                groups[-1][0].append(any(branches))
        elif kind == "repeat":
            counts = [int(number) for number in re.findall(r"\d+", token[0])]
            if not items or previous == "repeat" or counts != sorted(counts) or counts[-1:] == [0]:
                return False
            if items[-1] and token[0] != "?":
                return False
            items[-1] = token[0] in "*?" or counts[:1] == [0]
            # Repeats in a row add up; only those of a group multiply what is inside it.
            most = max(counts, default=1)
            repeats = repeats * most if previous == "close" else max(repeats, most)
        else:
            items.append(False)
        previous = kind
    return len(groups) == 1 and bool(groups[0][0]) and repeats <= _MOST_REPEATS


FIXUP = Fixup("schema-patterns", apply, scope=Scope.SCHEMAS)
