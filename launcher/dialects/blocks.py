"""Groups a reply's events into the blocks that Messages, Responses and Ollama are made of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from launcher.chat import events, nesting
from launcher.chat.events import (
    CallArguments,
    CallStart,
    ChoiceEvent,
    Finish,
    Reasoning,
    ReplyEvent,
    Text,
    Usage,
)
from launcher.chat.types import Json

BlockKind = Literal["reasoning", "text", "call"]
BlockStep = Literal["open", "grow", "close"]


@dataclass
class Block:
    kind: BlockKind
    index: int
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """Returns the block's text, or a call's arguments."""
        return "".join(self.pieces)

    @property
    def arguments(self) -> Json | None:
        """Returns a call's arguments, or None if the call is not whole."""
        return nesting.loads_object(self.text.strip() or "{}") if self.name else None


class BlockChange(NamedTuple):
    step: BlockStep
    block: Block
    text: str = ""


class Blocks:
    """Takes the events that have passed the gate. These dialects have only a first choice."""

    def __init__(self) -> None:
        self.all: list[Block] = []
        self.finish = Finish("")
        self.usage = Usage()

    @property
    def finish_reason(self) -> str:
        return self.finish.reason

    @property
    def was_cut_off(self) -> bool:
        return self.finish_reason in ("length", "content_filter")

    def feed(self, chunk: Iterable[ReplyEvent]) -> list[BlockChange]:
        return [change for event in chunk for change in self._take(event)]

    def close(self) -> list[BlockChange]:
        return [BlockChange("close", block) for block in self.all[-1:]]

    def note_on(self, broken_call: Block) -> str:
        """Returns the text that stands in for a call, since `{}` would pass for whole arguments."""
        return "" if self.was_cut_off else events.withheld([broken_call.name])

    def _take(self, event: ReplyEvent) -> Iterator[BlockChange]:
        if isinstance(event, ChoiceEvent) and event.choice:
            return
        match event:
            case Text(text) | Reasoning(text):
                kind: BlockKind = "text" if isinstance(event, Text) else "reasoning"
                if not self.all or self.all[-1].kind != kind:
                    yield from self._open(Block(kind, len(self.all)))
                yield self._grow(text)
            case CallStart(id=call_id, name=name):
                yield from self._open(Block("call", len(self.all), call_id, name))
            case CallArguments(text=text):
                yield self._grow(text)
            case Finish():
                self.finish = event
            case Usage():
                self.usage = event

    def _open(self, block: Block) -> Iterator[BlockChange]:
        yield from self.close()
        self.all.append(block)
        yield BlockChange("open", block)

    def _grow(self, text: str) -> BlockChange:
        self.all[-1].pieces.append(text)
        return BlockChange("grow", self.all[-1], text)
