"""Decides how a reply is asked for, once the request has been repaired."""

import re
from dataclasses import replace

from launcher.chat import streaming, tools, turns
from launcher.chat.types import Json, Request
from launcher.dialects.openai.reply import ChatEncoder
from launcher.fixups.replies import answers, registry, thoughts
from launcher.fixups.replies.gate import WHOLE_CALLS
from launcher.fixups.replies.markup import CallMarkup
from launcher.fixups.schemas import walk
from launcher.proxy.endpoints import Wanted
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.prepare import Snapshot

_NOT_IN_A_RULES_NAME = re.compile(r"[^a-zA-Z0-9-]+")


def plan_reply(outgoing: Outgoing) -> Outgoing:
    payload, llama = outgoing.prepared.payload, outgoing.llama
    if not (llama and payload.endpoint.wanted is Wanted.ANSWER and payload.fields is not None):
        return outgoing
    is_chat = outgoing.repair is not None and streaming.is_single(outgoing.request)
    if is_chat:
        outgoing = _with_stops_taken(_with_format_taken(outgoing))
        if {registry.COLLIDING_NAMES, WHOLE_CALLS} <= outgoing.fixups and _names_collide(
            outgoing.request, llama.verdict.markup.call
        ):
            outgoing = replace(outgoing, needs_raw=True)
    fields = streaming.FIELDS if _may_stream_instead(outgoing, outgoing.request) else {}
    outgoing = replace(outgoing, is_streamed_instead=bool(fields))
    if is_chat and (fields or outgoing.request.get("stream")) and _needs_counts(outgoing):
        fields = fields | {"timings_per_token": True}
    return outgoing.changing("streaming", fields) if fields else outgoing


def schema_of(request: Request) -> Json | None:
    """Returns the schema that the answer must follow."""
    match request.get("response_format"):
        case {"json_schema": {"schema": dict(schema)}} | {"schema": dict(schema)} if schema:
            return schema
        case {"type": "json_object" | "json_schema"}:
            return {"type": "object"}
    return it if isinstance(it := request.get("json_schema"), dict) else None


def with_format_for_tools(outgoing: Outgoing) -> Outgoing:
    """Asks for the answer alone. The prompt then changes, so this is the last resort."""
    asked = _without(outgoing, answers.TOOLS_AND_FORMAT, "tools", "tool_choice")
    shape = {"type": "json_schema", "json_schema": {"schema": outgoing.format}}
    return replace(asked.changing("retry", {"response_format": shape}), format=None)


def _may_stream_instead(outgoing: Outgoing, request: Request) -> bool:
    assert outgoing.llama
    # On some builds, raw reasoning differs between a stream and a whole reply.
    may_stream = not outgoing.llama.keeps_raw_reasoning
    return may_stream and streaming.may_stream_instead(outgoing.path, request)


def _needs_counts(outgoing: Outgoing) -> bool:
    """Running counts give the usage before a reply's end, and show tokens that gave no text."""
    assert outgoing.llama and outgoing.translation
    is_translated = not isinstance(outgoing.translation.encoder, ChatEncoder)
    wants_them_early = is_translated and outgoing.prepared.streams
    may_hide_text = thoughts.is_unusual(outgoing.llama.verdict.markup.thought)
    return bool(outgoing.stops or wants_them_early or may_hide_text)


def _without(outgoing: Outgoing, step: str, *fields: str) -> Outgoing:
    snapshot = Snapshot(step, turns.without(outgoing.request, *fields))
    return replace(outgoing, steps=(*outgoing.steps, snapshot))


def _with_format_taken(outgoing: Outgoing) -> Outgoing:
    """One grammar cannot hold both, so the schema is enforced only if the answer breaks it."""
    request, is_on = outgoing.request, answers.TOOLS_AND_FORMAT in outgoing.fixups
    if not (is_on and tools.offered(request) and (schema := schema_of(request))):
        return outgoing
    step = _without(outgoing, answers.TOOLS_AND_FORMAT, "response_format", "json_schema")
    return replace(step, format=schema)


def _with_stops_taken(outgoing: Outgoing) -> Outgoing:
    """Only a stream can be ended from here, so the server keeps the stops of any other request."""
    given = outgoing.request.get("stop")
    stops = [given] if isinstance(given, str) else given
    if not (answers.STOP_IN_ANSWER in outgoing.fixups and stops and isinstance(stops, list)):
        return outgoing
    taken = _without(outgoing, answers.STOP_IN_ANSWER, "stop")
    streams = taken.request.get("stream") or _may_stream_instead(taken, taken.request)
    if not (streams and all(isinstance(it, str) for it in stops)):
        return outgoing
    return replace(taken, stops=tuple(filter(None, stops)))


def _names_collide(request: Request, markup: CallMarkup | None) -> bool:
    """The server names its grammar's rules after them, and one rule then replaces the other."""
    functions = tools.functions(request)
    names = [*functions]
    if markup is None or markup.pairs:
        for name, function in functions.items():
            schema = function.get("parameters")
            keys = walk.properties(schema) if isinstance(schema, dict) else ()
            names += (f"{name}-arg-{key}" for key in keys)
    return len({_NOT_IN_A_RULES_NAME.sub("-", it) for it in names}) < len(names)
