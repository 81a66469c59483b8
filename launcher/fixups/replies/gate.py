"""This is the one place where a reply's calls wait, and with them its ending.

With the `whole-calls` fixup, or a request fixup whose change must be undone, calls wait for the
finish reason and go out whole, unless they grow long. Otherwise the oldest unfinished call
streams. Whatever follows a streaming call waits its turn, so that a server which interleaves two
calls still gives two separate ones.

The ending is held until the caller takes it, so that another attempt can replace it in the same
stream. A choice that finishes while another still runs is no ending, and goes out at once. For a
client that does not stream, everything is held.
"""

import bisect
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from launcher.chat import codec, events
from launcher.chat.echo import Echo
from launcher.chat.events import (
    Call,
    CallArguments,
    CallEnd,
    CallStart,
    ChoiceEvent,
    ChoiceFields,
    Finish,
    ParserFailed,
    Reasoning,
    ReplyEvent,
    Text,
)
from launcher.fixups.replies.base import Report
from launcher.fixups.replies.long_calls import HELD, ArgumentStream
from launcher.fixups.replies.plain_values import ValueCorrector

WHOLE_CALLS = "whole-calls"
# A streaming call that is never found whole only makes what follows it wait for the finish.
_PARSES_PER_CALL = 8
_GIST = 200  # Two readings of a call agree in this many characters.


@dataclass
class _WaitingCall:
    start: CallStart
    is_salvaged: bool
    pieces: list[str] = field(default_factory=list)
    sent: int | None = None  # How many pieces have gone out, once its start has.
    parsed_at: set[int] = field(default_factory=set)
    length: int = 0
    stream: ArgumentStream | None = None  # A call that has grown long has one.

    def whole(self) -> Call:
        start = self.start
        return Call(start.name, "".join(self.pieces), start.id, start.kind, start.extra)

    def is_complete(self) -> bool:
        if len(self.pieces) in self.parsed_at or len(self.parsed_at) == _PARSES_PER_CALL:
            return False
        self.parsed_at.add(len(self.pieces))
        return _is_whole(self.whole())


@dataclass
class _ChoiceQueue:
    """Holds what waits in one choice."""

    waiting: deque[_WaitingCall | Text | Reasoning] = field(default_factory=deque)
    calls: dict[object, _WaitingCall] = field(default_factory=dict)
    parser_failed: bool = False
    streaming: _WaitingCall | None = None  # This long call has begun to go out.
    sent: set[str] = field(default_factory=set)  # This has the gist of each call that went out.
    ids: set[str] = field(default_factory=lambda: {""})  # These ids have been given out.

    def new_id(self, wanted: str) -> str:
        self.ids.add(call_id := _new_id() if wanted in self.ids else wanted)
        return call_id


@dataclass(frozen=True)
class CallPolicy:
    """Says what happens to a call between the server and the client."""

    repairs: bool = False
    undoers: Sequence[Callable[[Call], Call]] = ()
    corrector: ValueCorrector | None = None
    streams_long_calls: bool = False

    def correct(self, call: Call) -> list[Call]:
        calls = self.corrector.correct(call) if self.corrector else [call]
        for undo in self.undoers:
            calls = [*map(undo, calls)]
        return calls


_AS_THEY_COME = CallPolicy()


class Gate:
    def __init__(
        self, report: Report, policy: CallPolicy = _AS_THEY_COME, streams: bool = True
    ) -> None:
        self.held: list[list[ReplyEvent]] = []
        self.has_sent_a_call = False
        self._report = report
        self._policy = policy
        self._holds_calls = policy.repairs or bool(policy.undoers)
        self._streams = streams
        self._queues: defaultdict[int, _ChoiceQueue] = defaultdict(_ChoiceQueue)
        self._is_finished: dict[int, bool] = {}
        self._held_choices: set[int] = set()

    def feed(self, chunk: list[ReplyEvent]) -> list[ReplyEvent]:
        """Returns the events that may go to the client now."""
        passed: list[ReplyEvent] = []
        for event in chunk:
            passed += self._take(event) if isinstance(event, ChoiceEvent) else (event,)
        choices = {choice for event in passed if (choice := _choice_of(event)) is not None}
        finishing = {event.choice for event in passed if isinstance(event, Finish)}
        self._is_finished = dict.fromkeys(choices, False) | self._is_finished
        self._is_finished |= dict.fromkeys(finishing, True)
        if not self._streams or (finishing and all(self._is_finished.values())):
            self._held_choices |= choices
        elif not (self.held and choices <= self._held_choices):
            # Nothing may overtake a held event of its own choice.
            if late := [it for it in passed if _choice_of(it) in self._held_choices]:
                self.held.append(late)
            return [it for it in passed if _choice_of(it) not in self._held_choices]
        self.held.append(passed)
        return []

    def has_broken_call(self, choice: int) -> bool:
        return not all(_is_whole(call.whole()) for call in self._queues[choice].calls.values())

    def _take(self, event: ChoiceEvent) -> list[ChoiceEvent]:
        queue = self._queues[event.choice]
        match event:
            case Text() | Reasoning() if not (
                queue.streaming if self._holds_calls else queue.waiting
            ):
                return [event]
            case Text() | Reasoning():
                queue.waiting.append(event)
            case CallStart(key) if key in queue.calls:
                queue.calls[key].start = event
            case CallStart(key):
                queue.calls[key] = _WaitingCall(event, is_salvaged=queue.parser_failed)
                queue.waiting.append(queue.calls[key])
            case CallArguments(key, text) if key in queue.calls:
                call = queue.calls[key]
                call.pieces.append(text)
                call.length += len(text)
                is_long = call.length >= HELD and call.start.kind == "function" and call.start.name
                may_stream = self._holds_calls and self._policy.streams_long_calls
                if is_long and may_stream and not call.is_salvaged:
                    return list(self._stream(queue, call))
            case ParserFailed():
                queue.parser_failed = True
            case Finish():
                del self._queues[event.choice]
                if self._holds_calls:
                    return list(self._release_whole(queue, event))
                return [*_advance(queue, is_final=True), event]
        return [] if self._holds_calls else list(_advance(queue, is_final=False))

    def _stream(self, queue: _ChoiceQueue, call: _WaitingCall) -> Iterator[ChoiceEvent]:
        """Passes on what it can of a long call, once every call before it is whole."""
        start, new = call.start, call.pieces[-1]
        if call.stream is None:
            *earlier, last = queue.calls.values()
            if last is not call or not all(it.is_complete() for it in earlier):
                return
            tags = self._policy.corrector.tags if self._policy.corrector else None
            call.stream = ArgumentStream(call.whole(), self._policy.correct, tags)
            new = "".join(call.pieces)
        due = call.stream.feed(new)
        if (head := call.stream.head) and queue.streaming is not call:
            for earlier_call in [it for it in queue.calls.values() if it is not call]:
                yield from self._release(queue, earlier_call)
                del queue.calls[earlier_call.start.key]
            queue.streaming, self.has_sent_a_call = call, True
            yield replace(start, id=queue.new_id(start.id), name=head.name, kind=head.kind)
        if due:
            yield CallArguments(start.key, due, start.choice)

    def _release(self, queue: _ChoiceQueue, waiting: _WaitingCall) -> Iterator[ChoiceEvent]:
        """Gives a whole call, or the end of one that has streamed."""
        key, choice = waiting.start.key, waiting.start.choice
        queue.sent.add(_gist(waiting))
        if waiting is not queue.streaming:
            yield from self._events(queue, self._policy.correct(waiting.whole()), choice)
        elif waiting.stream and (ending := waiting.stream.finish()):
            queue.streaming = None
            yield from (CallArguments(key, ending[0], choice), CallEnd(key, choice))
            yield from self._events(queue, ending[1], choice)
            yield from (it for it in queue.waiting if not isinstance(it, _WaitingCall))
            queue.waiting.clear()

    def _events(self, queue: _ChoiceQueue, calls: list[Call], choice: int) -> Iterator[ChoiceEvent]:
        for call in calls:
            yield from replace(call, id=queue.new_id(call.id)).events(choice)

    def _release_whole(self, queue: _ChoiceQueue, finish: Finish) -> Iterator[ChoiceEvent]:
        streamed, reason = queue.streaming, finish.reason
        if streamed:
            yield from _complete_from_salvage(queue, streamed)
            yield from self._release(queue, streamed)
            if queue.streaming:  # The client has a part of this call, and must not run it.
                yield replace(finish, reason="length")
                return
            # The server's error may quote the calls that have gone out.
            queue.calls = {
                key: it
                for key, it in queue.calls.items()
                if not (it is streamed or (it.is_salvaged and _gist(it) in queue.sent))
            }
        calls = [call.whole() for call in queue.calls.values()]
        if self._policy.repairs:
            calls, broken = _whole_and_broken(queue, was_cut_off=reason == "length")
            if broken:
                self._report.note(WHOLE_CALLS)
            if broken and reason != "length":  # No finish reason tells of this, so the text must.
                self._report.lost_a_call = True
                yield Text(events.withheld(call.name for call in broken), finish.choice)
            if reason in ("stop", "tool_calls"):
                reason = "tool_calls" if calls or streamed else "stop"
        for call in calls:
            yield from self._events(queue, self._policy.correct(call), finish.choice)
        yield replace(finish, reason=reason)


def _gist(call: _WaitingCall) -> str:
    return _compact_text(call.whole())[:_GIST]


def _complete_from_salvage(queue: _ChoiceQueue, call: _WaitingCall) -> Iterator[ChoiceEvent]:
    """Gives a streamed call the end that the server's parser did not get to."""
    twins = (it for it in queue.calls.values() if it.is_salvaged and _gist(it) == _gist(call))
    if call.stream and not _is_whole(call.whole()) and (twin := next(twins, None)):
        echo = Echo(call.whole().arguments)
        rest = echo.feed(twin.whole().arguments)
        if not echo.has_diverged and (due := call.stream.feed(rest)):
            yield CallArguments(call.start.key, due, call.start.choice)


def _choice_of(event: ReplyEvent) -> int | None:
    return event.choice if isinstance(event, ChoiceEvent | ChoiceFields) else None


def _advance(queue: _ChoiceQueue, is_final: bool) -> Iterator[ChoiceEvent]:
    """Streams the head of the queue, and moves on once something follows and the head is whole."""
    while queue.waiting:
        head = queue.waiting[0]
        if not isinstance(head, _WaitingCall):
            yield head
            queue.waiting.popleft()
            continue
        start = head.start
        if head.sent is None:
            if not (is_final or (start.name and head.pieces)):  # Its name may still be growing.
                return
            head.sent = 0
            yield replace(start, id=start.id or _new_id())
        if unsent := "".join(head.pieces[head.sent :]):
            head.sent = len(head.pieces)
            yield CallArguments(start.key, unsent, start.choice)
        if not (is_final or (len(queue.waiting) > 1 and head.is_complete())):
            return
        yield CallEnd(start.key, start.choice)
        queue.waiting.popleft()


def _whole_and_broken(queue: _ChoiceQueue, was_cut_off: bool) -> tuple[list[Call], list[Call]]:
    """Returns the whole calls and the broken ones, less those that were salvaged in full."""
    salvaged = sorted(_compact_text(it.whole()) for it in queue.calls.values() if it.is_salvaged)
    whole: list[Call] = []
    broken: list[Call] = []
    for waiting in queue.calls.values():
        call = waiting.whole()
        if not waiting.is_salvaged and _begins_one_of(salvaged, _compact_text(call)):
            continue
        may_be_empty = call.kind == "function" and not (was_cut_off or queue.parser_failed)
        if may_be_empty and not call.arguments.strip():
            call = replace(call, arguments="{}")
        (whole if _is_whole(call) else broken).append(call)
    return whole, broken


def _is_whole(call: Call) -> bool:
    is_text = call.kind == "custom"
    return bool(call.name) and (is_text or codec.loads_object(call.arguments) is not None)


def _compact_text(call: Call) -> str:
    return f"{call.name} {''.join(call.arguments.split())}"


def _begins_one_of(in_order: list[str], start: str) -> bool:
    at = bisect.bisect_left(in_order, start)
    return at < len(in_order) and in_order[at].startswith(start)


def _new_id() -> str:
    return f"call_{secrets.token_hex(12)}"
