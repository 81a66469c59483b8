"""What changes a reply on its way back. A whole reply is one delta, so both kinds share code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from launcher.chat import replies, turns
from launcher.chat.assembly import CallBuilder
from launcher.chat.types import Chunk, Json, ToolCall


class ReplyFixup(Protocol):
    """Serves one choice of one reply."""

    def feed(self, delta: Json) -> Json:
        """What may go out now. `delta` itself if nothing changes."""

    def finish(self, reason: str) -> tuple[Json, str]:
        """What was held back, and the finish reason to give."""


@runtime_checkable
class HoldsText(Protocol):
    """A fixup that may hold text back, or change it. Any other lets all text pass."""

    def is_at_rest(self, key: str) -> bool:
        """Whether any text with no `<` or `[` would now pass, under this key of a delta."""


@dataclass
class Report:
    """What the fixups have to say of one reply."""

    applied: list[str] = field(default_factory=list)
    lost_a_call: bool = False

    def note(self, name: str) -> None:
        if name not in self.applied:
            self.applied.append(name)


class ReplyChain:
    def __init__(self, new_fixups: Callable[[], Sequence[ReplyFixup]]) -> None:
        self._new_fixups = new_fixups
        self._by_choice: dict[int, Sequence[ReplyFixup]] = {}

    def feed(self, chunk: Chunk) -> Chunk:
        choices = [self._feed_choice(choice) for choice in chunk.get("choices") or []]
        return turns.with_items(chunk, "choices", choices)

    def is_at_rest(self, key: str) -> bool:
        """For the first choice."""
        if 0 not in self._by_choice:
            return False
        return all(it.is_at_rest(key) for it in self._by_choice[0] if isinstance(it, HoldsText))

    def _feed_choice(self, choice: Json) -> Json:
        index = choice.get("index", 0)
        if index not in self._by_choice:
            self._by_choice[index] = self._new_fixups()
        delta = original = choice.get("delta") or {}
        reason = choice.get("finish_reason")
        for fixup in self._by_choice[index]:
            delta = fixup.feed(delta)
            if reason:
                held, reason = fixup.finish(reason)
                delta = replies.join_deltas(delta, held)
        if delta is original and reason == choice.get("finish_reason"):
            return choice
        return {**choice, "delta": delta, "finish_reason": reason}


class WholeCalls:
    """Holds calls back until they are complete, for a change that needs all of the arguments."""

    def __init__(self, change: Callable[[ToolCall], ToolCall]) -> None:
        self._change = change
        self._calls = CallBuilder()

    def feed(self, delta: Json) -> Json:
        self._calls.add(delta)
        return turns.without(delta, "tool_calls")

    def finish(self, reason: str) -> tuple[Json, str]:
        calls = [self._change(call) for call in self._calls.calls()]
        return ({"tool_calls": calls} if calls else {}), reason
