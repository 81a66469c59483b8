"""Some templates show a parameter as `any[]` or `object`, and the model must guess what is inside.

The description, which they do show, gets the schema as JSON.
"""

from typing import Any

from launcher.chat import codec, tools, turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope
from launcher.fixups.schemas import walk

_LABEL = "JSON schema: "
_INNER = ("properties", "prefixItems", "additionalProperties", "$ref", "allOf", "const")


def in_each_parameter(request: Request, target: ModelTraits) -> Request:
    def describe_members(root: Json) -> Json:
        members = {"properties": root.get("properties")}
        described = walk.children(members, _describe)
        return root if described is members else root | described

    request = walk.tool_roots(request, describe_members)
    return tools.map_functions(request, _describe_beyond_members)


def in_the_tool(request: Request, target: ModelTraits) -> Request:
    """For a template that does not show even a parameter's description."""
    return tools.map_functions(request, lambda it: _with_schema(it, it.get("parameters")))


def _describe(schema: Json) -> Json:
    if not _has_details(schema):
        return schema
    return _with_schema(schema, turns.without(schema, "description"))


def _describe_beyond_members(function: Json) -> Json:
    root = function.get("parameters")
    beyond = (*walk.DEFINITIONS, *walk.UNIONS, "allOf")
    return _with_schema(
        function, {k: root[k] for k in beyond if k in root} if isinstance(root, dict) else None
    )


def _has_details(schema: Json) -> bool:
    items = schema.get("items")
    plain_items = not items or (isinstance(items, dict) and items.keys() == {"type"})
    has_inner = any(schema.get(key) not in (None, False, True, {}) for key in _INNER)
    return has_inner or not plain_items or "enum" in schema or bool(walk.branches(schema))


def _with_schema(holder: Json, schema: Any) -> Json:
    if not schema or _LABEL in str(holder.get("description")):
        return holder
    return walk.noted(holder, _LABEL + codec.dumps_text(schema))


IN_EACH_PARAMETER = Fixup("schema-details", in_each_parameter, scope=Scope.SCHEMAS)
IN_THE_TOOL = Fixup("schema-in-description", in_the_tool, scope=Scope.SCHEMAS)
