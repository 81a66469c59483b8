"""Some builds and templates fail on a tool that lacks an optional field. It is filled in."""

from launcher.chat import tools
from launcher.chat.types import Json, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope


def apply(request: Request, target: ModelTraits) -> Request:
    return tools.map_functions(request, _complete)


def _complete(function: Json) -> Json:
    parameters = function.get("parameters")
    parameters = parameters if isinstance(parameters, dict) else {}
    usual: Json = {"type": "object", "properties": {}, "required": []}
    is_composed = parameters.keys() & {"$ref", "anyOf", "oneOf", "allOf", "additionalProperties"}
    missing = {key: value for key, value in usual.items() if key not in parameters}
    if is_composed and not parameters.get("properties"):
        missing = {}  # empty properties would say that it takes nothing
    if "description" in function and not missing:
        return function
    return function | {
        "description": function.get("description", ""),
        "parameters": parameters | missing,
    }


FIXUP = Fixup("tool-fields", apply, scope=Scope.SCHEMAS)
