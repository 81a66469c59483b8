"""Lets the model fill an object whose members have no declared names.

JSON Schema allows any member unless it says otherwise, but the grammar allows only those listed.
"""

from dataclasses import replace

from launcher.chat import codec, nesting, tools, turns
from launcher.chat.events import Call
from launcher.chat.types import Json, Request, ToolCall
from launcher.fixups.base import ModelTraits, Undo
from launcher.fixups.schemas import walk

_OTHERS = "additionalProperties"
_HOLDER = "named_arguments"
_ABOUT_HOLDER = "The tool's arguments, if it needs any, as one JSON object."


def schema_open_objects(request: Request, traits: ModelTraits) -> Request:
    """Opens an object with empty `properties`, except a tool's root, which then takes nothing."""

    def within(root: Json) -> Json:
        opened = walk.children(root, lambda child: walk.nodes(child, _open))
        return opened | {_OTHERS: True} if opened.get(_OTHERS) == {} else opened

    request = walk.format_roots(request, lambda root: walk.nodes(root, _open))
    return walk.tool_roots(request, within)


def _open(schema: Json) -> Json:
    others = schema.get(_OTHERS)
    if others is False and schema.get("patternProperties"):  # The grammar ignores the patterns.
        return walk.into_description(schema, _OTHERS) | {_OTHERS: True}
    is_unlisted = schema.get("properties") == {} or schema.get("patternProperties")
    # The grammar takes `{}` to mean that every value is an object.
    if others == {} or (others is None and is_unlisted and walk.may_be_object(schema)):
        return schema | {_OTHERS: True}
    return schema


def free_arguments(request: Request, traits: ModelTraits) -> Request:
    """Gives a tool that takes arguments of any name one parameter to hold them.

    Where calls are not JSON, the grammar allows only the parameters that a tool lists.
    """
    if not (names := _free_tools(request)):
        return request

    def add_holder(root: Json) -> Json:
        if not _is_free(root):
            return root
        holder: Json = {"type": "object", "description": _ABOUT_HOLDER, "properties": {}}
        holder[_OTHERS] = root.get(_OTHERS) or True
        if root.get("required"):
            holder["required"] = root["required"]
            root = root | {"required": [_HOLDER]}
        return root | {"properties": {_HOLDER: holder}}

    def wrap(call: ToolCall) -> ToolCall:
        function = turns.function(call)
        if str(function.get("name")) not in names:
            return call
        given = nesting.loads_object(tools.arguments_text(function.get("arguments")))
        return turns.with_arguments(call, codec.dumps_text({_HOLDER: given})) if given else call

    return turns.map_calls(walk.tool_roots(request, add_holder), wrap)


def undo_free_arguments(before: Request) -> Undo:
    names = _free_tools(before)

    def unwrap(call: Call) -> Call:
        given = nesting.loads_object(call.arguments) if call.name in names else None
        if not (given and isinstance(held := given.get(_HOLDER), dict)):
            return call
        return replace(call, arguments=codec.dumps_text(turns.without(given, _HOLDER) | held))

    return unwrap


def _free_tools(request: Request) -> set[str]:
    roots = ((name, it.get("parameters")) for name, it in tools.functions(request).items())
    return {name for name, root in roots if isinstance(root, dict) and _is_free(root)}


def _is_free(root: Json) -> bool:
    is_open = root.get(_OTHERS) or root.get("patternProperties")
    return bool(is_open) and not (walk.properties(root) or walk.branches(root))
