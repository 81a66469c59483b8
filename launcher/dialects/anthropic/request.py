"""Translates a Messages request to a chat-completions request.

Fields that Messages does not define, such as `min_p`, go on to llama-server as they are.
"""

from launcher.chat.types import Json
from launcher.dialects import writing
from launcher.dialects.anthropic import conversation
from launcher.dialects.anthropic.reply import MessageEncoder
from launcher.dialects.base import StoredItems, Translation, UntranslatableError
from launcher.dialects.reading import Reader
from launcher.dialects.writing import given

_VENDOR_ONLY = (
    *("metadata", "service_tier", "container", "mcp_servers", "context_management"),
    *("cache_control", "inference_geo", "speed", "betas", "anthropic_version", "anthropic_beta"),
    *("diagnostics", "billing_policy", "fallbacks", "fallback_credit_token", "resumption"),
    *("server_timeout_minutes", "thread", "user_profile_id", "workspace_id"),
)
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def translate(body: Json, stored: StoredItems) -> Translation:
    source, toolset = Reader(body), conversation.MessageTools()
    _refuse_vendor_state(body)
    for tool in source.children("tools"):
        toolset.add(tool)
    messages = conversation.messages(source, toolset)
    offered = toolset.offered
    request = given(
        model=source.take("model"),
        messages=messages,
        tools=list(offered.values()) or None,
        max_tokens=source.optional("max_tokens", int),
        stop=source.strings("stop_sequences"),
        **{name: source.number(name) for name in ("temperature", "top_p", "top_k")},
    )
    request |= writing.streaming(source.optional("stream", bool))
    request |= _tool_choice(source.child("tool_choice"), offered)
    request |= _thinking(source.child("thinking")) | _output(source)
    source.drop(*_VENDOR_ONLY)
    request = writing.with_unread_fields(request, source)
    return Translation(request, MessageEncoder(str(body.get("model") or "")), source.dropped)


def _refuse_vendor_state(body: Json) -> None:
    """Ignoring one of these would answer another question than the one that was asked."""
    if body.get("compaction"):
        raise UntranslatableError("compaction", "is not supported; ask for a summary in a turn")
    for field, key in (("thread", "previous_message_id"), ("resumption", "token")):
        if isinstance(value := body.get(field), dict) and value.get(key):
            raise UntranslatableError(field, "cannot be continued; send the whole conversation")


def _tool_choice(choice: Reader, offered: dict[str, Json]) -> Json:
    if not choice.raw:
        return {}
    kind = choice.required("type", str)
    serial = choice.optional("disable_parallel_tool_use", bool)
    fields = given(parallel_tool_calls=None if serial is None else not serial)
    if kind == "tool":
        if (name := choice.required("name", str)) not in offered:
            complaint = f"{name!r:.200} is not among the tools that this model can call"
            raise choice.refuse("name", complaint)
        fields["tool_choice"] = writing.function_choice(name)
    elif kind in _TOOL_CHOICES:
        fields["tool_choice"] = _TOOL_CHOICES[kind]
    else:
        raise choice.refuse("type", "expected auto, any, tool or none")
    if not offered:
        choice.record("type")
    return fields if offered else {}


def _thinking(thinking: Reader) -> Json:
    kind = thinking.optional("type", str)
    fields = given(thinking_budget_tokens=thinking.optional("budget_tokens", int))
    if kind in ("enabled", "disabled"):  # The default, like "adaptive", leaves it to the model.
        fields |= writing.thinking_switch(kind == "enabled")
    elif kind not in (None, "adaptive"):
        thinking.record("type")
    return fields


def _output(source: Reader) -> Json:
    config = source.child("output_config")
    fields = given(reasoning_effort=config.optional("effort", str))
    for shape in (source.child("output_format"), config.child("format")):
        if shape.raw:
            if shape.required("type", str) != "json_schema":
                raise shape.refuse("type", "expected json_schema")
            fields["response_format"] = writing.schema_format(shape.required("schema", dict))
    return fields
