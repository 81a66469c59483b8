"""Repairs `$ref`, which llama-server follows only from the root, and templates may ignore.

A reference that does not resolve from the root is looked up in the enclosing schemas, nearest
first, and its definition is copied to the root under a free name. Copies can multiply, so both
fixups spend from a budget.
"""

import functools
import itertools
from collections import deque
from typing import Any

from launcher.chat import codec, nesting, turns
from launcher.chat.types import Json, Request
from launcher.errors import ApiError
from launcher.fixups.base import ModelTraits
from launcher.fixups.schemas import limits, names, walk

MOST_NODES = 5000  # Inlining may produce this many for one schema.
MOST_COPIED = 4 << 20  # Each fixup may copy this many bytes of definitions for one request.
_BYTES_FOR_AN_OBJECT = 40  # However short an object is, it has to be walked.
_MOST_REFERENCES_DEEP = 16
_LONGEST_CIRCLE = 32


class CopiedTooMuchError(Exception):
    pass


class CopyBudget:
    def __init__(self) -> None:
        self._left = MOST_COPIED

    def spend_on(self, definition: Json) -> None:
        text = codec.dumps(definition)
        self._left -= len(text) + _BYTES_FOR_AN_OBJECT * text.count(b"{")
        if self._left < 0:
            raise CopiedTooMuchError


def schema_dangling_refs(request: Request, traits: ModelTraits) -> Request:
    """Copies nested `$defs` to the root. A model class pasted into a schema brings its own."""
    allowance = CopyBudget()
    try:
        return walk.roots(request, lambda root: _hoist(root, allowance))
    except CopiedTooMuchError:
        cause = (
            f"`$ref`s that do not resolve from the root need over {MOST_COPIED >> 20} MiB copied"
        )
        raise limits.refusal(cause) from None


def _hoist(root: Json, allowance: CopyBudget) -> Json:
    hoisted: Json = {}
    taken = root["$defs"] if isinstance(root.get("$defs"), dict) else {}
    new_names: dict[int, str] = {}  # The key is the identity of a definition.
    unvisited: deque[tuple[str, Json, tuple[Json, ...]]] = deque()
    reached_from = functools.cache(lambda reference: _reached_at_once(reference, root))

    def visit(node: Json, scopes: tuple[Json, ...]) -> Json:
        given = id(node)
        if node.keys() & walk.DEFINITIONS:
            scopes = (node, *scopes[: nesting.DEEPEST])
        node = walk.children(node, lambda child: visit(child, scopes))
        # llama-server follows a `$ref` anywhere, even in an example.
        unwalked = (key for key in node if key not in walk.KEYWORDS)
        node = walk.into_description(node, *(key for key in unwalked if _holds_a_ref(node[key])))
        if "$ref" not in node:
            return node
        if _is_sound(node["$ref"], root):
            # No grammar may lead back to itself before it has read any text.
            is_circular = given in reached_from(node["$ref"])
            return walk.into_description(node, "$ref") if is_circular else node
        candidates = (walk.resolve(node["$ref"], scope) for scope in (*scopes, root))
        found = next((each for each in candidates if each is not None), None)
        if found is None:
            return walk.into_description(node, "$ref")
        if id(found) not in new_names:
            allowance.spend_on(found)
            name = node["$ref"].rpartition("/")[2]
            while name in taken or name in hoisted:
                name += f"_{len(hoisted)}"
            new_names[id(found)], hoisted[name] = name, {}
            unvisited.append((name, found, scopes))
        return node | {"$ref": f"#/$defs/{new_names[id(found)]}"}

    repaired = visit(root, ())
    while unvisited:
        name, definition, scopes = unvisited.popleft()
        hoisted[name] = visit(definition, scopes)
    if not hoisted:
        return repaired
    if not isinstance(repaired.get("$defs", {}), dict):
        repaired = walk.into_description(repaired, "$defs")
    return repaired | {"$defs": repaired.get("$defs", {}) | hoisted}


def _is_sound(reference: Any, root: Json) -> bool:
    """Checks that it leads to a schema that other fixups repair, and neither rename nor drop."""
    if walk.resolve(reference, root) is None:
        return False
    steps = iter(reference.split("/")[1:])
    for step in steps:
        if step in walk.HOLD_A_MAPPING:
            name = next(steps, None)
            if name is None or (step == "properties" and name in names.RESERVED):
                return False
        elif step not in ("items", "additionalProperties"):
            return False
    return True


def _reached_at_once(reference: str, root: Json) -> set[int]:
    """Returns the identities of the nearest schemas that only `$ref`s and unions lead to."""
    reached = [walk.resolve(reference, root) or {}]
    for schema in itertools.islice(reached, _LONGEST_CIRCLE):  # The list grows as it is read.
        target = walk.resolve(schema.get("$ref"), root)
        reached += walk.branches(schema)[:_LONGEST_CIRCLE] if target is None else [target]
    return {*map(id, reached)}


def _holds_a_ref(value: Any) -> bool:
    return isinstance(value, dict | list) and b'"$ref":' in codec.dumps(value)


class _TooLargeError(Exception):
    pass


def schema_inline_refs(request: Request, traits: ModelTraits) -> Request:
    """Inlines each `$ref`, except in a recursive schema, which is left for `schema-details`."""
    allowance = CopyBudget()
    try:
        inlined = walk.tool_roots(request, lambda root: _inline(root, allowance))
        if inlined is not request:
            limits.schema_expansion(inlined, traits)  # The copies must not get it refused.
    except (CopiedTooMuchError, ApiError):
        return request
    return inlined


def _inline(root: Json, allowance: CopyBudget) -> Json:
    budget = itertools.count(MOST_NODES, -1)
    inlined = False

    def visit(node: Json, references: int, depth: int) -> Json:
        nonlocal inlined
        is_too_deep = references > _MOST_REFERENCES_DEEP or depth > nesting.DEEPEST
        if is_too_deep or (references and next(budget) < 0):
            raise _TooLargeError
        if (found := walk.resolve(node.get("$ref"), root)) is not None:
            inlined = True
            allowance.spend_on(found)
            both = (str(it["description"]) for it in (node, found) if it.get("description"))
            description = " ".join(dict.fromkeys(both))
            merged = found | turns.without(node, "$ref")
            merged |= {"description": description} if description else {}
            return visit(merged, references + 1, depth)
        node = turns.without(node, *walk.DEFINITIONS)
        return walk.children(node, lambda it: visit(it, references, depth + 1))

    try:
        expanded = visit(root, 0, 0)
    except _TooLargeError:
        return root
    return expanded if inlined and not nesting.is_too_deep(expanded) else root
