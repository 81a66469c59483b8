"""Defines a reply fixup, and applies a chain of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from launcher.chat.events import ChoiceEvent, Reasoning, ReplyEvent, Text


class ReplyFixup(Protocol):
    """Serves one choice of one reply. Its result does not depend on how the reply was chunked."""

    def feed(self, event: ChoiceEvent) -> Iterable[ChoiceEvent]:
        """Returns what may go on now. Whatever it has held back goes before a Finish."""


@dataclass
class Report:
    """Collects what the fixups have to say of one reply."""

    applied: list[str] = field(default_factory=list)
    lost_a_call: bool = False
    ended_a_value: bool = False  # The model could not end it, and what it added means nothing.
    is_over: bool = False  # A fixup has ended the reply, though the server is still generating.

    def note(self, name: str) -> None:
        if name not in self.applied:
            self.applied.append(name)


class ReplyChain:
    def __init__(self, new_fixups: Callable[[int], Sequence[ReplyFixup]]) -> None:
        """`new_fixups` makes the fixups for the choice with a given index."""
        self._new_fixups = new_fixups
        self._by_choice: dict[int, Sequence[ReplyFixup]] = {}

    def feed(self, events: list[ReplyEvent]) -> list[ReplyEvent]:
        passed: list[ReplyEvent] = []
        for event in events:
            passed += self._fix(event) if isinstance(event, ChoiceEvent) else (event,)
        return passed

    def _fix(self, event: ChoiceEvent) -> list[ChoiceEvent]:
        choice, events = event.choice, [event]
        if choice not in self._by_choice:
            self._by_choice[choice] = self._new_fixups(choice)
        for fixup in self._by_choice[choice]:
            made = (it for each in events for it in fixup.feed(each))
            events = [it for it in made if not isinstance(it, Text | Reasoning) or it.text]
        return [replace(it, choice=choice) for it in events] if choice else events
