"""Joins a client's websocket to a server's."""

import asyncio
import contextlib
import time
from collections.abc import Callable

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web

from launcher.errors import ApiError
from launcher.proxy import upstream
from launcher.proxy.servers import Server
from launcher.system import interrupts

LARGEST_MESSAGE = 128 << 20
IDLE_AFTER = 2  # After this many seconds of silence, a socket may be closed for a swap.
_DATA_TYPES = (WSMsgType.TEXT, WSMsgType.BINARY)
Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


def is_asked_for(request: web.Request) -> bool:
    return request.headers.get("Upgrade", "").lower() == "websocket"


async def bridge(
    server: Server,
    request: web.Request,
    target: str,
    must_yield: Callable[[], bool] = lambda: False,
) -> web.StreamResponse:
    """A socket never ends by itself, so a silent one is closed once its model must yield."""
    if not web.WebSocketResponse().can_prepare(request):
        raise ApiError(400, "bad_request", "the websocket handshake is incomplete")
    async with await _connect(server, request, target) as theirs:
        ours = web.WebSocketResponse(
            protocols=[*filter(None, [theirs.protocol])], max_msg_size=LARGEST_MESSAGE
        )
        await ours.prepare(request)
        last_message = time.monotonic()

        async def pump(source: Socket, sink: Socket) -> tuple[int, str]:
            nonlocal last_message
            with contextlib.suppress(ConnectionError):
                while (message := await source.receive()).type in _DATA_TYPES:
                    last_message = time.monotonic()
                    is_text = message.type is WSMsgType.TEXT
                    await (sink.send_str if is_text else sink.send_bytes)(message.data)
                if message.type is WSMsgType.CLOSE:
                    return message.data or WSCloseCode.OK, message.extra or ""
                if isinstance(message.data, aiohttp.WebSocketError):  # It may have been too large.
                    return message.data.code, ""
            return WSCloseCode.GOING_AWAY, ""

        async def yield_when_needed() -> tuple[int, str]:
            while not (must_yield() and time.monotonic() - last_message > IDLE_AFTER):
                await asyncio.sleep(IDLE_AFTER / 4)
            return WSCloseCode.GOING_AWAY, "the model is being unloaded"

        work = pump(ours, theirs), pump(theirs, ours), yield_when_needed()
        tasks = [asyncio.create_task(it) for it in work]
        try:
            code, reason = await _first_ending(tasks)
            closing = (it.close(code=code, message=reason.encode()) for it in (ours, theirs))
            await asyncio.gather(*closing)
        finally:
            for task in tasks:
                task.cancel()
    return ours


async def _first_ending(tasks: list[asyncio.Task[tuple[int, str]]]) -> tuple[int, str]:
    try:
        with interrupts.as_errors():
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    except ApiError as refusal:
        return WSCloseCode.POLICY_VIOLATION, refusal.code
    return done.pop().result()


async def _connect(
    server: Server, request: web.Request, target: str
) -> aiohttp.ClientWebSocketResponse:
    headers = server.headers(request)
    offered = ",".join(headers.getall("Sec-WebSocket-Protocol", []))
    for name in ("Key", "Version", "Extensions", "Protocol"):  # Each leg has its own handshake.
        headers.popall(f"Sec-WebSocket-{name}", None)
    try:
        async with asyncio.timeout(server.config.timeouts.response_header or None):
            return await server.client.session.ws_connect(
                server.client.url(server.target(request, target)),
                headers=headers,
                proxy=server.client.proxy,
                protocols=[name for each in offered.split(",") if (name := each.strip())],
                max_msg_size=LARGEST_MESSAGE,
            )
    except aiohttp.WSServerHandshakeError as error:
        message = f"{server.name} refused the websocket with HTTP {error.status}"
        status = error.status if error.status >= 400 else 502
        raise ApiError(status, "upstream_error", message) from None
    except (aiohttp.ClientError, OSError) as error:
        raise await upstream.failure(server, error) from error
