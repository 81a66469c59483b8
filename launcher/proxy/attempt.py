"""Asks a server for a reply once, and passes that reply on as far as the gate allows."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import replace

from launcher.chat import content, events, streaming, tools, turns
from launcher.chat.decoder import Decoder
from launcher.chat.echo import Echo
from launcher.chat.events import (
    ChoiceEvent,
    Finish,
    ParserFailed,
    Reasoning,
    ReplyEvent,
    ReplyFields,
    Text,
    Usage,
)
from launcher.chat.types import Json, Message
from launcher.dialects.openai.reply import ChatEncoder, as_message
from launcher.errors import ApiError
from launcher.fixups import registry
from launcher.fixups.replies import plain_values, salvage, thoughts
from launcher.fixups.replies import registry as reply_registry
from launcher.fixups.replies.base import ReplyChain, Report
from launcher.fixups.replies.gate import WHOLE_CALLS, CallPolicy, Gate
from launcher.fixups.replies.markup import Markup
from launcher.fixups.replies.offered import OfferedTools
from launcher.llama import errors
from launcher.proxy import planning, raw, rendering, upstream
from launcher.proxy.client_stream import ClientStream
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.retry import Outcome
from launcher.proxy.servers import Server

_TEXTS = (Text, Reasoning)


class Attempt:
    """Runs one generation through the decoder, the reply fixups and the gate."""

    def __init__(
        self,
        server: Server,
        outgoing: Outgoing,
        client: ClientStream,
        repeats: "Attempt | None" = None,
        needs_all_room: bool = False,
    ) -> None:
        assert outgoing.translation
        self.outgoing = outgoing
        self.report = Report()
        self._server = server
        self._client = client
        self._asked = outgoing.translation.request
        self._needs_all_room = needs_all_room
        self._echo = _EchoFilter(repeats._sent if repeats else [])
        self._decoder = Decoder(not isinstance(outgoing.translation.encoder, ChatEncoder))
        self._gate, self._fixups = _passage(outgoing, self.report, server.config.retries)
        self._may_ask_again = WHOLE_CALLS in outgoing.fixups and streaming.is_single(
            outgoing.request
        )
        self._may_salvage = self._may_ask_again and salvage.NAME in outgoing.fixups
        self._decoded: list[ReplyEvent] = []
        self._passed: list[ReplyEvent] = []
        self._sent: list[ReplyEvent] = [*repeats._sent] if repeats else []
        self._sent_before = len(self._sent)
        self._usage: Usage | None = None
        self._read_tokens = 0  # This many had been generated at the last chunk that said something.
        self._has_usage = False
        self._error: ApiError | None = None
        self._unparsed: str | None = None

    @property
    def has_said_more(self) -> bool:
        """Tells whether the client has got text that the attempts before this one did not give."""
        return len(self._sent) > self._sent_before

    async def run(self) -> AsyncGenerator[list[ReplyEvent], None]:
        """Yields what may go out at once. An error is kept for the outcome."""
        if self._decoded or self._error:
            return
        chunks = upstream.chunks(self._server, self.outgoing, self._client, self._needs_all_room)
        chunks = raw.as_chat(chunks, self.outgoing.raw) if self.outgoing.raw else chunks
        try:
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    passed = self._pass(self._decode(chunk))
                    if self._needs_all_room and self._echo.has_changed_the_answer:
                        # A client can ask again, but it cannot tell where an answer starts over.
                        raise errors.crowded(self._server.name)
                    if passed:
                        yield passed
                    if self.report.is_over:
                        return
        except ApiError as error:
            self._unparsed = errors.unparsed_text(error) if self._may_salvage else None
            if self._unparsed is None:
                self._error = await rendering.diagnose(self._server, self.outgoing, error)
                return
            self._error = error
            self._pass(self._decoder.parser_failed(self._unparsed))
        if unfinished := self._decoder.end():
            self._pass(unfinished)

    def outcome(self) -> Outcome:
        llama, request = self._server.llama, self.outgoing.request
        reply = [*self._passed, *(event for chunk in self._gate.held for event in chunk)]
        generated = self._usage.generated if self._usage else 0
        # A plain prompt cannot keep a thought out of the answer's grammar.
        is_free = not (planning.schema_of(request) or request.get("grammar") or self.outgoing.raw)
        is_open = is_free and not self.report.is_over
        return Outcome(
            self._asked,
            request,
            as_message(reply),
            next((it.reason for it in reversed(reply) if isinstance(it, Finish)), ""),
            generated,
            self._error,
            self._unparsed,
            self.report.lost_a_call,
            may_start_over=self._may_ask_again or not self._client.has_replied,
            is_llama=llama is not None,
            is_streamed_instead=self.outgoing.is_streamed_instead,
            is_raw=self.outgoing.raw is not None,
            may_ask_raw=bool(llama and self.outgoing.repair and self._may_salvage and is_open),
            unread_tokens=generated - self._read_tokens if self._may_hide_text() else 0,
            has_sent_a_call=self._gate.has_sent_a_call,
            format=self.outgoing.format,
            retries=self._server.config.retries if self._may_ask_again else 0,
        )

    def said(self) -> Message:
        """Returns the thought and the answer that the server gave, before any repair."""
        thought, answer = (events.joined(self._decoded, it) for it in (Reasoning, Text))
        return {"role": "assistant", turns.REASONING: thought, "content": answer}

    def original(self) -> Message:
        """Returns the reply that the server gave, with any text that it could not parse."""
        unparsed = "".join(it.text for it in self._decoded if isinstance(it, ParserFailed))
        gate = Gate(Report(), streams=False)
        gate.feed([*self._decoded, Finish("stop")])
        return as_message(gate.held[0]) | ({"unparsed": unparsed} if unparsed else {})

    def take_held_text(self) -> list[ReplyEvent]:
        """Takes the text out of the gate, and leaves the calls and the finish there."""
        held = self._gate.held
        texts: list[ReplyEvent] = [it for each in held for it in each if type(it) in _TEXTS]
        held[:] = ([it for it in each if type(it) not in _TEXTS] for each in held)
        self._passed += texts
        return self._echo.filter(texts)

    async def take_ending(self) -> list[list[ReplyEvent]]:
        is_cut = self._unparsed is not None or self.report.is_over or self.outgoing.raw
        if is_cut and self._server.llama and not self._has_usage and self._gate.held:
            with contextlib.suppress(ApiError):
                self._gate.held[-1] += await self._count_tokens()
        return [self._echo.filter([*map(self._explained, chunk)]) for chunk in self._gate.held]

    def _decode(self, chunk: Json) -> list[ReplyEvent]:
        decoded = self._decoder.feed(chunk)
        self._has_usage |= "usage" in chunk
        if not isinstance(usage := decoded[-1], Usage):
            return decoded
        self._usage = usage
        if chunk.get("choices") and not streaming.finishes(chunk):
            self._read_tokens = usage.generated
            if self._server.llama and not self._asked.get("timings_per_token"):
                decoded[0] = ReplyFields(turns.without(chunk, "choices", "timings"))
        return decoded

    def _pass(self, decoded: list[ReplyEvent]) -> list[ReplyEvent]:
        self._decoded += (event for event in decoded if isinstance(event, ChoiceEvent))
        passed = self._gate.feed(self._fixups.feed(decoded))
        self._passed += (event for event in passed if isinstance(event, ChoiceEvent))
        passed = self._echo.filter(passed)
        self._sent += (event for event in passed if isinstance(event, _TEXTS))
        return passed

    def _may_hide_text(self) -> bool:
        """A parser may drop what follows a stray end of a thought. Only running counts show it."""
        llama, has_answered = self._server.llama, any(type(it) is Text for it in self._decoded)
        is_unusual = llama and thoughts.is_unusual(llama.verdict.markup.thought)
        return bool(is_unusual and has_answered and self._read_tokens)

    def _explained(self, event: ReplyEvent) -> ReplyEvent:
        llama, usage = self._server.llama, self._usage
        if not (isinstance(event, Finish) and event.reason == "length" and llama and usage):
            return event
        is_full = 0 < llama.context <= usage.prompt + usage.generated + 1
        was_allowed_more = usage.generated != streaming.token_limit(self.outgoing.request)
        return replace(event, filled_the_context=is_full and was_allowed_more)

    async def _count_tokens(self) -> list[ReplyEvent]:
        """Gives the usage of a reply that the server did not finish, since agents compact by it."""
        if self._usage:
            prompt, cached, generated = (
                self._usage.prompt,
                self._usage.cached,
                self._usage.generated,
            )
        else:
            said = "".join(it.text for it in self._decoded if hasattr(it, "text"))
            prompt, cached = await rendering.count_tokens(self._server, self.outgoing.request), 0
            generated = await rendering.count_text(self._server, said)
        counts = {"prompt_tokens": prompt, "completion_tokens": generated}
        details = {"prompt_tokens_details": {"cached_tokens": cached}}
        chunk = {"usage": counts | {"total_tokens": prompt + generated} | details}
        self._client.record.usage.count(chunk)
        return self._decoder.feed(chunk)


def _passage(outgoing: Outgoing, report: Report, retries: int) -> tuple[Gate, ReplyChain]:
    request, names, streams = outgoing.request, outgoing.fixups, outgoing.prepared.streams
    if request.get("reasoning_format") == "none":
        names -= reply_registry.SPLIT_REASONING
    markup = outgoing.llama.verdict.markup if outgoing.llama else Markup()
    # The model calls the tools that it saw, even if it saw them as text.
    steps = outgoing.repair.steps if outgoing.repair else ()
    with_tools = (step.before for step in steps if step.fixup.name == registry.TOOLS_AS_TEXT)
    functions = tools.functions(next(with_tools, request))
    offered = OfferedTools(functions, bool(functions and outgoing.raw), markup.call)
    policy = CallPolicy(
        WHOLE_CALLS in names,
        outgoing.repair.undoers() if outgoing.repair else [],
        plain_values.ValueCorrector(offered, report) if plain_values.NAME in names else None,
        streams_long_calls=streams and not retries,
    )
    last = (request.get("messages") or [{}])[-1] if outgoing.repair else {}
    expected = reply_registry.Expectation(
        bool(outgoing.format or planning.schema_of(outgoing.raw.body if outgoing.raw else request)),
        markup.thought,
        outgoing.raw.prompt if outgoing.raw else None,
        last if turns.role(last) == "assistant" and not outgoing.raw else None,
        outgoing.stops,
        holds_answer=outgoing.format is not None,
    )
    gate = Gate(report, policy, streams)
    return gate, reply_registry.chain(names, offered, expected, gate, report)


class _EchoFilter:
    """Keeps from the client the text that a repeated generation only says again."""

    def __init__(self, already_sent: list[ReplyEvent]) -> None:
        texts = ((kind, events.joined(already_sent, kind)) for kind in _TEXTS)
        self._echoes: dict[type, Echo] = {kind: Echo(text) for kind, text in texts if text}
        self.has_changed_the_answer = False

    def filter(self, chunk: list[ReplyEvent]) -> list[ReplyEvent]:
        if not self._echoes:
            return chunk
        unsent = (self._unsent_part(it) if isinstance(it, _TEXTS) else it for it in chunk)
        return [it for it in unsent if not isinstance(it, _TEXTS) or it.text]

    def _unsent_part(self, event: Text | Reasoning) -> Text | Reasoning:
        if (echo := self._echoes.get(type(event))) is None:
            return event
        text = echo.feed(event.text)
        if echo.has_diverged:  # All of this generation is then sent.
            del self._echoes[type(event)]
            self.has_changed_the_answer |= isinstance(event, Text)
            text = content.PARAGRAPH + text
        return replace(event, text=text)
