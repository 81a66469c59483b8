"""Shows what the probe found, and what becomes of a request. None of these routes generates."""

import asyncio
import base64
import contextlib
import dataclasses
from collections.abc import AsyncIterator

from aiohttp import web

from launcher.activity.capture_tables import Capture
from launcher.chat import codec
from launcher.chat.types import Json
from launcher.errors import ApiError, bad_field
from launcher.proxy import payloads, rendering
from launcher.proxy.adapt import Replay, adapt
from launcher.proxy.app_keys import BODY, CALLER, HISTORY, MASK, NAMES, STORES, SUPERVISOR
from launcher.proxy.endpoints import CHAT_COMPLETIONS, ENDPOINTS
from launcher.proxy.prepare import Snapshot, prepare
from launcher.proxy.repair import fixups_for, notes_on, repair
from launcher.proxy.responses import json_response
from launcher.proxy.servers import LocalServer
from launcher.proxy.stores import CallerStore
from launcher.routing.targets import Local
from launcher.server.api import activity, diffs
from launcher.supervisor.supervisor import Supervisor
from launcher.supervisor.warmup import LlamaServer

_MESSAGES_ONLY = (b'"input_schema"', b'"tool_use"', b'"tool_result"', b'"media_type"')


async def probe(request: web.Request) -> web.Response:
    target = request[CALLER].resolve_local(request.app[NAMES], request.match_info["name"])
    async with _llama_server(request.app[SUPERVISOR], target) as (server, llama):
        report = {
            "findings": [dataclasses.asdict(finding) for finding in llama.verdict.findings],
            "chosen": llama.verdict.fixups,
            "active": sorted(fixups_for(server.config, llama)),
            "refused_efforts": llama.verdict.refused_efforts,
            "excerpts": llama.verdict.excerpts,
            "probed": llama.probed,
        }
    return json_response(report)


async def explain(request: web.Request) -> web.Response:
    caller = request[CALLER]
    target = caller.resolve_local(request.app[NAMES], request.match_info["name"])
    path = request.query.get("endpoint") or _likely_endpoint(request[BODY])
    if path not in ENDPOINTS or ENDPOINTS[path].translate is None:
        raise bad_field("endpoint", "expected a route that takes a conversation")
    payload = payloads.parse_json(path, request[BODY])
    store = CallerStore(request.app[STORES], caller.presented)
    prepared = prepare(payload, target, await store.fetch(payload.references()), caller.rights)
    if "messages" not in prepared.translation.request:
        raise bad_field("endpoint", "this request holds no conversation")
    async with _llama_server(request.app[SUPERVISOR], target) as (server, llama):
        fixups = fixups_for(server.config, llama)
        outgoing = repair(await adapt(prepared, server, fixups, store), llama, fixups, store)
        async with rendering.asking(server) as client:
            rendered = await client.render(outgoing.request)
    notes = notes_on(outgoing)
    report = {
        "endpoint": path,
        "steps": diffs.between(outgoing.steps),
        "dropped": notes["dropped"],
        "failed": notes["failed"],
        "truncated": notes["truncated"],
        "request": outgoing.request,
        **dataclasses.asdict(rendered),
    }
    masked = request.app[MASK].in_bytes(codec.dumps(report))  # A filter may have added a secret.
    return web.Response(body=masked, content_type="application/json")


async def changes(request: web.Request) -> web.Response:
    """Shows a captured request's steps. Only its bytes are kept, so they are worked out again."""
    (row, capture), mask = await activity.captured(request), request.app[MASK]
    steps = await _replayed(capture, request.app[HISTORY].captures.replay_of(row["arrived_us"]))

    def describe() -> Json:
        masked = base64.b64encode(mask.in_bytes(capture.sent_body)).decode()
        replies = codec.loads(capture.reply_repair) if capture.reply_repair else []
        repairs = diffs.between([Snapshot("reply", it) for it in replies], mask)
        reply_diff = repairs[0]["diff"] if repairs else []
        changed = [step for step in diffs.between(steps, mask) if step["diff"]]
        return {"steps": changed, "sent_body": masked, "reply_diff": reply_diff}

    return json_response(await asyncio.to_thread(describe))


async def _replayed(capture: Capture, replay: object) -> list[Snapshot]:
    if (body := codec.loads_object(capture.request_body)) is None:
        return []
    steps = [Snapshot("", body)]
    if isinstance(replay, Replay):
        with contextlib.suppress(ApiError):  # A stored response that it went on from may be gone.
            payload = payloads.parse_json(capture.path, capture.request_body)
            steps = list((await replay.run(payload, {*capture.fixups})).steps)
    # The diffs must add up to what the model got, even after a retry or a restart.
    if (sent := codec.loads_object(capture.sent_body)) and sent != steps[-1].body:
        steps.append(Snapshot("other changes" if replay else "all changes", sent))
    return steps


@contextlib.asynccontextmanager
async def _llama_server(
    supervisor: Supervisor, target: Local
) -> AsyncIterator[tuple[LocalServer, LlamaServer]]:
    async with supervisor.lease(target.id, generates=False) as launch:
        if launch.llama is None:
            message = f"{target.id} is not llama-server, so its requests go through untouched"
            raise ApiError(409, "conflict", message)
        yield LocalServer(launch, supervisor.current_entry(launch).config), launch.llama


def _likely_endpoint(raw: bytes) -> str:
    fields = payloads.json_object(raw).keys()
    if "messages" not in fields and "input" in fields:
        return "/v1/responses"
    is_messages = fields & {"system", "stop_sequences"} or any(it in raw for it in _MESSAGES_ONLY)
    return "/v1/messages" if is_messages else CHAT_COMPLETIONS
