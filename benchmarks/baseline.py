"""The yardstick: a minimal aiohttp proxy on uvloop, which parses and rewrites each body.

baseline.py PORT UPSTREAM_URL
"""

import sys
from collections.abc import AsyncIterator

import aiohttp
import orjson
import uvloop
from aiohttp import web

SESSION = web.AppKey("session", aiohttp.ClientSession)
JSON = {"Content-Type": "application/json"}


async def with_session(app: web.Application) -> AsyncIterator[None]:
    async with aiohttp.ClientSession(sys.argv[2]) as app[SESSION]:
        yield


async def health(request: web.Request) -> web.Response:
    return web.Response(text="OK")


async def proxy(request: web.Request) -> web.StreamResponse:
    body = orjson.loads(await request.read())
    body["model"] = "rewritten"
    session = request.app[SESSION]
    async with session.post(request.path, data=orjson.dumps(body), headers=JSON) as reply:
        if not body.get("stream"):
            return web.Response(body=await reply.read(), status=reply.status, headers=JSON)
        response = web.StreamResponse(headers={"Content-Type": reply.content_type})
        await response.prepare(request)
        async for data in reply.content.iter_any():
            await response.write(data)
        return response


app = web.Application(client_max_size=128 << 20)
app.cleanup_ctx.append(with_session)
app.add_routes([web.get("/health", health), web.post("/{rest:.*}", proxy)])
web.run_app(
    app,
    host="127.0.0.1",
    port=int(sys.argv[1]),
    access_log=None,
    print=None,
    loop=uvloop.new_event_loop(),
)
