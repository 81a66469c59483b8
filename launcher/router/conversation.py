"""Puts one conversation to a server: repairs it, sends it, and decides whether to ask again.

Calls are held until an attempt ends, so a later attempt can replace them in the same stream.
"""

import contextlib
import logging
from collections.abc import Set
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from launcher.chat import codec, replies, streaming, tools, turns
from launcher.chat.memory import Shelf
from launcher.chat.types import Chunk, Request
from launcher.chat.usage import Usage
from launcher.dialects.base import Translation
from launcher.errors import ApiError, bad_gateway
from launcher.fixups import registry
from launcher.fixups.replies import held_calls, review
from launcher.router import attempt, repairs
from launcher.router.attempt import Attempt
from launcher.router.delivery import Delivery
from launcher.router.exchange import CROWDED, Exchange
from launcher.router.payloads import Payload
from launcher.router.repairs import Repaired

RETRY = "retry"
log = logging.getLogger(__name__)


@dataclass
class Conversation:
    exchange: Exchange
    thoughts: Shelf
    translation: Translation
    payload: Payload

    def __post_init__(self) -> None:
        self._llama = self.exchange.server.llama
        self._config = self.exchange.server.config
        self._delivery = Delivery(self.exchange, self.translation.encoder, self.translation.streams)
        self._noted: list[str] = []

    async def answer(self) -> web.StreamResponse:
        ending = await self._ask_until_right(self.translation.request)
        self.exchange.record.notes["fixups"] += dict.fromkeys(self._noted)
        for chunk in ending:
            await self._delivery.add(chunk)
        return await self._delivery.end()

    async def count_tokens(self) -> web.Response:
        try:
            count = await self._prompt_tokens(self._repair(self.translation.request).repair.request)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise bad_gateway(f"the server could not count the tokens: {error}") from error
        return self.exchange.respond({"input_tokens": count})

    async def show_prompt(self) -> web.Response:
        try:
            prompt = await self._render(self._repair(self.translation.request).repair.request)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise bad_gateway(f"the server could not render it: {error}") from error
        return self.exchange.respond({"prompt": prompt})

    async def _ask_until_right(self, request: Request) -> list[Chunk]:
        """Returns the ending to deliver."""
        latest = await self._ask(request)
        for _ in range(self._retries(request)):
            corrections = [] if latest.was_cut_off else review.corrections(request, latest.message)
            if not corrections:
                break
            self._noted.append(RETRY)
            last, *counts = latest.ending
            await self._delivery.add(_only_text(last))
            request = request | {"messages": request["messages"] + corrections}
            try:
                latest = await self._ask(request)
            except ApiError as error:  # the client is owed the reply that there was
                log.warning("%s: the retry failed: %s", self.exchange.record.model, error.code)
                return [
                    replies.map_deltas(last, lambda it: turns.without(it, *replies.TEXTS)),
                    *counts,
                ]
        return latest.ending

    def _retries(self, request: Request) -> int:
        if not (self._config.retries and replies.is_single(request)):
            return 0
        holds_calls = held_calls.NAME in repairs.names_for(self._config, self._llama)
        return self._config.retries if holds_calls else 0

    async def _ask(self, request: Request) -> Attempt:
        repaired = self._repair(request)
        try:
            latest = await self._attempt(repaired)
        except ApiError as refusal:
            repaired, latest = await self._after_refusal(request, repaired, refusal)
        latest = await self._get_past_the_parser(repaired, latest)
        self._noted += latest.report.applied
        return latest

    async def _get_past_the_parser(self, repaired: Repaired, latest: Attempt) -> Attempt:
        chat = repaired.repair.request
        streamed = chat.get("stream") or self._streams_instead(chat)
        if latest.parser_error and not streamed:
            # The error holds only what did not parse. A stream shows the rest.
            latest = await self._attempt(repaired, latest, stream=True)
        lost_some = latest.report.lost_a_call or not latest.unparsed
        if latest.parser_error and lost_some and tools.offered(chat):
            # The model still sees its tools, and its calls come as text.
            latest = await self._attempt(repaired, latest, stream=True, tool_choice="none")
        elif streamed and self._swallowed_its_answer(repaired, latest):
            latest = await self._attempt(repaired, latest, stream=False)
        if latest.parser_error:
            if latest.is_silent or not latest.unparsed:
                raise latest.parser_error
            if self._llama:
                await self._count_afterwards(chat, latest)
        return latest

    async def _attempt(
        self, repaired: Repaired, earlier: Attempt | None = None, **changes: object
    ) -> Attempt:
        chat = repaired.repair.request
        if changes:
            self._noted.append(held_calls.SALVAGE)
            counted = (
                {} if self.translation.streams else {"stream_options": {"include_usage": True}}
            )
            chat = chat | changes | counted
        elif self._streams_instead(chat):
            chat = streaming.as_stream(chat)
        is_untouched = repaired.repair.request is self.payload.fields
        body = self.payload.with_fields(chat).data if is_untouched else codec.dumps(chat)
        with self._delivery.all_or_nothing():
            return await attempt.run(self.exchange, self._delivery, repaired, body, earlier)

    def _streams_instead(self, chat: Request) -> bool:
        return self._llama is not None and streaming.may_stream_instead(chat)

    async def _after_refusal(
        self, request: Request, repaired: Repaired, refusal: ApiError
    ) -> tuple[Repaired, Attempt]:
        chat, llama = repaired.repair.request, self._llama
        if llama and refusal.code == CROWDED and not self.exchange.outlet.has_replied:
            async with llama.second_tries:
                return repaired, await self._attempt(repaired)
        if llama is None or refusal.code not in ("invalid_request_error", "server_error"):
            raise refusal
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            await self._render(chat)
        if refusal.status != 400 or turns.role(chat["messages"][-1]) != "tool":
            raise refusal
        second = self._repair(request, on_trial=registry.AFTER_REFUSAL)
        try:
            latest = await self._attempt(second)
        except ApiError:
            raise refusal from None
        log.info("%s: also needs %s", self.exchange.record.model, ", ".join(registry.AFTER_REFUSAL))
        llama.learned.update(registry.AFTER_REFUSAL)
        return second, latest

    def _repair(self, request: Request, on_trial: Set[str] = frozenset()) -> Repaired:
        names = repairs.names_for(self._config, self._llama, on_trial)
        is_ordinary = self.payload.is_ordinary and request is self.translation.request
        repaired = repairs.apply(request, names, self._llama, self.thoughts, is_ordinary)
        notes = {"fixups": repaired.repair.applied, "failed": list(repaired.repair.failed)}
        self.exchange.record.notes |= notes
        return repaired

    def _swallowed_its_answer(self, repaired: Repaired, latest: Attempt) -> bool:
        """Streaming, llama-server gives nothing of a harmony call when no tool was offered."""
        chat = repaired.repair.request
        if not self._llama or held_calls.SALVAGE not in repaired.names or tools.offered(chat):
            return False
        if "<|channel|>" not in self._llama.target.template or not replies.is_single(chat):
            return False
        usage = Usage.of(latest.reply.reply()) or Usage()
        return usage.generated > 1 and latest.is_silent and not latest.was_cut_off

    async def _count_afterwards(self, chat: Request, latest: Attempt) -> None:
        """An error carries no usage, and agents compact by it."""
        assert self._llama
        said = "".join(piece for pieces in latest.delivered.values() for piece in pieces)
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            prompt = await self._prompt_tokens(chat)
            generated = await self._llama.client.count_tokens(said + latest.unparsed)
            usage = {
                "prompt_tokens": prompt,
                "completion_tokens": generated,
                "total_tokens": prompt + generated,
            }
            latest.ending[-1] = latest.ending[-1] | {"usage": usage}
            self.exchange.record.tally.count(latest.ending[-1])

    async def _prompt_tokens(self, chat: Request) -> int:
        assert self._llama
        return await self._llama.client.count_tokens(await self._render(chat))

    async def _render(self, chat: Request) -> str:
        """Clients retry a 500 for minutes, so a refusal that would only come again is a 400."""
        assert self._llama
        rendering = await self._llama.client.render(chat)
        if rendering.refusal:
            hint = "'llama-launcher explain' shows more"
            message = f"the model cannot take this request: {rendering.refusal} ({hint})"
            raise ApiError(400, "template_error", message)
        return rendering.prompt


def _only_text(last: Chunk) -> Chunk:
    """The last chunk of a reply, made into one that more will follow."""
    delta = replies.first_choice(last).get("delta", {})
    texts = {key: delta[key] for key in replies.TEXTS if key in delta}
    choice = {"index": 0, "delta": texts, "finish_reason": None}
    return turns.without(last, "usage") | {"choices": [choice]}
