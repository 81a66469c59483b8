"""Translates a Responses request to a chat-completions request.

Fields that Responses does not define, such as `min_p`, go on to llama-server as they are.
"""

import itertools

from launcher.chat.types import Json
from launcher.dialects import writing
from launcher.dialects.base import StoredItems, Translation, UntranslatableError
from launcher.dialects.reading import Reader
from launcher.dialects.responses import conversation, history
from launcher.dialects.responses.reply import ResponseEncoder
from launcher.dialects.responses.settings import SEARCH, RequestSettings, ResponseTools
from launcher.dialects.writing import given

_VENDOR_ONLY = (
    *("include", "truncation", "user", "safety_identifier", "service_tier", "max_tool_calls"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "top_logprobs"),
    *("stream_options", "client_metadata", "context_management", "moderation"),
    *("access_programs", "background_options", "image", "storage_routing", "personality"),
)
# Ignoring one of these would answer another question than the one that was asked.
_REFUSED = {
    "background": "is not supported; leave it out, or stream",
    "conversation": "is not supported; use previous_response_id, or send the whole input",
    "prompt": "stored prompts are not supported; send the text in 'instructions'",
}


def translate(body: Json, stored: StoredItems) -> Translation:
    source = Reader(body)
    for field, complaint in _REFUSED.items():
        if source.take(field):
            raise UntranslatableError(field, complaint)
    settings = RequestSettings(source)
    earlier, new = history.earlier_items(source, stored), history.new_items(source, stored)
    readers = [source.each("previous_response_id", earlier), source.each("input", new)]
    messages = conversation.messages(itertools.chain(*readers), settings)
    if instructions := source.optional("instructions", str):
        messages.insert(0, {"role": "system", "content": instructions})
    if not messages:
        raise source.refuse("input", "needs at least one message")

    toolset, offered = settings.toolset, settings.toolset.offered
    request = given(
        model=source.take("model"),
        messages=messages,
        tools=list(offered.values()) or None,
        max_tokens=source.optional("max_output_tokens", int),
        reasoning_effort=settings.effort,
        response_format=settings.response_format,
        temperature=source.number("temperature"),
        top_p=source.number("top_p"),
    )
    request |= writing.streaming(source.optional("stream", bool))
    request |= _tool_choice(source, toolset, offered)
    stores = source.optional("store", bool) is not False
    source.optional("metadata", dict)  # The reply repeats it.
    source.drop(*_VENDOR_ONLY)
    request = writing.with_unread_fields(request, source)

    encoder = ResponseEncoder(body, toolset, earlier + new if stores else None)
    return Translation(request, encoder, source.dropped, may_be_stored=stores)


def _tool_choice(source: Reader, toolset: ResponseTools, offered: dict[str, Json]) -> Json:
    def flat_name(tool: Reader) -> str:
        kind = tool.required("type", str)
        if kind == SEARCH:
            return toolset.search_name()
        name = tool.optional("name", str) or kind
        return toolset.flat_name(name, tool.optional("namespace", str))

    choice = mode = source.take("tool_choice")
    can_call = bool(offered)
    if isinstance(choice, dict) and source.child("tool_choice").take("type") == "allowed_tools":
        limits = source.child("tool_choice")
        if (mode := limits.optional("mode", str) or "auto") not in ("auto", "required"):
            raise limits.refuse("mode", "expected auto or required")
        names = map(flat_name, limits.children("tools"))
        allowed = [writing.function_choice(name) for name in names if name in offered]
        choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": allowed}}
        can_call = bool(allowed)
    elif isinstance(choice, dict):
        if (name := flat_name(source.child("tool_choice"))) not in offered:
            raise UntranslatableError("tool_choice", "names no tool that this model can call")
        choice = writing.function_choice(name)
    elif choice not in (None, "auto", "none", "required"):
        raise source.refuse("tool_choice", "expected auto, none, required or an object")
    if mode == "required" and not can_call:
        source.record("tool_choice")
    in_parallel = source.optional("parallel_tool_calls", bool)
    return given(tool_choice=choice, parallel_tool_calls=in_parallel) if offered else {}
