"""A property that is named like a keyword of JSON Schema is taken for that keyword.

It is renamed in the tool and in earlier calls, and gets its name back in the reply.
"""

from dataclasses import dataclass
from typing import Any

from launcher.chat import codec, replies, tools, turns
from launcher.chat.types import Json, Request, ToolCall
from launcher.fixups.base import Fixup, Scope, Target
from launcher.fixups.reply import ReplyFixup, WholeCalls
from launcher.fixups.schemas import walk


@dataclass(frozen=True)
class _Renamer:
    reserved: tuple[str, ...]

    def apply(self, request: Request, target: Target) -> Request:
        renamed = walk.tool_roots(request, lambda root: walk.nodes(root, self._rename_properties))
        if renamed is request:
            return request
        functions = tools.functions(request)
        return turns.map_calls(renamed, lambda call: self._convert(call, functions, back=False))

    def undo(self, before: Request) -> ReplyFixup:
        functions = tools.functions(before)
        return WholeCalls(lambda call: self._convert(call, functions, back=True))

    def _new_names(self, schema: Json) -> dict[str, str]:
        properties = schema.get("properties")
        names = {}
        for name in self.reserved if isinstance(properties, dict) else ():
            if name in schema["properties"]:
                names[name] = name.lstrip("$") + "_"
                while names[name] in schema["properties"]:
                    names[name] += "_"
        return names

    def _rename_properties(self, schema: Json) -> Json:
        if not (names := self._new_names(schema)):
            return schema
        renamed: Json = {
            "properties": {names.get(k, k): v for k, v in schema["properties"].items()}
        }
        if isinstance(schema.get("required"), list):
            renamed["required"] = [names.get(str(name), name) for name in schema["required"]]
        return schema | renamed

    def _convert(self, call: ToolCall, functions: dict[str, Json], back: bool) -> ToolCall:
        function = turns.function(call)
        root = functions.get(str(function.get("name")), {}).get("parameters")
        arguments = codec.loads_object(replies.arguments_text(function.get("arguments")))
        if arguments is None or not isinstance(root, dict):
            return call

        def convert(value: Any, schemas: list[Any]) -> Any:
            options = walk.alternatives(schemas, root)
            if isinstance(value, list):
                inner = [it.get(key) for it in options for key in ("items", "prefixItems")]
                return [convert(item, inner) for item in value]
            if not isinstance(value, dict):
                return value
            names = {old: new for it in options for old, new in self._new_names(it).items()}
            old_names = {new: old for old, new in names.items()} if back else {}
            converted = {}
            for key, item in value.items():
                old = old_names.get(key) or key
                inner = [walk.member(option, old) for option in options]
                converted[old if back else names.get(key, key)] = convert(item, inner)
            return converted

        converted = convert(arguments, [root])
        return (
            call
            if converted == arguments
            else turns.with_arguments(call, codec.dumps_text(converted))
        )


_FOR_THE_GRAMMAR = _Renamer(("$ref",))
_FOR_TEMPLATES = _Renamer(("description", "type", "properties", "required", "nullable", "items"))
RESERVED = _FOR_THE_GRAMMAR.reserved + _FOR_TEMPLATES.reserved
REF_PROPERTY = Fixup(
    "ref-property", _FOR_THE_GRAMMAR.apply, _FOR_THE_GRAMMAR.undo, scope=Scope.SCHEMAS_THEN_TURNS
)
KEYWORD_PROPERTIES = Fixup(
    "keyword-properties", _FOR_TEMPLATES.apply, _FOR_TEMPLATES.undo, scope=Scope.SCHEMAS_THEN_TURNS
)
