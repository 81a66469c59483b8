"""These fixups rewrite the schemas from which llama-server cannot make a grammar."""

import functools
import re
from typing import Any

from launcher.chat import turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import ModelTraits
from launcher.fixups.schemas import walk

_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_TYPE_NAMES = {name: name for name in _TYPES} | {
    "str": "string",
    "float": "number",
    "double": "number",
    "int": "integer",
    "bool": "boolean",
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "none": "null",
}
_KINDS = {"properties": dict, "required": list, "enum": list, "description": str}
_NOTHING: Json = {"not": {}}
_ANYTHING: Json = {"description": "Any value."}  # The grammar takes `{}` to mean an object.
_SHAPE_KEYS = {"type", "$ref", "const", "enum", "properties", "items", "allOf", *walk.UNIONS}
_REPETITIONS = 2000  # This is llama.cpp's MAX_REPETITION_THRESHOLD.
_LIMITS = {
    **dict.fromkeys(("minLength", "maxLength"), _REPETITIONS),
    **dict.fromkeys(("minItems", "maxItems"), _REPETITIONS // 2),  # An item takes several rules.
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), 10**18),
}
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


def schema_shapes(request: Request, traits: ModelTraits) -> Request:
    """Repairs schemas that are legal, or nearly, and that the grammar or a template fails on."""
    return walk.roots(request, _repair_shape)


def _repair_shape(original: Json) -> Json:
    schema = _without_booleans(walk.children(original, _repair_shape))
    if mistyped := [k for k, kind in _KINDS.items() if k in schema and type(schema[k]) is not kind]:
        nulls = [key for key in mistyped if schema[key] is None]
        schema = turns.without(schema, *nulls)
        schema = walk.into_description(schema, *(key for key in mistyped if key not in nulls))
    if schema.get("enum") == []:
        schema = turns.without(schema, "enum")
    if "type" in schema and schema["type"] not in _TYPES:
        schema = _with_known_types(schema)
    for key in (*walk.UNIONS, "allOf"):
        if key in schema:
            schema = _with_usable_branches(schema, key, original[key])
    if schema.get("type") == "array" and "items" not in schema:
        # A list in `items` is the older way to write a tuple, and the grammar knows it.
        items = schema.get("prefixItems") or _ANYTHING
        schema = turns.without(schema, "prefixItems") | {"items": items}
    return schema


def _without_booleans(schema: Json) -> Json:
    """`true` allows anything. `false` allows nothing, so what it describes goes."""
    if "items" in schema and schema["items"] in (False, None):
        schema = turns.without(schema, "items")
    schema = walk.children(schema, lambda child: child, lambda it: _ANYTHING if it else _NOTHING)
    properties = schema.get("properties")
    if isinstance(properties, dict) and _NOTHING in properties.values():
        schema = schema | {"properties": {k: v for k, v in properties.items() if v != _NOTHING}}
    return schema


def _with_known_types(schema: Json) -> Json:
    given = schema["type"]
    names = [
        _TYPE_NAMES.get(str(it).lower()) for it in (given if isinstance(given, list) else [given])
    ]
    if not names or not all(names):
        return walk.into_description(schema, "type")
    names = [*dict.fromkeys(names)]  # Each repeat would double the grammar.
    return schema if names == given else schema | {"type": names if names[1:] else names[0]}


def _with_usable_branches(schema: Json, key: str, as_written: Any) -> Json:
    """Drops unusable branches. Quoting them as first written avoids doubling their backslashes."""
    if not isinstance(schema[key], list):
        return walk.into_description(schema | {key: as_written}, key)
    kept = [branch for branch in schema[key] if isinstance(branch, dict) and branch != _NOTHING]
    if not kept:
        return turns.without(schema, key)
    # The grammar follows a union alone, so "needs a or b" would wipe out the properties.
    only_constrains = all(branch and not branch.keys() & _SHAPE_KEYS for branch in kept)
    if only_constrains and schema.keys() & {"type", "properties"}:
        return walk.into_description(schema | {key: as_written}, key)
    return turns.with_items(schema, key, kept)


def schema_bounds(request: Request, traits: ModelTraits) -> Request:
    """Moves a huge bound to the description, or llama-server would silently use no grammar."""
    return walk.everywhere(request, _repair_bounds)


def _repair_bounds(schema: Json) -> Json:
    unusable = [
        key
        for key, value in schema.items()
        if key in _LIMITS and not (isinstance(value, int | float) and abs(value) < _LIMITS[key])
    ]
    return walk.into_description(schema, *unusable)


def schema_patterns(request: Request, traits: ModelTraits) -> Request:
    """Simplifies a pattern or else takes it out, and keeps the original in the description.

    llama-server knows a small part of regular expressions. On the rest it refuses the request,
    silently drops the whole grammar, or crashes, so no probe may try one.
    """
    return walk.everywhere(request, _repair_pattern)


def _repair_pattern(schema: Json) -> Json:
    if "pattern" not in schema:
        return schema
    pattern = schema["pattern"]
    safe = simplify(pattern) if isinstance(pattern, str) and len(pattern) < 1000 else None
    if safe and safe == pattern:
        return schema
    return walk.into_description(schema, "pattern") | ({"pattern": safe} if safe else {})


@functools.lru_cache(maxsize=256)
def simplify(pattern: str) -> str | None:
    """Returns the same language in the syntax that every build takes, or None."""
    if not (pattern.startswith("^") and pattern.endswith("$")):
        return None
    tokens = list(_TOKEN.finditer(pattern[1:-1]))
    if "".join(token[0] for token in tokens) != pattern[1:-1] or not _is_safe(tokens):
        return None
    return f"^{''.join(map(_rewrite_token, tokens))}$"


def _rewrite_token(token: re.Match[str]) -> str:
    def member(escape: re.Match[str]) -> str:
        return {r"\-": r"\x2D", r"\x": r"\x", **_SHORTHANDS}.get(escape[0], escape[0][1])

    if token.lastgroup == "members":
        # Beside a shorthand, a dash is itself, and would become a range once that is spelled out.
        members = re.sub(r"(?<=\\[dw])-|(?<=[^\\^])-(?=\\[dw])", r"\\-", token["members"])
        return "[" + re.sub(r"\\.", member, members) + "]"
    if not token[0].isascii() and token.string[token.end() :][:1] in ("*", "+", "?", "{"):
        return f"[{token[0]}]"  # Otherwise only its last byte is repeated.
    if token.lastgroup == "shorthand":
        return f"[{_SHORTHANDS[token[0]]}]"
    if token.lastgroup == "needless_escape":
        return token[0][1]
    return "(" if token.lastgroup == "open" else token[0]


def _is_safe(tokens: list[re.Match[str]]) -> bool:
    """Checks that a pattern is well formed, stays small, and repeats nothing that may be empty."""
    # Each open group records which items of its current branch may be empty, and which branches.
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
