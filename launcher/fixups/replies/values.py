"""Gives a call's values the types of its tool's schema. In XML, everything is text."""

import functools
from typing import Any

from launcher.chat import codec, nesting
from launcher.chat.types import Json
from launcher.fixups.schemas import walk

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_TYPES_OF = {kind: {name} for kind, name in walk.TYPE_OF_VALUE.items()}
_TYPES_OF |= {str: {"string"}, int: {"integer", "number"}, type(None): {"null"}}


class ArgumentCaster:
    """Converts the arguments of one tool."""

    def __init__(self, function: Json) -> None:
        self._top = walk.Position.of_arguments(function)
        self._allowed = functools.cache(_allowed)

    def cast(self, arguments: Json) -> Json:
        return {
            name: _cast(_unquoted(value, at), self._allowed(at))
            for name, value in arguments.items()
            for at in [self._top.member(name)]
        }


def _listed(schema: Json) -> list[Any]:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return values if isinstance(values, list) else []


def _unquoted(value: Any, position: walk.Position) -> Any:
    """Takes the quotes off a word that the schema lists only without them."""
    if not (isinstance(value, str) and value[:1] in ('"', "'") and value[0] == value[-1]):
        return value
    words = [it for schema in position.schemas for it in _listed(schema)]
    return value[1:-1] if value not in words and value[1:-1] in words else value


def _allowed(position: walk.Position) -> set[str]:
    return {kind for schema in position.schemas for kind in _types(schema)}


def _types(schema: Json) -> list[str]:
    declared = schema.get("type")
    if declared:
        return [str(kind) for kind in (declared if isinstance(declared, list) else [declared])]
    return [kind for it in _listed(schema) for kind in _TYPES_OF[type(it)]]


def _cast(value: Any, allowed: set[str]) -> Any:
    if not isinstance(value, str):
        wants_text = codec.is_number(value) and allowed == {"string"}
        return codec.dumps_text(value) if wants_text else value
    try:
        parsed = nesting.loads(_PYTHON_WORDS.get(value.strip(), value))
    except ValueError:
        return value
    if not allowed:
        return parsed if isinstance(parsed, dict | list) else value
    # Where text is allowed it stays text, since "007" and "1.10" mean what they say.
    stays_text = "string" in allowed and not isinstance(parsed, dict | list | None)
    return parsed if _TYPES_OF[type(parsed)] & (allowed - {"string"}) and not stays_text else value
