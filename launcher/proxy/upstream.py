"""Sends a request to a server and reads its reply. Every failure becomes an ApiError."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping

import aiohttp

from launcher.chat import codec, sse, streaming
from launcher.chat.types import Json
from launcher.errors import ApiError, bad_gateway
from launcher.llama import errors
from launcher.proxy.client_stream import ClientStream
from launcher.proxy.headers import end_to_end
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.servers import Server
from launcher.supervisor.admission import Job

LARGEST_READ_WHOLE = 256 << 20
_RECENT_READS = 8  # Usage and pings may follow a stream's ending.
_FINAL_TYPES = ("message_stop", "response.completed", "response.incomplete", "response.failed")


class Reply:
    def __init__(
        self,
        response: aiohttp.ClientResponse,
        server: Server,
        asked_at: float,
        ran_alone: Callable[[], bool],
    ) -> None:
        self.asked_at = asked_at
        self.status = response.status
        self.size = response.content_length
        self.headers = end_to_end(response.headers)
        self.is_chunked = "Transfer-Encoding" in response.headers
        is_plain = response.headers.get("Content-Encoding", "identity") == "identity"
        kind = response.headers.get("Content-Type", "").lower()
        # Some servers settle on this type before they find out that they must refuse.
        self.is_event_stream = is_plain and kind.startswith("text/event-stream") and response.ok
        self.recent_events = deque[bytes](maxlen=_RECENT_READS)
        self.framer = sse.Framer()
        self._response = response
        self._server = server
        self._ran_alone = ran_alone
        self.deadline: float | None = None

    async def next_bytes(self) -> bytes:
        """Returns the next bytes of the body, or none at its end."""
        try:
            if self.deadline is None:
                return await self._server.client.read(self._response)
            async with asyncio.timeout_at(self.deadline):
                return await self._server.client.read(self._response)
        except TimeoutError:
            raise self._server.timed_out() from None
        except (aiohttp.ClientError, OSError) as error:
            raise await self.cut_short() from error

    async def next_events(self) -> bytes:
        """Returns the next whole events of a stream, byte for byte, or none at its end."""
        try:
            while data := await self.next_bytes():
                if whole := self.framer.feed(data):
                    self.recent_events.append(whole)
                    return whole
        except ApiError:  # A server may die between its last event and the end of its body.
            if not any(map(_is_final, sse.parse(b"".join(self.recent_events)))):
                raise
            self.framer.finish()
        return b""

    async def read(self) -> bytes:
        body = bytearray()
        while piece := await self.next_bytes():
            body += piece
            if len(body) > LARGEST_READ_WHOLE:
                limit = f"{LARGEST_READ_WHOLE >> 20} MiB"
                raise bad_gateway(f"{self._server.name} sent a reply of over {limit}")
        return bytes(body)

    def parse(self, data: bytes, event_name: str = "") -> Json:
        """Reads a whole reply or one chunk, and raises the error that it reports."""
        chunk = codec.loads_object(data)
        if chunk is None:
            raise bad_gateway(f"{self._server.name} answered with something other than JSON")
        if event_name == "error" or chunk.get("error"):
            raise self.error_in(data)
        return chunk

    def error_in(self, body: bytes) -> ApiError:
        server, llama = self._server, self._server.llama
        ran_alone = llama is None or self._ran_alone()
        error = errors.reported(self.status, body)
        return errors.for_client(error, server.name, llama.context if llama else 0, ran_alone)

    async def cut_short(self) -> ApiError:
        return await self._server.broken("broke off its reply")


@contextlib.asynccontextmanager
async def send(
    server: Server,
    client: ClientStream,
    target: str,
    body: bytes,
    own_headers: Mapping[str, str],
    job: Job | None,
    sent: Json | None = None,
) -> AsyncIterator[Reply]:
    """`target` is an escaped path and query. Leaving the block early cancels the generation.

    `sent` holds the body's fields, if they are not the job's.
    """
    request, limits, http = client.request, server.config.timeouts, server.client
    headers = server.headers(request)
    headers.update(own_headers)
    if server.llama:
        # An idle connection holds one of its few threads, and it closes after a stream anyway.
        headers["Connection"] = "close"
    async with contextlib.AsyncExitStack() as stack:
        if job and (added := await stack.enter_async_context(server.admitted(job, client.record))):
            fields = job.request if sent is None else sent
            body = codec.patch(body, fields, fields | added)
        asked_at = asyncio.get_running_loop().time()
        client.record.usage.begin()
        was_idle, number = not http.running, http.sent + 1
        sending = http.request(
            request.method, server.target(request, target), headers, body, limits.connect
        )
        try:
            async with asyncio.timeout(limits.response_header or None):
                response = await stack.enter_async_context(sending)
        except (asyncio.CancelledError, aiohttp.ClientError, OSError) as error:
            is_abandoned = isinstance(error, asyncio.CancelledError | TimeoutError)
            if is_abandoned and job and not (sent or job.request).get("stream"):
                server.abandon_request()
            if isinstance(error, asyncio.CancelledError):
                raise
            raise await failure(server, error) from error
        client.record.upstream_status = response.status
        if response.status < 500:
            server.answered()
        yield Reply(response, server, asked_at, lambda: was_idle and http.sent == number)


def send_outgoing(
    server: Server, outgoing: Outgoing, client: ClientStream, needs_all_room: bool = False
) -> contextlib.AbstractAsyncContextManager[Reply]:
    payload = outgoing.prepared.payload
    client.record.sent_body = body = outgoing.body
    headers = {"Accept-Encoding": "identity"}
    if payload.content_type:
        headers["Content-Type"] = payload.content_type
    job = None
    if payload.endpoint.generates:
        path, is_translated = outgoing.path.partition("?")[0], outgoing.translation is not None
        job = Job(
            path, outgoing.request, len(body), outgoing.variant, is_translated, needs_all_room
        )
    if outgoing.raw:
        return send(server, client, "/v1/completions", body, headers, job, outgoing.raw.body)
    return send(server, client, outgoing.path, body, headers, job)


async def chunks(
    server: Server, outgoing: Outgoing, client: ClientStream, needs_all_room: bool = False
) -> AsyncGenerator[Json, None]:
    """Yields a reply as JSON: each chunk of a stream, or a whole reply as a single chunk."""
    timeout = server.config.timeouts.response_header
    async with send_outgoing(server, outgoing, client, needs_all_room) as reply:
        if outgoing.is_streamed_instead and timeout:  # A whole reply's headers come at its end.
            reply.deadline = reply.asked_at + timeout
        if reply.status != 200:
            raise reply.error_in(await reply.read())
        client.add_servers_headers(reply.headers)
        if not reply.is_event_stream:
            client.record.usage.count(chunk := reply.parse(await reply.read()))
            yield chunk
            return
        has_finished = False
        while data := await reply.next_events():
            client.record.usage.count_chunks(data)
            for event in sse.parse(data):
                # Some builds send a null as each further prompt or choice begins.
                if not (event.is_done or event.data == b"null"):
                    client.record.usage.count(chunk := reply.parse(event.data, event.name))
                    has_finished = has_finished or streaming.finishes(chunk)
                    yield chunk
        if not has_finished:
            raise await reply.cut_short()


async def failure(server: Server, error: Exception) -> ApiError:
    """Explains an error that came before the server's headers."""
    if isinstance(error, TimeoutError):
        return server.timed_out()
    if isinstance(error, OSError):
        return await server.unreachable(error)
    return await server.broken("closed the connection without an answer")


def _is_final(event: sse.ServerSentEvent) -> bool:
    """Tells whether the event ends a stream. After a `finish_reason`, more choices may follow."""
    return event.is_done or (codec.loads_object(event.data) or {}).get("type") in _FINAL_TYPES
