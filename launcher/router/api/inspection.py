"""Shows what the probe found, and what becomes of a request. Neither generates anything."""

import asyncio
import base64
import contextlib
import dataclasses
import json
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web

from launcher.activity.records import Record
from launcher.chat import codec
from launcher.chat.types import Json
from launcher.config.schema import Model
from launcher.errors import ApiError, bad_field, bad_gateway
from launcher.router import auth, filters, payloads, pipeline, repairs
from launcher.router.api import activity, diffs
from launcher.router.api.diffs import Stage
from launcher.router.endpoints import CHAT_COMPLETIONS, ENDPOINTS
from launcher.router.parts import Parts
from launcher.router.payloads import Payload
from launcher.router.responses import json_response
from launcher.router.targets import Local
from launcher.supervisor.warmup import Llama

_MESSAGES_ONLY = ('"input_schema"', '"tool_use"', '"tool_result"', '"media_type"')


async def probe(parts: Parts, request: web.Request) -> web.Response:
    target = auth.caller(request).local(parts.names, request.match_info["name"])
    async with _llama(parts, target) as (model, llama):
        report = {
            "findings": [dataclasses.asdict(finding) for finding in llama.verdict.findings],
            "chosen": llama.verdict.fixups,
            "active": sorted(repairs.names_for(model, llama)),
            "refused_efforts": llama.verdict.refused_efforts,
            "probed": llama.probed,
        }
    return json_response(report)


async def explain(parts: Parts, request: web.Request) -> web.Response:
    target = auth.caller(request).local(parts.names, request.match_info["name"])
    payload = payloads.of(request, must_be_json=True)
    body = payload.fields or {}
    path = request.query.get("endpoint") or _likely_endpoint(body)
    translate = ENDPOINTS[path].translate if path in ENDPOINTS else None
    if translate is None:
        raise bad_field("endpoint", "expected a route that takes a conversation")
    responses, thoughts = parts.shelves(auth.presented_key(request))
    filtered = pipeline.rewritten(payload, target, ENDPOINTS[path]).fields or {}
    chat = translate(filtered, responses)
    if "messages" not in chat.request:
        raise bad_field("endpoint", "this request holds no conversation")
    async with _llama(parts, target) as (model, llama):
        repair = repairs.apply(
            chat.request, repairs.names_for(model, llama), llama, thoughts
        ).repair
        try:
            rendering = await llama.client.render(repair.request)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise bad_gateway(f"the server could not render it: {error}") from error
    stages = [("", body), ("filters", filtered), ("translation", chat.request)]
    report = {
        "endpoint": path,
        "steps": diffs.between(stages + [(step.fixup.name, step.after) for step in repair.steps]),
        "dropped": chat.dropped,
        "failed": repair.failed,
        "request": repair.request,
    }
    # A filter may have added one of the config's secrets.
    masked = parts.journal.mask.in_bytes(codec.dumps(report | dataclasses.asdict(rendering)))
    return web.Response(body=masked, content_type="application/json")


async def changes(parts: Parts, request: web.Request) -> web.Response:
    """Of a captured request. Only its bytes are kept, so the steps are worked out again."""
    record = parts.history.captures[await activity.captured_id(parts, request)]
    is_relayed = record.way is None and record.reply_size and not record.error  # by /upstream
    sent = record.sent_body or (record.request_body if is_relayed else b"")
    stages, mask = _retraced(record), parts.journal.mask

    def describe() -> Json:
        """A filter may have added one of the config's secrets."""
        masked = mask.in_bytes(sent)
        return {
            "steps": diffs.between(stages, mask),
            "sent_body": base64.b64encode(masked).decode(),
        }

    return json_response(await asyncio.to_thread(describe))


def _retraced(record: Record) -> list[Stage]:
    body, way = codec.loads_object(record.request_body), record.way
    if body is None or not isinstance(way, pipeline.Way):
        return []
    endpoint = ENDPOINTS[record.path]
    payload = Payload(body.get("model"), "", "", record.request_body, body, body)
    filtered = pipeline.rewritten(payload, way.target, endpoint).fields or {}
    stages = [("", body), ("filters", filtered)]
    with contextlib.suppress(ApiError):  # a stored response that it went on from may be gone
        if way.shelves and endpoint.translate:
            stages.append(("translation", endpoint.translate(filtered, way.shelves[0]).request))
            if endpoint.always_translated:
                stages.append(("filters", filters.apply(stages[-1][1], way.target)))
            names = {*record.notes.get("fixups", ())}
            repair = repairs.apply(stages[-1][1], names, way.llama, way.shelves[1]).repair
            stages += [(step.fixup.name, step.after) for step in repair.steps]
    # So that the diffs always add up to what the model got, as after a retry.
    if (sent := codec.loads_object(record.sent_body)) and sent != stages[-1][1]:
        stages.append(("other changes", sent))
    return stages


@contextlib.asynccontextmanager
async def _llama(parts: Parts, target: Local) -> AsyncIterator[tuple[Model, Llama]]:
    async with parts.supervisor.lease(target.id, generates=False) as launch:
        if launch.llama is None:
            message = f"{target.id} is not llama-server, so its requests go through untouched"
            raise ApiError(409, "conflict", message)
        yield parts.supervisor.current_entry(launch).config, launch.llama


def _likely_endpoint(body: Json) -> str:
    if "messages" not in body and "input" in body:
        return "/v1/responses"
    text = json.dumps(body)
    is_messages = body.keys() & {"system", "stop_sequences"} or any(
        it in text for it in _MESSAGES_ONLY
    )
    return "/v1/messages" if is_messages else CHAT_COMPLETIONS
