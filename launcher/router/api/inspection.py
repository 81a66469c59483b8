"""Shows what the probe found, and what becomes of a request. Neither generates anything."""

import asyncio
import base64
import bisect
import contextlib
import dataclasses
import difflib
import itertools
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence

import aiohttp
from aiohttp import web

from launcher.activity.records import Record
from launcher.chat import codec
from launcher.chat.types import Json
from launcher.config.schema import Model
from launcher.errors import ApiError, bad_field, bad_gateway
from launcher.router import auth, filters, payloads, pipeline, repairs
from launcher.router.api import activity
from launcher.router.endpoints import CHAT_COMPLETIONS, ENDPOINTS
from launcher.router.parts import Parts
from launcher.router.payloads import Payload
from launcher.router.responses import json_response
from launcher.router.targets import Local
from launcher.supervisor.warmup import Llama

_MESSAGES_ONLY = ('"input_schema"', '"tool_use"', '"tool_result"', '"media_type"')
_LONG_LINE = 200
_MOST_COMPARED = 60  # lines at once
Stage = tuple[str, Json]  # a step's name, and the body after it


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
    stages = [("", body), ("filters", filtered), ("translation", chat.request)]
    report = {
        "endpoint": path,
        "steps": _diffs(stages + [(step.fixup.name, step.after) for step in repair.steps]),
        "dropped": chat.dropped,
        "failed": repair.failed,
        "request": repair.request,
    }
    return json_response(report | dataclasses.asdict(rendering))


async def changes(parts: Parts, request: web.Request) -> web.Response:
    """Of a captured request. Only its bytes are kept, so the steps are worked out again."""
    record = parts.history.captures[await activity.captured_id(parts, request)]
    is_relayed = record.way is None and record.reply_size and not record.error  # by /upstream
    sent = record.sent_body or (record.request_body if is_relayed else b"")
    stages, mask = _retraced(record), parts.journal.mask

    def describe() -> Json:
        """A filter may have added one of the config's secrets."""
        masked = mask(sent.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        return {"steps": _diffs(stages, mask), "sent_body": base64.b64encode(masked).decode()}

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


def _diffs(stages: Sequence[Stage], mask: Callable[[str], str] = str) -> list[Json]:
    return [
        {"name": name, "diff": _diff(_lines(old, mask), _lines(new, mask))}
        for (_, old), (name, new) in itertools.pairwise(stages)
        if new != old
    ]


def _lines(body: Json, mask: Callable[[str], str]) -> list[str]:
    """A long text is split at its own line breaks, or a small change would be lost in it."""
    lines = mask(json.dumps(body, indent=2, ensure_ascii=False)).split("\n")
    return [
        piece
        for line in lines
        for piece in (re.split(r"(?<=\\n)", line) if len(line) > _LONG_LINE else [line])
    ]


def _diff(old: list[str], new: list[str]) -> list[str]:
    """A unified diff. difflib alone takes minutes over a long conversation, and holds the GIL."""
    marked: list[str] = []
    i = j = 0
    for next_i, next_j in [*_anchors(old, new), (len(old), len(new))]:
        marked += _marked(old[i:next_i], new[j:next_j])
        marked += [f" {line}" for line in old[next_i : next_i + 1]]
        i, j = next_i + 1, next_j + 1
    shown = {at + by for at, line in enumerate(marked) if line[0] != " " for by in range(-2, 3)}
    diff, i, j = [], 1, 1
    for is_shown, run in itertools.groupby(enumerate(marked), lambda it: it[0] in shown):
        lines = [line for _, line in run]
        olds, news = (sum(line[0] != mark for line in lines) for mark in "+-")
        if is_shown:
            diff += [f"@@ -{i},{olds} +{j},{news} @@", *lines]
        i, j = i + olds, j + news
    return diff


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The places of the most lines that each side has just once, and in the same order."""
    in_old, in_new, places = Counter(old), Counter(new), {line: j for j, line in enumerate(new)}
    ends: list[tuple[int, int]] = []  # of the best chain of each length
    before: dict[tuple[int, int], tuple[int, int] | None] = {}
    for i, line in enumerate(old):
        if in_old[line] == in_new[line] == 1:
            length = bisect.bisect(ends, places[line], key=lambda it: it[1])
            before[i, places[line]] = ends[length - 1] if length else None
            ends[length : length + 1] = [(i, places[line])]
    chain = ends[-1:]
    while chain and (earlier := before[chain[-1]]):
        chain.append(earlier)
    return chain[::-1]


def _marked(old: list[str], new: list[str]) -> Iterator[str]:
    """What lies between two anchors."""
    head = _alike(old, new)
    tail = _alike(old[head:][::-1], new[head:][::-1])
    gone, come = old[head : len(old) - tail], new[head : len(new) - tail]
    yield from (f" {line}" for line in old[:head])
    if gone and come and max(len(gone), len(come)) <= _MOST_COMPARED:
        yield from list(difflib.unified_diff(gone, come, n=_MOST_COMPARED))[3:]
    else:
        yield from [*(f"-{line}" for line in gone), *(f"+{line}" for line in come)]
    yield from (f" {line}" for line in old[len(old) - tail :])


def _alike(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(old), len(new)))
