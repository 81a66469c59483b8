"""This is the one place where a reply's calls wait, and with them its ending.

With the `whole-calls` fixup, or a request fixup whose change must be undone, calls wait for the
finish reason and go out whole. Otherwise the oldest unfinished call streams, and whatever follows
it waits its turn, so that a server which interleaves two calls still gives two separate ones.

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

WHOLE_CALLS = "whole-calls"
# A streaming call that is never found whole only makes what follows it wait for the finish.
_PARSES_PER_CALL = 8


@dataclass
class _WaitingCall:
    start: CallStart
    is_salvaged: bool
    pieces: list[str] = field(default_factory=list)
    sent: int | None = None  # How many pieces have gone out, once its start has.
    parsed_at: set[int] = field(default_factory=set)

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


class Gate:
    def __init__(
        self,
        report: Report,
        repairs_calls: bool = False,
        undoers: Sequence[Callable[[Call], Call]] = (),
        streams: bool = True,
    ) -> None:
        self.held: list[list[ReplyEvent]] = []
        self._report = report
        self._repairs_calls = repairs_calls
        self._undoers = undoers
        self._holds_calls = repairs_calls or bool(undoers)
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
            case Text() | Reasoning() if self._holds_calls or not queue.waiting:
                return [event]
            case Text() | Reasoning():
                queue.waiting.append(event)
            case CallStart(key) if key in queue.calls:
                queue.calls[key].start = event
            case CallStart(key):
                queue.calls[key] = _WaitingCall(event, is_salvaged=queue.parser_failed)
                queue.waiting.append(queue.calls[key])
            case CallArguments(key, text) if key in queue.calls:
                queue.calls[key].pieces.append(text)
            case ParserFailed():
                queue.parser_failed = True
            case Finish():
                del self._queues[event.choice]
                if self._holds_calls:
                    return list(self._release_whole(queue, event))
                return [*_advance(queue, is_final=True), event]
        return [] if self._holds_calls else list(_advance(queue, is_final=False))

    def _release_whole(self, queue: _ChoiceQueue, finish: Finish) -> Iterator[ChoiceEvent]:
        calls, reason = [call.whole() for call in queue.calls.values()], finish.reason
        if self._repairs_calls:
            calls, broken = _whole_and_broken(queue, was_cut_off=reason == "length")
            if broken:
                self._report.note(WHOLE_CALLS)
            if broken and reason != "length":  # No finish reason tells of this, so the text must.
                self._report.lost_a_call = True
                yield Text(events.withheld(call.name for call in broken), finish.choice)
            if reason in ("stop", "tool_calls"):
                reason = "tool_calls" if calls else "stop"
        ids = {""}
        for call in calls:
            ids.add(call_id := _new_id() if call.id in ids else call.id)
            call = replace(call, id=call_id)
            for undo in self._undoers:
                call = undo(call)
            yield from call.events(finish.choice)
        yield replace(finish, reason=reason)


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
