"""`$ref`: llama-server follows it only from the root, and some templates not at all."""

import itertools
from typing import Any

from launcher.chat import codec, turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import Fixup, Scope, Target
from launcher.fixups.schemas import property_names, walk

MOST_NODES = 5000  # that inlining may produce for one schema
_DEEPEST = 16


def mend_dangling(request: Request, target: Target) -> Request:
    """A model class pasted into a larger schema brings its own `$defs`. The root gets a copy."""
    return walk.roots(request, _hoist)


def _hoist(root: Json) -> Json:
    hoisted: Json = {}
    taken = root["$defs"] if isinstance(root.get("$defs"), dict) else {}
    new_names: dict[int, str] = {}  # by the identity of the definition

    def visit(node: Json, scopes: tuple[Json, ...]) -> Json:
        if node.keys() & walk.DEFINITIONS:
            scopes = (node, *scopes)
        node = walk.children(node, lambda child: visit(child, scopes))
        # llama-server follows a `$ref` anywhere, even in an example.
        unwalked = (key for key in node if key not in walk.KEYWORDS)
        node = walk.into_description(node, *(key for key in unwalked if _holds_a_ref(node[key])))
        if "$ref" not in node or _is_sound(node["$ref"], root):
            return node
        candidates = (walk.resolve(node["$ref"], scope) for scope in (*scopes, root))
        found = next((each for each in candidates if each is not None), None)
        if found is None:
            return walk.into_description(node, "$ref")
        if id(found) not in new_names:
            name = node["$ref"].rpartition("/")[2]
            while name in taken or name in hoisted:
                name += "_"
            new_names[id(found)], hoisted[name] = name, {}
            hoisted[name] = visit(found, scopes)
        return node | {"$ref": f"#/$defs/{new_names[id(found)]}"}

    mended = visit(root, ())
    return mended | {"$defs": mended.get("$defs", {}) | hoisted} if hoisted else mended


def _is_sound(reference: Any, root: Json) -> bool:
    """Other fixups rename some properties and drop some branches, so paths through them are not."""
    if walk.resolve(reference, root) is None:
        return False
    steps = itertools.pairwise(reference.split("/"))
    return not any(
        step in property_names.RESERVED
        if parent == "properties"
        else step.isdigit() and parent not in walk.DEFINITIONS
        for parent, step in steps
    )


def _holds_a_ref(value: Any) -> bool:
    return isinstance(value, dict | list) and b'"$ref":' in codec.dumps(value)


class _TooLargeError(Exception):
    pass


def inline(request: Request, target: Target) -> Request:
    """A schema that refers to itself has no end, and is left for `schema-details` to show."""
    return walk.tool_roots(request, _inline)


def _inline(root: Json) -> Json:
    budget = itertools.count(MOST_NODES, -1)
    inlined = False

    def visit(node: Json, depth: int) -> Json:
        nonlocal inlined
        if depth > _DEEPEST or (depth and next(budget) < 0):
            raise _TooLargeError
        if (found := walk.resolve(node.get("$ref"), root)) is not None:
            inlined = True
            both = (str(it["description"]) for it in (node, found) if it.get("description"))
            description = " ".join(dict.fromkeys(both))
            merged = found | turns.without(node, "$ref")
            return visit(
                merged | {"description": description} if description else merged, depth + 1
            )
        return walk.children(turns.without(node, *walk.DEFINITIONS), lambda it: visit(it, depth))

    try:
        expanded = visit(root, 0)
    except _TooLargeError:
        return root
    return expanded if inlined else root


DANGLING = Fixup("schema-dangling-refs", mend_dangling, scope=Scope.SCHEMAS)
INLINE = Fixup("schema-inline-refs", inline, scope=Scope.SCHEMAS)
