"""These fixups repair a request that asks for its answer in JSON.

llama-server takes the schema from one of three places, and makes a grammar of it. It makes none
of an empty schema, and it never shows a schema to the model.
"""

from typing import Any

from launcher.chat import codec, content, turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import ModelTraits

_FORMAT = "response_format"
_SCHEMA = "json_schema"
_ANY_OBJECT: Json = {"type": "object"}
# A lone string is JSON too, but it would let the model answer with prose in quotes.
_ANY_DOCUMENT: Json = {"type": ["object", "array"]}
_INTRODUCTION = "Your final answer must be JSON that follows this schema:"


def format_fields(request: Request, traits: ModelTraits) -> Request:
    """Gives every request for JSON a schema that is not empty, in OpenAI's place for it."""
    shape = request.get(_FORMAT) or {}
    if not isinstance(shape, dict) or request.get("grammar"):  # A client's own grammar stands.
        return request
    kind, wrapper = shape.get("type"), _wrapper(request)
    given = [it for it in (wrapper.get("schema"), shape.get("schema")) if _is_schema(it)]
    if kind in (None, "", "text"):
        given = []
    elif kind not in ("json_object", _SCHEMA):
        return request  # llama-server names the types that it knows.
    if _is_schema(request.get(_SCHEMA)):
        given.append(request[_SCHEMA])
    elif not given and kind not in ("json_object", _SCHEMA):
        # llama-server takes even a null for a schema, and then cannot start its grammar.
        return turns.without(request, _SCHEMA) if request.get(_SCHEMA) is None else request
    default = _ANY_OBJECT if kind == "json_object" else _ANY_DOCUMENT
    schema = next((it for it in given if it and it is not True), default)
    usual = turns.without(shape, "schema") | {"type": _SCHEMA}
    usual[_SCHEMA] = wrapper | {"schema": schema}
    if usual == shape and _SCHEMA not in request:
        return request
    return turns.without(request, _SCHEMA) | {_FORMAT: usual}


def format_in_prompt(request: Request, traits: ModelTraits) -> Request:
    """Shows the model the answer's schema, as the client wrote it.

    A grammar forces the names of the fields, but says nothing of what they mean. This runs before
    the schema is simplified, so that the model also sees the constraints that the grammar loses.
    """
    wrapper = _wrapper(request)
    schema, purpose = wrapper.get("schema"), wrapper.get("description")
    purpose = purpose if isinstance(purpose, str) else ""
    if not isinstance(schema, dict) or (schema in (_ANY_OBJECT, _ANY_DOCUMENT) and not purpose):
        return request
    # Another launcher may have shown it already, and moved it into the first user turn.
    opening = request["messages"][: turns.leading_instructions(request["messages"]) + 1]
    if any(_INTRODUCTION in content.text(content.of(it)) for it in opening):
        return request
    shown = f"{_INTRODUCTION}\n{codec.dumps_text(schema)}"
    return turns.with_instruction(request, content.paragraphs(shown, purpose))


def prefill_without_grammar(request: Request, traits: ModelTraits) -> Request:
    """Leaves the schema of a prefilled answer to the prompt.

    Some builds start the grammar anew after the prefill. The others refuse a prefill that their
    grammar would not have written, and for some templates that grammar opens with a code fence.
    """
    last = request["messages"][-1]
    has_begun = turns.is_prefill(last) and not content.is_empty(content.of(last))
    return turns.without(request, _FORMAT) if has_begun and _wrapper(request) else request


def _wrapper(request: Request) -> Json:
    """Returns the object that holds the schema and its description, or an empty one."""
    match request.get(_FORMAT):
        case {"type": "json_schema", "json_schema": dict(wrapper)}:
            return wrapper
    return {}


def _is_schema(value: Any) -> bool:
    return value is True or isinstance(value, dict)
