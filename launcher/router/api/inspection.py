"""Shows what the probe found, and what becomes of a request. Neither generates anything."""

import asyncio
import base64
import contextlib
import dataclasses
import difflib
import json
from collections.abc import AsyncIterator, Sequence

import aiohttp
from aiohttp import web

from launcher.chat import codec
from launcher.chat.types import Json
from launcher.config.schema import Model
from launcher.errors import ApiError, bad_field, bad_gateway
from launcher.fixups.base import Step
from launcher.router import auth, payloads, pipeline, repairs
from launcher.router.api import activity
from launcher.router.endpoints import CHAT_COMPLETIONS, ENDPOINTS
from launcher.router.parts import Parts
from launcher.router.payloads import Payload
from launcher.router.responses import json_response
from launcher.router.targets import Local
from launcher.supervisor.warmup import Llama

_MESSAGES_ONLY = ('"input_schema"', '"tool_use"', '"tool_result"', '"media_type"')


async def probe(parts: Parts, request: web.Request) -> web.Response:
    async with _llama(parts, auth.local(request, parts.names, request.match_info["name"])) as (
        model,
        llama,
    ):
        report = {
            "findings": [dataclasses.asdict(finding) for finding in llama.verdict.findings],
            "chosen": llama.verdict.fixups,
            "active": sorted(repairs.names_for(model, llama)),
            "refused_efforts": llama.verdict.refused_efforts,
            "probed": llama.probed,
        }
    return json_response(report)


async def explain(parts: Parts, request: web.Request) -> web.Response:
    target = auth.local(request, parts.names, request.match_info["name"])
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
    report = {
        "endpoint": path,
        "steps": _steps(body, filtered, chat.request, repair.steps),
        "dropped": chat.dropped,
        "failed": repair.failed,
        "request": repair.request,
    }
    return json_response(report | dataclasses.asdict(rendering))


async def changes(parts: Parts, request: web.Request) -> web.Response:
    """Of a captured request. Only its bytes are kept, so the steps are worked out again."""
    record = parts.history.captures[await activity.captured_id(parts, request)]
    body, way, stages = codec.loads_object(record.request_body), record.way, []
    if body is not None and isinstance(way, pipeline.Way):
        endpoint = ENDPOINTS[record.path]
        payload = Payload(body.get("model"), "", "", record.request_body, body, body)
        chat = filtered = pipeline.rewritten(payload, way.target, endpoint).fields or {}
        steps: Sequence[Step] = ()
        with contextlib.suppress(ApiError):  # a stored response that it went on from may be gone
            if way.shelves and endpoint.translate:
                chat = endpoint.translate(filtered, way.shelves[0]).request
                names = {*record.notes.get("fixups", ())}
                steps = repairs.apply(chat, names, way.llama, way.shelves[1]).repair.steps
        stages = await asyncio.to_thread(_steps, body, filtered, chat, steps)
    sent = record.sent_body or (b"" if record.status >= 400 else record.request_body)
    return json_response({"steps": stages, "sent_body": base64.b64encode(sent).decode()})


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


def _steps(body: Json, filtered: Json, chat: Json, fixups: Sequence[Step]) -> list[Json]:
    stages = [("filters", body, filtered), ("translation", filtered, chat)]
    stages += [(step.fixup.name, step.before, step.after) for step in fixups]
    return [{"name": name, "diff": _diff(old, new)} for name, old, new in stages if new is not old]


def _diff(before: Json, after: Json) -> list[str]:
    old, new = (json.dumps(it, indent=2, ensure_ascii=False).split("\n") for it in (before, after))
    return list(difflib.unified_diff(old, new, lineterm="", n=2))[2:]
