"""Serves a pull, whose progress goes out as Ollama's does: one JSON object to a line."""

import re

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
from launcher.runtime.pulling import Pull
from launcher.server.api import library
from launcher.server.app_keys import RUNTIME
from launcher.system import interrupts

_STOPPING = "the launcher is shutting down; pull again to resume"


async def pull(request: web.Request) -> web.StreamResponse:
    body = payloads.json_object(request[BODY])
    options = {name: body.get(name) or "" for name in ("name", "token", "endpoint")}
    for name, value in options.items():
        if not (isinstance(value, str) and re.fullmatch(r"[ -~]{0,4096}", value)):
            raise bad_field(name, "expected one line of plain text")
    request.app[MASK].learn([options["token"]])
    return await _serve(request, body, Pull(library.text_in(body, "model"), **options))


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
