"""A model's server that answers at once, so that only the proxy in front of it is measured.

    upstream.py PORT [LLAMA_SERVER_URL]

With a real llama-server behind it for the other routes, it passes for one. A streamed reply has
`max_tokens` chunks, with a pause after each so that they arrive one by one.
"""

import asyncio
import re
import sys

import aiohttp
import orjson
import uvloop
from aiohttp import web

PAUSE = 0.002
SHORT_REPLY = 9  # A reply has this many tokens unless the request says otherwise.
IDENTITY = {"created": 1, "id": "chatcmpl-1", "model": "m", "system_fingerprint": "b1"}
COUNTS = {
    "usage": {"completion_tokens": 9, "prompt_tokens": 2000, "total_tokens": 2009},
    "timings": {"cache_n": 1990, "prompt_n": 10, "predicted_n": 9, "predicted_per_second": 9.5},
}
MESSAGE = {"role": "assistant", "content": "That is all there is to it."}
WHOLE = orjson.dumps(
    {"choices": [{"finish_reason": "stop", "index": 0, "message": MESSAGE}]}
    | IDENTITY
    | {"object": "chat.completion", **COUNTS}
)
# The launcher has every prompt rendered and tokenised, which is slow for a large one.
answers: dict[tuple[str, bytes], tuple[int, bytes]] = {}


def event(delta: dict[str, str | None], finish: str | None = None, **fields: object) -> bytes:
    choices = [{"finish_reason": finish, "index": 0, "delta": delta}]
    chunk = {"choices": choices, **IDENTITY, "object": "chat.completion.chunk", **fields}
    return b"data: " + orjson.dumps(chunk) + b"\n\n"


async def chat(request: web.Request) -> web.StreamResponse:
    body = await request.read()
    if b'"stream":true' not in body:
        return web.Response(body=WHOLE, content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(event({"role": "assistant", "content": None}))
    words = [
        event({"content": word}) for word in [" The", " quick", " fox", ".\n", " It", " ran", "."]
    ]
    limit = re.search(rb'"max_tokens": ?(\d+)', body)
    for index in range(int(limit[1]) if limit else SHORT_REPLY):
        await response.write(words[index % len(words)])
        await asyncio.sleep(PAUSE)
    await response.write(event({}, "stop", **COUNTS) + b"data: [DONE]\n\n")
    return response


async def other(request: web.Request) -> web.Response:
    if not sys.argv[2:]:
        return web.Response(status=200 if request.path == "/health" else 404)
    url, body = sys.argv[2] + request.path, await request.read()
    if (url, body) not in answers:
        async with aiohttp.request(request.method, url, data=body or None) as reply:
            answers[url, body] = reply.status, await reply.read()
    status, answer = answers[url, body]
    return web.Response(body=answer, status=status)


app = web.Application(client_max_size=128 << 20)
app.add_routes([web.post("/v1/chat/completions", chat), web.route("*", "/{rest:.*}", other)])
web.run_app(
    app,
    host="127.0.0.1",
    port=int(sys.argv[1]),
    access_log=None,
    print=None,
    shutdown_timeout=0.1,
    loop=uvloop.new_event_loop(),
)
