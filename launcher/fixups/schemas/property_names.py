"""A property that is named like a keyword of JSON Schema is taken for that keyword.

It is renamed in the tool and in earlier calls, and gets its name back in the reply.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from launcher.chat import codec, nesting, tools, turns
from launcher.chat.types import Json, Request, ToolCall
from launcher.fixups.base import Fixup, ModelTraits, Scope, Undo
from launcher.fixups.schemas import walk
from launcher.fixups.schemas.places import Place


@dataclass(frozen=True)
class _Renamer:
    reserved: tuple[str, ...]

    def apply(self, request: Request, target: ModelTraits) -> Request:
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
        def top_of(tool: str) -> Place:
            return Place.of_arguments(functions.get(tool, {}))

        @functools.cache
        def renames(place: Place) -> dict[str, str]:
            pairs = (pair for it in place.schemas for pair in self._new_names(it).items())
            return {new: old for old, new in pairs} if back else dict(pairs)

        def convert(value: Any, place: Place) -> Any:
            if isinstance(value, list):
                return [convert(item, place.items) for item in value]
            if not isinstance(value, dict):
                return value
            converted = {}
            for key, item in value.items():
                name = renames(place).get(key) or key
                converted[name] = convert(item, place.member(name if back else key))
            return converted

        def convert_arguments(tool: str, text: str) -> str:
            arguments = nesting.loads_object(text)
            converted = convert(arguments, top_of(tool))
            return text if converted == arguments else codec.dumps_text(converted)

        return convert_arguments


_FOR_THE_GRAMMAR = _Renamer(("$ref",))
_FOR_TEMPLATES = _Renamer(("description", "type", "properties", "required", "nullable", "items"))
RESERVED = _FOR_THE_GRAMMAR.reserved + _FOR_TEMPLATES.reserved
REF_PROPERTY = Fixup(
    "ref-property", _FOR_THE_GRAMMAR.apply, _FOR_THE_GRAMMAR.undo, scope=Scope.SCHEMAS_THEN_TURNS
)
KEYWORD_PROPERTIES = Fixup(
    "keyword-properties", _FOR_TEMPLATES.apply, _FOR_TEMPLATES.undo, scope=Scope.SCHEMAS_THEN_TURNS
)
