"""These fixups add what some templates and builds need in order to show a schema.

None narrows what the model may write, since the grammar follows `anyOf` before `type`.
"""

from typing import Any

from launcher.chat import codec, tools, turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import ModelTraits
from launcher.fixups.schemas import walk

_ANYTHING: list[Json] = [
    *({"type": name} for name in ("string", "number", "boolean", "object", "null")),
    {"type": "array", "items": {}},
]
_UNKNOWN = {"type": "string", "anyOf": _ANYTHING}
_ANNOTATIONS = ("description", "title", "default")
_TYPE_KEYWORDS = {"type", "$ref", "const", "enum", "properties", "allOf", *walk.UNIONS}
_IMPLIED_BY = {
    **dict.fromkeys(("pattern", "format", "minLength", "maxLength"), "string"),
    **dict.fromkeys(("minimum", "maximum"), "number"),
    **dict.fromkeys(("items", "prefixItems"), "array"),
    **dict.fromkeys(("properties", "required", "additionalProperties"), "object"),
}
_LABEL = "JSON schema: "
_INNER = ("properties", "prefixItems", "additionalProperties", "$ref", "allOf", "const")


def schema_any_type(request: Request, traits: ModelTraits) -> Request:
    """Spells out what a schema with no type allows, since some builds refuse it."""

    def spell_out(schema: Json) -> Json:
        if not schema or schema.keys() & _TYPE_KEYWORDS:
            return schema
        implied = _implied_type(schema)
        return schema | ({"type": implied} if implied else {"anyOf": _ANYTHING})

    return walk.everywhere(request, spell_out)


def schema_one_type(request: Request, traits: ModelTraits) -> Request:
    """Gives every parameter a single type, as some templates require."""

    def visit(schema: Json) -> Json:
        is_ours = schema.get("anyOf") == _ANYTHING
        return _with_one_type(schema if is_ours else walk.children(schema, visit))

    return walk.tool_roots(request, lambda root: walk.children(root, visit))


def _with_one_type(schema: Json) -> Json:
    kind = schema.get("type")
    if isinstance(kind, str):
        return schema
    if isinstance(kind, list) and not walk.branches(schema):
        about = {key: schema[key] for key in _ANNOTATIONS if key in schema}
        rest, names = (
            turns.without(schema, *_ANNOTATIONS),
            [name for name in kind if name != "null"],
        )
        # What is inside goes to one branch only, or each level would double the schema.
        holder = next((name for name in names if name in ("object", "array")), None)
        if holder or rest.keys() & walk.KEYWORDS:
            names = [holder] if holder else names[:1]
        options = [(rest if name in names else {}) | {"type": name} for name in kind]
        schema = about | {"anyOf": [_with_items(option) for option in options]}
    typed = [it for it in walk.branches(schema) if it.get("type") not in (None, "null")]
    if typed:  # The template shows the first choice that is not null.
        shown = {key: typed[0][key] for key in ("type", "enum") if key in typed[0]}
        return _with_items(shown | schema | {"type": shown["type"]})
    if implied := _implied_type(schema):
        return schema | {"type": implied}
    if schema.keys() & _TYPE_KEYWORDS:
        return schema | {"type": "object"}
    return schema | _UNKNOWN


def _with_items(schema: Json) -> Json:
    lacks_them = schema["type"] == "array" and "items" not in schema
    return schema | {"items": _UNKNOWN} if lacks_them else schema


def _implied_type(schema: Json) -> str | None:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if values and isinstance(values, list):
        return walk.TYPE_OF_VALUE.get(type(values[0]), "string")
    return next((_IMPLIED_BY[key] for key in schema if key in _IMPLIED_BY), None)


def schema_details(request: Request, traits: ModelTraits) -> Request:
    """Adds a parameter's schema to its description, where a template shows only `any[]`."""

    def describe_members(root: Json) -> Json:
        members = {"properties": root.get("properties")}
        described = walk.children(members, _describe)
        return root if described is members else root | described

    request = walk.tool_roots(request, describe_members)
    return tools.map_functions(request, _describe_beyond_members)


def schema_in_description(request: Request, traits: ModelTraits) -> Request:
    """Adds the whole schema to the tool's description, where a parameter's is not shown."""
    return tools.map_functions(request, lambda it: _with_schema(it, it.get("parameters")))


def _describe(schema: Json) -> Json:
    if not _has_details(schema):
        return schema
    return _with_schema(schema, turns.without(schema, "description"))


def _describe_beyond_members(function: Json) -> Json:
    root = function.get("parameters")
    if not isinstance(root, dict):
        return function
    beyond = [*walk.DEFINITIONS, *walk.UNIONS, "allOf"]
    # The root's description holds the constraints that other fixups took out of the grammar.
    if str(root.get("description", "")) not in str(function.get("description")):
        beyond.append("description")
    return _with_schema(function, {key: root[key] for key in beyond if key in root})


def _has_details(schema: Json) -> bool:
    items = schema.get("items")
    plain_items = not items or (isinstance(items, dict) and items.keys() == {"type"})
    has_inner = any(schema.get(key) not in (None, False, True, {}) for key in _INNER)
    return has_inner or not plain_items or "enum" in schema or bool(walk.branches(schema))


def _with_schema(holder: Json, schema: Any) -> Json:
    if not schema or _LABEL in str(holder.get("description")):
        return holder
    return walk.noted(holder, _LABEL + codec.dumps_text(schema))
