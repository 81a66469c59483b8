"""Carries a reply to the client byte for byte, as it arrives, and notes its usage on the way."""

from aiohttp import web

from launcher.chat import sse
from launcher.dialects.base import Dialect
from launcher.router.outlet import Outlet
from launcher.router.upstream import Reply, reported_error

_READ_WHOLE = 1 << 20  # a failure in a body up to this size can still be answered with its status
_EDGE = 8192  # usage is at the start of a long body, or at its end


async def carry(reply: Reply, outlet: Outlet, dialect: Dialect | None) -> web.StreamResponse:
    """With a `dialect`, a stream that lacks its ending is an error."""
    size = reply.response.content_length
    if reply.is_event_stream:
        await _events(reply, outlet, dialect)
    elif size is None or size > _READ_WHOLE or reply.response.method == "HEAD":
        await _long_body(reply, outlet)
    else:
        body = await reply.read()
        _count(outlet, reply.response.status, body, body)
        return web.Response(body=body, status=reply.response.status, headers=reply.headers())
    return outlet.response


async def _events(reply: Reply, outlet: Outlet, dialect: Dialect | None) -> None:
    """Forwards only whole events, so that an error can follow."""
    outlet.adopt(reply.response.status, reply.headers())
    outlet.expect_stream(reply.response.headers["Content-Type"])
    await outlet.open()
    framer, has_ended = sse.Framer(), dialect is None
    first = last = (
        b""  # of the pieces with usage. Anthropic's input is in one, its output in another
    )
    try:
        while True:
            data = await reply.next_bytes()
            whole = framer.feed(data) if data else framer.finish()
            has_ended = has_ended or bool(dialect and dialect.ending.search(whole))
            if not (data or has_ended):
                raise await reply.cut_short()
            if b'"usage"' in whole or b'"timings"' in whole:
                first, last = first or whole, whole
            await outlet.write(whole)
            if not data:
                return
    finally:
        outlet.record.tally.scan(first)
        outlet.record.tally.scan(last)


async def _long_body(reply: Reply, outlet: Outlet) -> None:
    """Of any size and kind, and so with no way to carry an error."""
    outlet.adopt(reply.response.status, reply.headers())
    head = tail = data = await reply.next_bytes()
    outlet.response.content_length = reply.response.content_length
    await outlet.open()
    while data:
        await outlet.write(data)
        data = await reply.next_bytes()
        tail = tail[-_EDGE:] + data[-_EDGE:]
    _count(outlet, reply.response.status, head, tail)


def _count(outlet: Outlet, status: int, head: bytes, tail: bytes) -> None:
    if status >= 400:
        outlet.record.error = reported_error(status, head[:_EDGE]).message
    elif len(head) <= _EDGE and head is tail:
        outlet.record.tally.scan(head)
    else:
        outlet.record.tally.scan(head[:_EDGE] + tail[-_EDGE:])
