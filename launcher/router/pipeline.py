"""The way of an inference request: parse, resolve, filter, translate, lease, exchange, record.

Everything that can refuse a request comes before the lease, so a bad request evicts nothing.
"""

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass, replace
from typing import NamedTuple

from aiohttp import web

from launcher.chat import codec
from launcher.chat.memory import Shelf
from launcher.dialects import sampling
from launcher.dialects.base import Translation, UntranslatableError
from launcher.errors import ApiError, StoppedError, is_the_servers_fault
from launcher.router import auth, filters, loading_state, payloads, servers, tracking
from launcher.router.conversation import Conversation
from launcher.router.delivery import Delivery
from launcher.router.endpoints import CHAT_COMPLETIONS, ENDPOINTS, Endpoint, Wanted
from launcher.router.exchange import Exchange
from launcher.router.naming import Route
from launcher.router.outlet import Outlet
from launcher.router.parts import Parts
from launcher.router.payloads import Payload
from launcher.router.responses import json_response
from launcher.router.servers import LocalServer, PeerServer, Server
from launcher.router.targets import Local, Remote, Target
from launcher.scheduler.states import LOADING, SERVING
from launcher.supervisor.launch import Launch
from launcher.supervisor.warmup import Llama

log = logging.getLogger(__name__)


async def handle(parts: Parts, request: web.Request) -> web.StreamResponse:
    endpoint = ENDPOINTS[request.path]
    payload = payloads.of(request, must_be_json=endpoint.translate is not None)
    route = auth.caller(request).route(parts.names, payload.model)
    outlet = tracking.new_outlet(
        parts, request, route.targets[0].id, request.path, payload.original, is_inference=True
    )
    outlet.record.dialect = endpoint.dialect.name
    call = _Call(parts, endpoint, outlet, payload, route.targets[0])
    return await tracking.run(parts, outlet, lambda: call.follow(route), call.last_words)


class Way(NamedTuple):
    """All but the body that went into a request's changes, which can so be worked out again."""

    target: Target
    llama: Llama | None
    shelves: tuple[Shelf, Shelf] | None  # None if it was not translated


def rewritten(payload: Payload, target: Target, endpoint: Endpoint) -> Payload:
    if target.sent_as:
        payload = payload.naming(target.sent_as)
    if (fields := payload.fields) is None:
        return payload
    if endpoint.translate and loading_state.may_be_in(payload.original):
        fields = loading_state.removed_from(fields)
    if not endpoint.always_translated:
        fields = filters.apply(fields, target)
    return payload.with_fields(fields)


@dataclass
class _Call:
    parts: Parts
    endpoint: Endpoint
    outlet: Outlet
    payload: Payload  # this and all below are for the target that is being tried
    target: Target
    has_fallback: bool = False
    translation: Translation | None = None  # None while it goes through untouched

    async def follow(self, route: Route) -> web.StreamResponse:
        original, left = self.payload, list(route.targets)
        while True:
            target = left.pop(0)
            try:
                return await self._try(route, target, original, has_fallback=bool(left))
            except ApiError as error:
                if not (left := self._fallbacks(left, error)):
                    raise
                cause = error.message.partition("\n")[0][:200]
                log.warning("%s: trying the next target: %s", route.selector, cause)
                self.outlet.start_over()
                self.outlet.record.notes.setdefault("failover", []).append(target.id)

    def last_words(self, error: ApiError) -> bytes:
        encoder = self.translation and self.translation.encoder
        return encoder.fail(error) if encoder else self.endpoint.dialect.stream_error(error)

    @property
    def _shelves(self) -> tuple[Shelf, Shelf]:
        return self.parts.shelves(auth.presented_key(self.outlet.request))

    def _sign_of_life(self) -> bytes:
        encoder = self.translation and self.translation.encoder
        return encoder.keep_alive() if encoder else self.endpoint.dialect.keep_alive

    def _fallbacks(self, left: list[Target], error: ApiError) -> list[Target]:
        outlet, supervisor = self.outlet, self.parts.supervisor
        has_begun = outlet.is_open and self.endpoint.dialect.keep_alive_opens_the_reply
        if outlet.has_replied or has_begun or not is_the_servers_fault(error.status):
            return []
        if isinstance(error, StoppedError):
            return [it for it in left if isinstance(it, Remote)]
        if supervisor.states().get(self.target.id) in (*LOADING, *SERVING):
            # It is only full, or the request is at fault. Neither is worth a swap.
            return [
                it for it in left if isinstance(it, Remote) or not supervisor.would_evict(it.id)
            ]
        return left

    async def _try(
        self, route: Route, target: Target, original: Payload, has_fallback: bool
    ) -> web.StreamResponse:
        self.target, self.has_fallback, self.translation = target, has_fallback, None
        self.payload = rewritten(original, target, self.endpoint)
        self.outlet.record.model = target.id
        if route.selector is None:
            return await self._dispatch()
        self.outlet.record.notes["selector"] = [route.selector]
        with self.parts.names.chooser.holding(route.selector, target):
            return await self._dispatch()

    async def _dispatch(self) -> web.StreamResponse:
        target, supervisor = self.target, self.parts.supervisor
        self._translate_early()
        translation = self.translation
        if translation and not translation.request:
            if isinstance(target, Local) and (
                translation.keep_alive != 0 or supervisor.is_ready(target.id)
            ):
                await supervisor.load(target.id, translation.keep_alive)
            return json_response(translation.encoder.whole({}))

        if not self._streams():
            return await self._reach(target)
        self.outlet.expect_stream(self.endpoint.dialect.stream_type)
        with self.outlet.kept_alive(self.parts.settings.keep_alive_after, self._sign_of_life):
            return await self._reach(target)

    def _reach(self, target: Target) -> Awaitable[web.StreamResponse]:
        if isinstance(target, Remote):
            return self._serve(PeerServer(target))
        current = self.parts.supervisor.current_entry
        return servers.with_lease(
            lambda: self._lease(target),
            lambda launch: self._serve(LocalServer(launch, current(launch).config)),
            self.outlet.record,
        )

    def _streams(self) -> bool:
        if self.translation:
            return self.translation.streams
        return (self.payload.fields or {}).get("stream") is True

    def _translate_early(self) -> None:
        """What a server is shows only once it runs, yet a malformed request must not start it."""
        target, supervisor = self.target, self.parts.supervisor
        if isinstance(target, Remote) or supervisor.is_known_foreign(target.entry):
            self._translate(for_llama=False)
            return
        try:
            self._translate(for_llama=True)
        except UntranslatableError:
            if supervisor.is_surely_llama(target.entry):
                raise
            self._translate(for_llama=False)

    def _translate(self, for_llama: bool) -> None:
        endpoint, fields = self.endpoint, self.payload.fields
        is_asked_for = self.target.config.wants_chat and endpoint.wanted is Wanted.ANSWER
        if not (for_llama or is_asked_for or endpoint.always_translated):
            self.translation = None
        elif fields is not None and endpoint.translate is None:
            sampling.check(fields if for_llama else {})
        elif endpoint.translate and fields is not None and self.translation is None:
            self.translation = translation = endpoint.translate(fields, self._shelves[0])
            if endpoint.always_translated and translation.request:
                # Filters name OpenAI's fields, which Ollama's requests have only now.
                request = filters.apply(translation.request, self.target)
                self.translation = translation = replace(translation, request=request)
            if translation.keep_alive is not None:
                self._check_keep_alive(translation)

    def _check_keep_alive(self, translation: Translation) -> None:
        """It can unload a model, so only an admin's counts."""
        request = self.outlet.request
        if translation.keep_alive == 0 and not translation.request:
            auth.caller(request).require_admin()
        elif auth.caller(request).why_not_admin():
            dropped = (*translation.dropped, "keep_alive")
            self.translation = replace(translation, keep_alive=None, dropped=dropped)

    def _lease(self, target: Local) -> contextlib.AbstractAsyncContextManager[Launch]:
        supervisor, wish = self.parts.supervisor, target.config.send_loading_state
        keep_alive = self.translation.keep_alive if self.translation else None
        lease = supervisor.lease(target.id, self.endpoint.wanted is Wanted.ANSWER, keep_alive)
        tells = self.parts.settings.send_loading_state if wish is None else wish
        is_chat_stream = self.outlet.request.path == CHAT_COMPLETIONS and self._streams()
        if tells and is_chat_stream and not supervisor.is_ready(target.id):
            return self._telling_of_the_load(lease)
        return lease

    @contextlib.asynccontextmanager
    async def _telling_of_the_load(
        self, lease: contextlib.AbstractAsyncContextManager[Launch]
    ) -> AsyncIterator[Launch]:
        model, supervisor = self.target.id, self.parts.supervisor
        async with contextlib.AsyncExitStack() as stack:
            async with loading_state.told(
                self.outlet, model, lambda: supervisor.place_in_line(model)
            ):
                launch = await stack.enter_async_context(lease)
            yield launch

    async def _serve(self, server: Server) -> web.StreamResponse:
        exchange = Exchange(self.outlet, server)
        self._translate(for_llama=server.llama is not None)
        translation = self.translation
        self.outlet.record.way = Way(
            self.target, server.llama, self._shelves if translation else None
        )
        if translation is None:
            return await exchange.untouched(self.endpoint, self.payload, self.has_fallback)
        self.outlet.record.notes["dropped"] = list(translation.dropped)
        if translation.route:
            return await _forward(exchange, translation, translation.route)
        conversation = Conversation(exchange, self._shelves[1], translation, self.payload)
        match self.endpoint.wanted:
            case Wanted.TOKEN_COUNT:
                return await conversation.count_tokens()
            case Wanted.PROMPT:
                return await conversation.show_prompt()
        return await conversation.answer()


async def _forward(exchange: Exchange, translation: Translation, route: str) -> web.StreamResponse:
    """For a translated request that is no conversation, and so needs no repair."""
    if exchange.streams_instead(route, translation.request):
        reply = await exchange.complete(route, translation.request)
        return exchange.respond(translation.encoder.whole(reply))
    delivery = Delivery(exchange, translation.encoder, translation.streams)
    async with contextlib.aclosing(
        exchange.chunks(route, codec.dumps(translation.request))
    ) as chunks:
        async for chunk in chunks:
            await delivery.add(chunk)
    return await delivery.end()
