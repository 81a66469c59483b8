"""Gives the reasoning as the answer, since a model that stops in a thought has often answered."""

from collections.abc import Iterator

from launcher.chat.events import CallStart, ChoiceEvent, Finish, Reasoning, Text
from launcher.fixups.replies.base import Report

NAME = "reasoning-as-answer"


class Promotion:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._thoughts: list[str] = []
        self._has_answered = False

    def feed(self, event: ChoiceEvent) -> Iterator[ChoiceEvent]:
        match event:
            case Reasoning(text):
                self._thoughts.append(text)
            case Text(text) if text.strip():
                self._has_answered = True
            case CallStart():
                self._has_answered = True
            case Finish("stop") if self._thoughts and not self._has_answered:
                self._report.note(NAME)
                yield Text("".join(self._thoughts).strip())
        yield event
