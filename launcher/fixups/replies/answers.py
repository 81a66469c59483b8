"""These fixups decide where a reply's answer begins and ends, and when it may go out."""

from collections.abc import Iterator, Sequence

from launcher.chat import content, turns
from launcher.chat.echo import Echo
from launcher.chat.events import CallStart, ChoiceEvent, Finish, Reasoning, Text
from launcher.chat.types import Message
from launcher.fixups.replies.base import Report

PREFILL_ECHO = "prefill-echo"
STOP_IN_ANSWER = "stop-in-answer"
TOOLS_AND_FORMAT = "tools-and-format"
_LONGEST_TOKEN = 4  # A model repeats no longer text by chance.


class PrefillEcho:
    """Removes the prefill from the reply, since a client adds what it gets to its own text.

    A server that echoes it does so in one piece, with the first token. Only that piece is looked
    at, since a model may well follow a prefill such as `[` with the same sign.
    """

    def __init__(self, prefill: Message, report: Report) -> None:
        self._report = report
        self._prefills = {
            Reasoning: str(prefill.get(turns.REASONING) or ""),
            Text: content.text(content.of(prefill)),
        }

    def feed(self, event: ChoiceEvent) -> Iterator[ChoiceEvent]:
        if isinstance(event, Text | Reasoning) and (known := self._prefills.pop(type(event), "")):
            echo = Echo(known)
            rest = echo.feed(event.text)
            is_echoed = not (echo.has_diverged or echo.finish())
            if is_echoed and (rest or len(known) > _LONGEST_TOKEN):
                self._report.note(PREFILL_ECHO)
                event = type(event)(rest)
        yield event


class StopInAnswer:
    """Looks for the stop strings in the answer alone. The server would stop in a thought too."""

    def __init__(self, stops: Sequence[str], report: Report) -> None:
        self._stops = stops
        self._report = report
        self._held = ""
        self._has_stopped = False

    def feed(self, event: ChoiceEvent) -> Iterator[ChoiceEvent]:
        if self._has_stopped:
            return
        if not isinstance(event, Text):
            if isinstance(event, Finish | CallStart):
                held, self._held = self._held, ""
                yield Text(held)
            yield event
            return
        text = self._held + event.text
        found = [(at + len(it), at, it) for it in self._stops if (at := text.find(it)) >= 0]
        if found:
            _, at, stop = min(found)
            self._has_stopped = self._report.is_over = True
            yield from (Text(text[:at]), Finish("stop", stop_sequence=stop))
            return
        cut = min(_start_of_a_part(text, it) for it in self._stops)
        self._held = text[cut:]
        yield Text(text[:cut])


def _start_of_a_part(text: str, stop: str) -> int:
    """Returns where the text ends in a beginning of `stop`, or else the text's length."""
    at = text.find(stop[0], max(len(text) - len(stop) + 1, 0))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)


class HeldAnswer:
    """Keeps the text back until a call shows that it is no final answer, or the reply ends."""

    def __init__(self) -> None:
        self._held: list[str] = []

    def feed(self, event: ChoiceEvent) -> Iterator[ChoiceEvent]:
        if isinstance(event, Text):
            self._held.append(event.text)
            return
        if isinstance(event, Finish | CallStart):
            held, self._held = "".join(self._held), []
            yield Text(held)
        yield event
