"""Serves a pull, whose progress goes out as Ollama's does: one JSON object to a line."""

import re
from functools import partial

from aiohttp import web

from launcher.catalog.entries import LATEST
from launcher.chat import codec
from launcher.chat.types import Json
from launcher.errors import ApiError, bad_field
from launcher.library.hub import references
from launcher.library.hub.orders import Chosen, Progress
from launcher.proxy import payloads
from launcher.proxy.app_keys import BODY, MASK
from launcher.proxy.responses import json_response
from launcher.runtime import pulling
from launcher.runtime.pull_jobs import PullJob
from launcher.runtime.pulling import Pull
from launcher.server.api import library, parameters
from launcher.server.app_keys import AUTHENTICATOR, RUNTIME
from launcher.system import interrupts

_STOPPING = "the launcher is shutting down; pull again to resume"


async def pull(request: web.Request) -> web.StreamResponse:
    body = payloads.json_object(request[BODY])
    return await _serve(request, body, _asked_in(request, body))


async def begin_job(request: web.Request) -> web.Response:
    runtime, asked = request.app[RUNTIME], _asked_in(request, payloads.json_object(request[BODY]))
    job = runtime.pulls.begin(asked.source, asked.name, partial(pulling.pull, runtime, asked))
    request.app[AUTHENTICATOR].adopt(job.task, request)
    return json_response(_described(request, job), 202)


async def list_jobs(request: web.Request) -> web.Response:
    return json_response({"pulls": jobs(request)})


async def drop_job(request: web.Request) -> web.Response:
    await request.app[RUNTIME].pulls.drop(parameters.as_whole_number(request.match_info["id"]) or 0)
    return web.Response(status=204)


def jobs(request: web.Request) -> list[Json]:
    """Leaves out a finished pull whose model has been removed since."""
    runtime = request.app[RUNTIME]
    kept = runtime.pulls.jobs.values()
    return [_described(request, it) for it in kept if it.model in ("", *runtime.catalog.entries)]


def _described(request: web.Request, job: PullJob) -> Json:
    mask = request.app[MASK]
    return {
        "id": job.id,
        "source": mask(job.source),
        "name": job.name,
        "hf": str(job.chosen.reference) if job.chosen else "",
        "reason": job.chosen.reason if job.chosen else "",
        "total": job.chosen.size if job.chosen else 0,
        "completed": sum(job.sizes.values()),
        "model": job.model,
        "error": mask(job.error),
    }


def _asked_in(request: web.Request, body: Json) -> Pull:
    options = {name: body.get(name) or "" for name in ("name", "token", "endpoint")}
    for name, value in options.items():
        if not (isinstance(value, str) and re.fullmatch(r"[ -~]{0,4096}", value)):
            raise bad_field(name, "expected one line of plain text")
    request.app[MASK].learn([options["token"]])
    return Pull(library.text_in(body, "model"), **options)


async def pull_as_ollama(request: web.Request) -> web.StreamResponse:
    """Ollama's clients go on to use a model by the name under which they pulled it."""
    body = payloads.json_object(request[BODY])
    source = library.text_in(body, "model", "name").removesuffix(LATEST)
    is_new = references.find(source) and source not in request.app[RUNTIME].catalog.names
    return await _serve(
        request, body, Pull(source, source if is_new and "//" not in source else "")
    )


async def _serve(request: web.Request, body: Json, asked: Pull) -> web.StreamResponse:
    """The headers wait for the first line, so that a missing repository gets a real 404."""
    runtime, streams = request.app[RUNTIME], body.get("stream") is not False
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})

    async def send(line: Json) -> None:
        await response.prepare(request)
        await response.write(codec.dumps(line) + b"\n")

    async def listen(event: Chosen | Progress) -> None:
        if streams:
            await send(_line(event))

    task, stopping = interrupts.current_task(), ApiError(503, "unavailable", _STOPPING)
    try:
        with (
            runtime.closing.subscribed(lambda _: interrupts.interrupt(task, stopping)),
            interrupts.as_errors(),
        ):
            model = await pulling.pull(runtime, asked, listen)
        last = {
            "status": "success",
            "model": library.in_full(request, runtime.catalog.exactly(model)),
        }
    except ApiError as error:
        if not response.prepared:
            raise
        last = {"error": request.app[MASK](error.message)}
    except ConnectionError:  # The client has left.
        return response
    if not streams:
        return json_response(last)
    await send(last)
    return response


def _line(event: Chosen | Progress) -> Json:
    if isinstance(event, Chosen):
        chosen = {"hf": str(event.reference), "reason": event.reason, "bytes": event.size}
        return {"status": "pulling manifest", **chosen}
    return {
        "status": f"pulling {event.checksum[:12]}",
        "digest": f"sha256:{event.checksum}",
        "file": event.file,
        "total": event.total,
        "completed": event.completed,
    }
