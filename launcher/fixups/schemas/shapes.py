"""Schemas that are legal, or nearly, and that llama-server's grammar or a template fails on."""

from typing import Any

from launcher.chat import turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope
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


def apply(request: Request, target: ModelTraits) -> Request:
    return walk.roots(request, _mend)


def _mend(original: Json) -> Json:
    schema = _without_booleans(walk.children(original, _mend))
    if misfits := [k for k, kind in _KINDS.items() if k in schema and type(schema[k]) is not kind]:
        nulls = [key for key in misfits if schema[key] is None]
        schema = turns.without(schema, *nulls)
        schema = walk.into_description(schema, *(key for key in misfits if key not in nulls))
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
    names = [*dict.fromkeys(names)]  # each repeat would double the grammar
    return schema if names == given else schema | {"type": names if names[1:] else names[0]}


def _with_usable_branches(schema: Json, key: str, as_written: Any) -> Json:
    """A description quotes them as written, since quoting a quotation doubles its backslashes."""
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


FIXUP = Fixup("schema-shapes", apply, scope=Scope.SCHEMAS)
