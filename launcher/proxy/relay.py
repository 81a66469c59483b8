"""Stage 8 for an untouched request: copies the reply as it arrives, and notes its usage."""

import asyncio
import contextlib

from aiohttp import web

from launcher.chat import codec, sse, streaming
from launcher.chat.decoder import Decoder, malformed
from launcher.dialects import vectors
from launcher.dialects.base import Dialect
from launcher.dialects.openai.reply import ChatEncoder
from launcher.errors import ApiError, is_the_servers_fault
from launcher.fixups.replies.base import Report
from launcher.fixups.replies.gate import Gate
from launcher.inputs import names
from launcher.llama import errors
from launcher.proxy import upstream
from launcher.proxy.client_stream import ClientStream
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.servers import Server
from launcher.proxy.upstream import Reply

_READ_WHOLE = 1 << 20  # A failure in a body up to this size can still be answered with its status.
_PINGS = ("ping", "keepalive")  # Like comments, these events come during a load or a prefill.
_EDGE = 8192  # Usage is within these bytes of a long body's start or end.


async def forward(server: Server, outgoing: Outgoing, client: ClientStream) -> None:
    endpoint = outgoing.prepared.payload.endpoint
    if outgoing.is_streamed_instead:
        async with contextlib.aclosing(upstream.chunks(server, outgoing, client)) as chunks:
            client.respond_with(streaming.join_completions([chunk async for chunk in chunks]))
        return
    async with upstream.send_outgoing(server, outgoing, client) as reply:
        cannot_follow = client.is_open and not reply.is_event_stream  # Our own events are out.
        if cannot_follow and reply.status == 200 and endpoint.is_chat:
            await _copy_as_stream(reply, client)
        elif (
            cannot_follow
            or (reply.status >= 400 and server.llama)
            or (client.has_fallback and is_the_servers_fault(reply.status))
        ):
            raise reply.error_in(await reply.read())
        elif dimensions := _dimensions(outgoing):
            await _copy_shortened(reply, client, dimensions)
        else:
            await copy(reply, client, endpoint.dialect if endpoint.has_known_ending else None)


async def copy(reply: Reply, client: ClientStream, dialect: Dialect | None) -> None:
    """With a `dialect`, a stream that lacks that dialect's ending is an error."""
    if reply.is_event_stream:
        await _copy_events(reply, client, dialect)
    elif reply.size is None or reply.size > _READ_WHOLE or client.request.method == "HEAD":
        await _copy_long_body(reply, client)
    else:
        body = await reply.read()
        _note(client, reply.status, body)
        client.respond(web.Response(body=body, status=reply.status, headers=reply.headers))


async def _copy_events(reply: Reply, client: ClientStream, dialect: Dialect | None) -> None:
    """Copies only whole events, so that an error event can follow."""
    client.adopt(reply.status, reply.headers, is_a_stream=True)
    if not client.has_fallback:  # Once it is open, some dialects cannot go to another server.
        await client.open()
    first = b""  # Anthropic tells the input's usage at the start.
    try:
        while events := await reply.next_events():
            if not client.has_replied and all(it.name in _PINGS for it in sse.parse(events)):
                if not client.has_fallback:
                    await client.write_filler(events)
                continue
            if client.has_fallback and not client.has_replied and (error := _error_in(events)):
                reply.recent_events.clear()
                raise error
            first = first or (events if b'"usage"' in events else b"")
            client.record.usage.count_chunks(events)
            await client.write(events)
        reply.recent_events.append(rest := reply.framer.finish())
        if dialect and not dialect.ending.search(b"".join(reply.recent_events)):
            raise await reply.cut_short()
        await client.write(rest)
    finally:
        ending = b"".join(reply.recent_events)
        client.record.usage.scan(first + ending)
        if error := _error_in(ending):
            client.record.error, client.record.error_is_a_servers = error.message, True


async def _copy_long_body(reply: Reply, client: ClientStream) -> None:
    """Copies a body of any size and kind, which has no way to carry an error."""
    client.adopt(reply.status, reply.headers, is_a_stream=False)
    head = data = await reply.next_bytes()
    tail = head[_EDGE:][-_EDGE:]
    client.response.content_length = reply.size
    await client.open()
    while data:
        await client.write(data)
        data = await reply.next_bytes()
        tail = (tail + data[-_EDGE:])[-_EDGE:]
    _note(client, reply.status, head[:_EDGE] + tail)


async def _copy_as_stream(reply: Reply, client: ClientStream) -> None:
    """Serves a stream that has begun from a server that answered whole."""
    client.record.usage.count(whole := reply.parse(await reply.read()))
    decoder, gate = Decoder(reads_synonyms=False), Gate(Report(), streams=False)
    gate.feed(decoder.feed(whole) + decoder.end())
    await client.write(ChatEncoder().feed(gate.held[0]) + sse.DONE)


def _dimensions(outgoing: Outgoing) -> int | None:
    is_repaired = any(step.name == names.EMBEDDINGS for step in outgoing.steps)
    return outgoing.request.get("dimensions") if is_repaired else None


async def _copy_shortened(reply: Reply, client: ClientStream, dimensions: int) -> None:
    body = await reply.read()
    _note(client, reply.status, body[:_EDGE] + body[_EDGE:][-_EDGE:])

    def shorten() -> bytes:
        try:
            return codec.dumps(vectors.shortened_reply(codec.loads(body), dimensions))
        except ValueError:
            raise malformed("data") from None

    client.respond(web.Response(body=await asyncio.to_thread(shorten), headers=reply.headers))


def _error_in(whole_events: bytes) -> ApiError | None:
    for event in sse.parse(whole_events) if b"error" in whole_events else ():
        if event.name == "error" or (codec.loads_object(event.data) or {}).get("error"):
            return errors.reported(200, event.data)
    return None


def _note(client: ClientStream, status: int, body: bytes) -> None:
    if status >= 400:
        client.record.error = errors.reported(status, body).message
        client.record.error_is_a_servers = True
    else:
        client.record.usage.scan(body)
