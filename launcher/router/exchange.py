"""One client's dealings with a server: what is sent, and what comes back."""

import contextlib
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from aiohttp import web

from launcher.activity.records import Record
from launcher.chat import codec, replies, sse, streaming
from launcher.chat.types import Chunk, Json
from launcher.dialects import openai
from launcher.errors import ApiError, bad_gateway, context_overflow, is_the_servers_fault
from launcher.router import relay, upstream
from launcher.router.endpoints import Endpoint, Wanted
from launcher.router.outlet import Outlet
from launcher.router.payloads import Payload
from launcher.router.responses import json_response
from launcher.router.servers import UNNOTED, Server

_NOTE_HEADER = "X-Llama-Launcher-{}"
_LONGEST_HEADER = 2000
_OVERFLOW = re.compile(r"exceeds the available context", re.IGNORECASE)
# Every running request is told this when the context that the slots share is full.
_CONTEXT_FULL = re.compile(r"context size has been exceeded", re.IGNORECASE)
CROWDED = "context_shared"


@dataclass
class Exchange:
    outlet: Outlet
    server: Server
    _only_request: int = 0  # its number among the server's, if none was running when it went

    @property
    def record(self) -> Record:
        return self.outlet.record

    async def untouched(
        self, endpoint: Endpoint, payload: Payload, has_fallback: bool
    ) -> web.StreamResponse:
        request, body = self.outlet.request, payload.data
        target = (endpoint.forwarded_as or request.path) + (payload.query and f"?{payload.query}")
        if payload.fields and self.streams_instead(target, payload.fields):
            return self.respond(await self.complete(target, payload.fields))
        generates = endpoint.wanted is Wanted.ANSWER
        with (
            self.server.generating(target, body, self.record.tally) if generates else UNNOTED,
            await self._send(request.method, target, payload.content_type, body) as reply,
        ):
            status = reply.status
            cannot_follow = self.outlet.is_open and not reply.is_event_stream  # our own events
            if cannot_follow and status == 200 and endpoint.translate is openai.translate:
                return await self._as_stream(await self._whole(reply))
            is_ours_to_word = (
                (status >= 400 and self.server.llama)
                or (has_fallback and is_the_servers_fault(status))
                or cannot_follow
            )
            if is_ours_to_word:
                raise self._reported(status, await reply.read())
            reply.received_headers.update(self._notes())
            ending = endpoint.dialect if endpoint.has_known_ending else None
            return await relay.carry(reply, self.outlet, ending, has_fallback)

    async def chunks(
        self, route: str, body: bytes, is_express: Callable[[bytes], bool] | None = None
    ) -> AsyncGenerator[Chunk, None]:
        """The server's reply, streamed or not. Raises ApiError for a refusal or a break.

        Bytes for which `is_express` holds go straight to the client instead.
        """
        if self.outlet.request.path.startswith("/v/") and not self.server.llama:
            route = route.removeprefix("/v1")
        with (
            self.server.generating(route, body, self.record.tally),
            await self._send("POST", route, "application/json", body) as reply,
        ):
            if reply.status != 200:
                raise self._reported(reply.status, await reply.read())
            headers = reply.headers()
            headers.popall("Content-Type", None)
            self.outlet.add_headers(headers)
            self.outlet.add_headers(self._notes())
            if not reply.is_event_stream:
                yield await self._whole(reply)
                return
            framer, has_ended, is_done = sse.Framer(), False, False
            try:
                while data := await reply.next_bytes():
                    if is_express and framer.is_between_events and is_express(data):
                        await self.outlet.write(data)
                        continue
                    for event in sse.parse(framer.feed(data)):
                        if event.is_done:
                            is_done = True
                            continue
                        if event.data == b"null":  # Some builds begin each further prompt so.
                            continue
                        chunk = replies.well_formed(self._parse(event))
                        has_ended |= bool(
                            replies.first_choice(chunk).get("finish_reason") or chunk.get("stop")
                        )
                        yield chunk
            except ApiError:  # a server may die between its last event and the end of its body
                if not is_done:
                    raise
            if not has_ended:
                raise await reply.cut_short()

    def streams_instead(self, target: str, request: Json) -> bool:
        is_text = target.partition("?")[0] in streaming.TEXT_ROUTES
        return is_text and self.server.llama is not None and streaming.may_stream_instead(request)

    async def complete(self, target: str, request: Json) -> Any:
        """Gets a whole text completion by way of a stream."""
        body = codec.dumps(streaming.as_stream(request))
        async with contextlib.aclosing(self.chunks(target, body)) as chunks:
            return streaming.join_completions([chunk async for chunk in chunks])

    def respond(self, value: Json) -> web.Response:
        headers = self.outlet.response.headers.copy()
        headers.popall("Content-Type", None)
        headers.update(self._notes())
        return json_response(value, headers=headers)

    async def _whole(self, reply: upstream.Reply) -> Chunk:
        return replies.as_chunk(self._parse(sse.Event("", await reply.read())))

    async def _as_stream(self, chunk: Chunk) -> web.StreamResponse:
        await self.outlet.write(sse.frame(chunk | {"object": "chat.completion.chunk"}) + sse.DONE)
        return self.outlet.response

    def _parse(self, event: sse.Event) -> Chunk:
        chunk = codec.loads_object(event.data)
        if chunk is None:
            raise bad_gateway(f"{self.server.name} answered with something other than JSON")
        if event.name == "error" or chunk.get("error"):
            raise self._reported(200, event.data)
        self.record.tally.count(chunk)
        return chunk

    def _reported(self, status: int, body: bytes) -> ApiError:
        error = upstream.reported_error(status, body)
        llama, words = self.server.llama, error.message[:200]
        if error.status == 500 and "too large to process" in words:  # which no retry would mend
            return ApiError(400, "bad_request", error.message)
        is_full = _CONTEXT_FULL.search(words)
        if not (is_full or error.code == "exceed_context_size_error" or _OVERFLOW.search(words)):
            return error
        if is_full and llama and self.server.links.asked != self._only_request:
            mend = "raise its -c, or set 'serialize: true'"
            message = f"the requests running on {self.server.name} filled its context; {mend}"
            return ApiError(503, CROWDED, message)
        limit = error.details.get("n_ctx") or (llama and llama.context) or 0
        return context_overflow(error.details.get("n_prompt_tokens") or limit + 1, limit)

    def _send(
        self, method: str, target: str, content_type: str, body: bytes
    ) -> Awaitable[upstream.Reply]:
        self.record.sent_body, links = body, self.server.links
        self._only_request = 0 if self.server.llama and links.awaits_a_reply else links.asked + 1
        headers = self.server.headers(self.outlet.request)
        headers["Accept-Encoding"] = "identity"
        if content_type:
            headers["Content-Type"] = content_type
        target = self.server.target(self.outlet.request, target)
        return upstream.send(self.server, method, target, headers, body)

    def _notes(self) -> dict[str, str]:
        # Field names come from the client, so they are escaped.
        return {
            _NOTE_HEADER.format(name.title()): ", ".join(
                quote(item, safe="[]=", errors="replace") for item in items
            )[:_LONGEST_HEADER]
            for name, items in self.record.notes.items()
            if items
        }
