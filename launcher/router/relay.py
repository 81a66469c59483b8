"""Carries a reply to the client byte for byte, as it arrives, and notes its usage on the way."""

from collections import deque

from aiohttp import web

from launcher.chat import codec, sse
from launcher.dialects.base import Dialect
from launcher.errors import ApiError
from launcher.router.outlet import Outlet
from launcher.router.upstream import Reply, reported_error

_READ_WHOLE = 1 << 20  # a failure in a body up to this size can still be answered with its status
_PIECES_WITH_THE_ENDING = 8  # which usage and pings may follow
_PINGS = ("ping", "keepalive")  # which, like comments, come during a load or a prefill
_FINAL_TYPES = ("message_stop", "response.completed", "response.incomplete", "response.failed")
_EDGE = 8192  # usage is at the start of a long body, or at its end


async def carry(
    reply: Reply, outlet: Outlet, dialect: Dialect | None, has_fallback: bool = False
) -> web.StreamResponse:
    """With a `dialect`, a stream that lacks its ending is an error."""
    size = reply.size
    if reply.is_event_stream:
        await _events(reply, outlet, dialect, has_fallback)
    elif size is None or size > _READ_WHOLE or outlet.request.method == "HEAD":
        await _long_body(reply, outlet)
    else:
        body = await reply.read()
        _count(outlet, reply.status, body)
        return web.Response(body=body, status=reply.status, headers=reply.headers())
    return outlet.response


async def _events(
    reply: Reply, outlet: Outlet, dialect: Dialect | None, has_fallback: bool
) -> None:
    """Forwards only whole events, so that an error can follow."""
    outlet.adopt(reply.status, reply.headers())
    outlet.expect_stream(reply.received_headers["Content-Type"])
    if not has_fallback:  # once it is open, some dialects cannot go to another server
        await outlet.open()
    framer, latest = sse.Framer(), deque[bytes](maxlen=_PIECES_WITH_THE_ENDING)
    first = b""  # Anthropic tells the input's usage at the start
    try:
        while data := await reply.next_bytes():
            if not (whole := framer.feed(data)):
                continue
            if not outlet.has_replied and all(it.name in _PINGS for it in sse.parse(whole)):
                if not has_fallback:
                    await outlet.fill(whole)
                continue
            if has_fallback and not outlet.has_replied and (error := _error_in(whole)):
                raise error
            first = first or (whole if b'"usage"' in whole else b"")
            latest.append(whole)
            await outlet.write(whole)
        latest.append(rest := framer.finish())
        if dialect and not dialect.ending.search(b"".join(latest)):
            raise await reply.cut_short()
        await outlet.write(rest)
    except ApiError:  # a server may die between its last event and the end of its body
        if not any(map(_is_final, sse.parse(b"".join(latest)))):
            raise
    finally:
        ending = b"".join(latest)
        outlet.record.tally.scan(first + ending)
        if error := _error_in(ending):
            outlet.record.error = error.message


def _is_final(event: sse.Event) -> bool:
    """A `finish_reason` is not, as another choice may be due."""
    return event.is_done or (codec.loads_object(event.data) or {}).get("type") in _FINAL_TYPES


def _error_in(whole_events: bytes) -> ApiError | None:
    for event in sse.parse(whole_events) if b"error" in whole_events else ():
        if event.name == "error" or (codec.loads_object(event.data) or {}).get("error"):
            return reported_error(200, event.data)
    return None


async def _long_body(reply: Reply, outlet: Outlet) -> None:
    """Of any size and kind, and so with no way to carry an error."""
    outlet.adopt(reply.status, reply.headers())
    head = data = await reply.next_bytes()
    tail = head[_EDGE:][-_EDGE:]
    outlet.response.content_length = reply.size
    await outlet.open()
    while data:
        await outlet.write(data)
        data = await reply.next_bytes()
        tail = (tail + data[-_EDGE:])[-_EDGE:]
    _count(outlet, reply.status, head[:_EDGE] + tail)


def _count(outlet: Outlet, status: int, body: bytes) -> None:
    if status >= 400:
        outlet.record.error = reported_error(status, body).message
    else:
        outlet.record.tally.scan(body)
