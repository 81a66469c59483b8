"""llama-server changes some numbers on their way to the prompt, so those are sent as text.

Its JSON parser holds 64 bits. Its template engine then prints a float with six digits, so that
37.7749295 becomes 37.7749, and it wraps an integer of 2**63 or more around to a negative one.
"""

from collections.abc import Callable
from typing import Any

from launcher.chat import codec, content, nesting, turns
from launcher.chat.types import Json, Request, ToolCall
from launcher.errors import ApiError
from launcher.fixups.base import ModelTraits
from launcher.fixups.schemas import walk

_CONSTANTS = ("enum", "const")
_IN_THE_GRAMMAR = (*_CONSTANTS, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def call_numbers(request: Request, traits: ModelTraits) -> Request:
    """Quotes the numbers in a call's arguments that the template would misprint."""

    def quote(call: ToolCall) -> ToolCall:
        text = turns.function(call).get("arguments")
        return turns.with_arguments(call, _quoted(text)) if isinstance(text, str) else call

    return turns.map_calls(request, quote)


def result_numbers(request: Request, traits: ModelTraits) -> Request:
    """Quotes them in a result that is JSON, which llama-server parses for some templates."""
    return turns.map_role(request, "tool", lambda message: content.map_text(message, _quoted))


def schema_numbers(request: Request, traits: ModelTraits) -> Request:
    """Writes them into the description. A constraint also stays, for the grammar to use."""

    def describe(schema: Json) -> Json:
        keys = [k for k, it in schema.items() if type(it) is not str and k not in walk.KEYWORDS]
        if not (keys := [k for k in keys if _find(schema[k], _is_misprinted)]):
            return schema
        schema = walk.into_description(schema, *(k for k in keys if k not in _IN_THE_GRAMMAR))
        for key in (k for k in keys if k in _IN_THE_GRAMMAR):
            note = f"(exact {key}: {codec.dumps_text(schema[key])})"
            if note not in str(schema.get("description")):
                schema = walk.noted(schema, note)
        return schema

    return walk.tool_roots(request, lambda root: walk.nodes(root, describe))


def schema_constants(request: Request, traits: ModelTraits) -> Request:
    """Refuses a constant that the grammar would force the model to write rounded.

    Taking the constraint out would not help, since the grammar's other numbers end at 16 digits.
    """

    def check(schema: Json) -> Json:
        for key in _CONSTANTS:
            if key in schema and (found := _find(schema[key], _is_misread)):
                problem = f"llama-server cannot hold the number {found[0]!r:.60} in a schema's"
                raise ApiError(400, "bad_request", f"{problem} '{key}'; make it a string")
        return schema

    return walk.everywhere(request, check)


def _is_misread(value: Any) -> bool:
    return type(value) is codec.ExactFloat or (type(value) is int and not -(2**63) <= value < 2**64)


def _is_misprinted(value: Any) -> bool:
    """`tojson` prints six significant digits, and `{{ value }}` prints six decimal places."""
    if type(value) is float:
        return not (abs(value) < 2**53 and float(f"{value:g}") == value == float(f"{value:f}"))
    return _is_misread(value) or (type(value) is int and value >= 2**63)


def _find(value: Any, matches: Callable[[Any], bool]) -> list[Any]:
    if not isinstance(value, dict | list):
        return [value] if matches(value) else []
    items = value.values() if isinstance(value, dict) else value
    return [found for item in items for found in _find(item, matches)]


def _quoted(text: str) -> str:
    try:
        value = nesting.loads(text)
    except ValueError:
        return text
    quoted = nesting.map_scalars(value, lambda it: repr(it) if _is_misprinted(it) else it)
    return text if quoted == value else codec.dumps_text(quoted)
