"""Renames a property that would be mistaken for a keyword of JSON Schema.

It is renamed in the tool and in earlier calls, and gets its name back in the reply.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from launcher.chat import codec, nesting, tools, turns
from launcher.chat.types import Json, Request, ToolCall
from launcher.fixups.base import ModelTraits, Undo
from launcher.fixups.schemas import walk


@dataclass(frozen=True)
class _Renamer:
    reserved: tuple[str, ...]

    def apply(self, request: Request, traits: ModelTraits) -> Request:
        renamed = walk.tool_roots(request, lambda root: walk.nodes(root, self._rename_properties))
        if renamed is request:
            return request
        convert = self._converter(request, back=False)

        def convert_call(call: ToolCall) -> ToolCall:
            function = turns.function(call)
            before = tools.arguments_text(function.get("arguments"))
            after = convert(str(function.get("name")), before)
            return call if after == before else turns.with_arguments(call, after)

        return turns.map_calls(renamed, convert_call)

    def undo(self, before: Request) -> Undo:
        convert = self._converter(before, back=True)
        return lambda call: replace(call, arguments=convert(call.name, call.arguments))

    def _new_names(self, schema: Json) -> dict[str, str]:
        properties, names = walk.properties(schema), {}
        for name in self.reserved:
            if name in properties:
                names[name] = name.lstrip("$") + "_"
                while names[name] in properties:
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

    def _converter(self, request: Request, back: bool) -> Callable[[str, str], str]:
        functions = tools.functions(request)

        @functools.cache
        def top_of(tool: str) -> walk.Position:
            return walk.Position.of_arguments(functions.get(tool, {}))

        @functools.cache
        def renames(position: walk.Position) -> dict[str, str]:
            pairs = (pair for it in position.schemas for pair in self._new_names(it).items())
            return {new: old for old, new in pairs} if back else dict(pairs)

        def convert(value: Any, position: walk.Position) -> Any:
            if isinstance(value, list):
                return [convert(item, position.items) for item in value]
            if not isinstance(value, dict):
                return value
            converted = {}
            for key, item in value.items():
                name = renames(position).get(key) or key
                converted[name] = convert(item, position.member(name if back else key))
            return converted

        def convert_arguments(tool: str, text: str) -> str:
            arguments = nesting.loads_object(text)
            converted = convert(arguments, top_of(tool))
            return text if converted == arguments else codec.dumps_text(converted)

        return convert_arguments


REF = _Renamer(("$ref",))  # The grammar mistakes this name, and templates mistake the others.
KEYWORDS = _Renamer(("description", "type", "properties", "required", "nullable", "items"))
RESERVED = REF.reserved + KEYWORDS.reserved
