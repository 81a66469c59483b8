"""Runs one generation: from the server through the decoder and the reply fixups to the gate."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import replace

from launcher.chat import content, events, streaming, tools
from launcher.chat.decoder import Decoder
from launcher.chat.events import ChoiceEvent, Finish, Reasoning, ReplyEvent, Text, Usage
from launcher.dialects.openai.reply import ChatEncoder, as_message
from launcher.errors import ApiError
from launcher.fixups import registry
from launcher.fixups.replies import registry as reply_registry
from launcher.fixups.replies import salvage
from launcher.fixups.replies.base import ReplyChain, Report
from launcher.fixups.replies.call_syntax import OfferedTools
from launcher.fixups.replies.gate import WHOLE_CALLS, Gate
from launcher.llama import errors
from launcher.proxy import rendering, upstream
from launcher.proxy.client_stream import ClientStream
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.retry import Outcome
from launcher.proxy.servers import Server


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
        self._echo = _EchoFilter(repeats._passed if repeats else [])
        self._decoder = Decoder(not isinstance(outgoing.translation.encoder, ChatEncoder))
        undoers = outgoing.repair.undoers() if outgoing.repair else []
        repairs_calls = WHOLE_CALLS in outgoing.fixups
        self._gate = Gate(self.report, repairs_calls, undoers, outgoing.prepared.streams)
        self._fixups = _reply_chain(outgoing, self._gate, self.report)
        self._may_ask_again = repairs_calls and streaming.is_single(outgoing.request)
        self._may_salvage = self._may_ask_again and salvage.NAME in outgoing.fixups
        self._passed: list[ReplyEvent] = []
        self._error: ApiError | None = None
        self._unparsed: str | None = None

    async def run(self) -> AsyncGenerator[list[ReplyEvent], None]:
        """Yields what may go out at once. An error is kept for the outcome."""
        chunks = upstream.chunks(self._server, self.outgoing, self._client, self._needs_all_room)
        try:
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    passed = self._pass(self._decoder.feed(chunk))
                    if self._needs_all_room and self._echo.has_changed_the_answer:
                        # A client can ask again, but it cannot tell where an answer starts over.
                        raise errors.crowded(self._server.name)
                    if passed:
                        yield passed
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
        llama = self._server.llama
        reply = [*self._passed, *(event for chunk in self._gate.held for event in chunk)]
        return Outcome(
            self._asked,
            self.outgoing.request,
            as_message(reply),
            next((it.reason for it in reversed(reply) if isinstance(it, Finish)), ""),
            next((it.generated for it in reversed(reply) if isinstance(it, Usage)), 0),
            self._error,
            self._unparsed,
            self.report.lost_a_call,
            may_start_over=self._may_ask_again or not self._client.has_replied,
            is_llama=llama is not None,
            is_streamed_instead=self.outgoing.is_streamed_instead,
            may_swallow_calls=bool(
                self._may_salvage and llama and "<|channel|>" in llama.traits.template
            ),
            retries=self._server.config.retries if self._may_ask_again else 0,
        )

    def take_held_text(self) -> list[ReplyEvent]:
        """Takes the text out of the gate, and leaves the calls and the finish there."""
        held = self._gate.held
        texts: list[ReplyEvent] = [it for each in held for it in each if type(it) in _TEXTS]
        held[:] = ([it for it in each if type(it) not in _TEXTS] for each in held)
        self._passed += texts
        return self._echo.filter(texts)

    async def take_ending(self) -> list[list[ReplyEvent]]:
        if self._unparsed and self._server.llama:
            with contextlib.suppress(ApiError):
                self._gate.held[-1] += await self._count_tokens(self._unparsed)
        return [self._echo.filter(chunk) for chunk in self._gate.held]

    def _pass(self, decoded: list[ReplyEvent]) -> list[ReplyEvent]:
        passed = self._gate.feed(self._fixups.feed(decoded))
        self._passed += (event for event in passed if isinstance(event, ChoiceEvent))
        return self._echo.filter(passed)

    async def _count_tokens(self, unparsed: str) -> list[ReplyEvent]:
        """Counts a salvaged reply, since an error carries no usage and agents compact by it."""
        before = [*self._passed, *(event for chunk in self._gate.held[:-1] for event in chunk)]
        said = "".join(events.joined(before, kind) for kind in _TEXTS) + unparsed
        prompt = await rendering.count_tokens(self._server, self.outgoing.request)
        generated = await rendering.count_text(self._server, said)
        counts = {"prompt_tokens": prompt, "completion_tokens": generated}
        chunk = {"usage": counts | {"total_tokens": prompt + generated}}
        self._client.record.usage.count(chunk)
        return self._decoder.feed(chunk)


_TEXTS = (Text, Reasoning)


def _reply_chain(outgoing: Outgoing, gate: Gate, report: Report) -> ReplyChain:
    request, names = outgoing.request, outgoing.fixups
    if request.get("reasoning_format") == "none":
        names -= reply_registry.SPLIT_REASONING
    # The model calls the tools that it saw, even if it saw them as text.
    steps = outgoing.repair.steps if outgoing.repair else ()
    with_tools = (step.before for step in steps if step.fixup.name == registry.TOOLS_AS_TEXT)
    offered = OfferedTools(tools.functions(next(with_tools, request)))
    shape = request.get("response_format")
    wants_json = isinstance(shape, dict) and shape.get("type") != "text"
    return reply_registry.chain(names, offered, wants_json, gate, report)


class _EchoFilter:
    """Keeps from the client the text that a repeated generation only says again."""

    def __init__(self, already_sent: list[ReplyEvent]) -> None:
        texts = ((kind, events.joined(already_sent, kind)) for kind in _TEXTS)
        self._expected: dict[type, str] = {kind: text for kind, text in texts if text}
        self._repeated: dict[type, int] = dict.fromkeys(_TEXTS, 0)
        self.has_changed_the_answer = False

    def filter(self, chunk: list[ReplyEvent]) -> list[ReplyEvent]:
        if not self._expected:
            return chunk
        unsent = (self._unsent_part(it) if isinstance(it, _TEXTS) else it for it in chunk)
        return [it for it in unsent if not isinstance(it, _TEXTS) or it.text]

    def _unsent_part(self, event: Text | Reasoning) -> Text | Reasoning:
        kind, text = type(event), event.text
        expected, at = self._expected.get(kind), self._repeated[kind]
        if expected is None:
            return event
        if not expected.startswith(text[: len(expected) - at], at):
            del self._expected[kind]  # This generation has diverged, so all of it is sent.
            self.has_changed_the_answer |= kind is Text
            return replace(event, text=content.PARAGRAPH + expected[:at] + text)
        self._repeated[kind] = min(at + len(text), len(expected))
        return replace(event, text=text[len(expected) - at :])
