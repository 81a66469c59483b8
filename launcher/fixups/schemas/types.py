"""Some builds refuse a schema with no type, and some templates one with no single type.

Neither repair narrows what the model may write, since the grammar follows `anyOf` before `type`.
"""

from launcher.chat import codec, turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope
from launcher.fixups.schemas import walk

_ANYTHING: list[Json] = [
    *({"type": name} for name in ("string", "number", "boolean", "object", "null")),
    {"type": "array", "items": {}},
]
_UNKNOWN = {"type": "string", "anyOf": _ANYTHING}
_ABOUT = ("description", "title", "default")
_SAY_WHAT_IT_IS = {"type", "$ref", "const", "enum", "properties", "allOf", *walk.UNIONS}
_IMPLIED_BY = {
    **dict.fromkeys(("pattern", "format", "minLength", "maxLength"), "string"),
    **dict.fromkeys(("minimum", "maximum"), "number"),
    **dict.fromkeys(("items", "prefixItems"), "array"),
    **dict.fromkeys(("properties", "required", "additionalProperties"), "object"),
}
_TYPE_OF_VALUE = {
    bool: "boolean",
    int: "integer",
    float: "number",
    codec.ExactFloat: "number",
    list: "array",
    dict: "object",
}


def spell_out_any(request: Request, target: ModelTraits) -> Request:
    def spell_out(schema: Json) -> Json:
        if not schema or schema.keys() & _SAY_WHAT_IT_IS:
            return schema
        implied = _implied_type(schema)
        return schema | ({"type": implied} if implied else {"anyOf": _ANYTHING})

    return walk.everywhere(request, spell_out)


def name_one_type(request: Request, target: ModelTraits) -> Request:
    def visit(schema: Json) -> Json:
        is_ours = schema.get("anyOf") == _ANYTHING
        return _with_one_type(schema if is_ours else walk.children(schema, visit))

    return walk.tool_roots(request, lambda root: walk.children(root, visit))


def _with_one_type(schema: Json) -> Json:
    kind = schema.get("type")
    if isinstance(kind, str):
        return schema
    if isinstance(kind, list) and not walk.branches(schema):
        about = {key: schema[key] for key in _ABOUT if key in schema}
        rest, names = turns.without(schema, *_ABOUT), [name for name in kind if name != "null"]
        # What is inside goes to one branch only, or each level would double the schema.
        holder = next((name for name in names if name in ("object", "array")), None)
        if holder or rest.keys() & walk.KEYWORDS:
            names = [holder] if holder else names[:1]
        options = [(rest if name in names else {}) | {"type": name} for name in kind]
        schema = about | {"anyOf": [_with_items(option) for option in options]}
    typed = [it for it in walk.branches(schema) if it.get("type") not in (None, "null")]
    if typed:  # the first real choice is what the template shows
        shown = {key: typed[0][key] for key in ("type", "enum") if key in typed[0]}
        return _with_items(shown | schema | {"type": shown["type"]})
    if implied := _implied_type(schema):
        return schema | {"type": implied}
    if schema.keys() & _SAY_WHAT_IT_IS:
        return schema | {"type": "object"}
    return schema | _UNKNOWN


def _with_items(schema: Json) -> Json:
    lacks_them = schema["type"] == "array" and "items" not in schema
    return schema | {"items": _UNKNOWN} if lacks_them else schema


def _implied_type(schema: Json) -> str | None:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if values and isinstance(values, list):
        return _TYPE_OF_VALUE.get(type(values[0]), "string")
    return next((_IMPLIED_BY[key] for key in schema if key in _IMPLIED_BY), None)


ANY_TYPE = Fixup("schema-any-type", spell_out_any, scope=Scope.SCHEMAS)
ONE_TYPE = Fixup("schema-one-type", name_one_type, scope=Scope.SCHEMAS)
