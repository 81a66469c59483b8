"""A stand-in with a websocket. It echoes, but `bye` closes it with code 4000, and `flood` gets a
message of over 128 MiB."""

import contextlib
import sys

from aiohttp import web


async def handle(request):
    socket = web.WebSocketResponse(protocols=["second"])
    if not socket.can_prepare(request):
        return web.Response(text=request.raw_path)
    if request.path == "/forbidden":
        return web.Response(status=403)
    await socket.prepare(request)
    await socket.send_str(request.raw_path)
    async for message in socket:
        if message.data == "bye":
            await socket.close(code=4000, message=b"as you wish")
        elif message.data == "flood":
            with contextlib.suppress(ConnectionError):
                await socket.send_bytes(bytes((128 << 20) + 1))
        else:
            await (socket.send_str if isinstance(message.data, str) else socket.send_bytes)(
                message.data
            )
    return socket


app = web.Application()
app.router.add_get("/{rest:.*}", handle)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), shutdown_timeout=0.1)
