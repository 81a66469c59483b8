"""Some templates print only a turn's first call, or refuse more. Each gets a turn of its own."""

from launcher.chat import turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    return turns.map_rounds(request, _split)


def _split(turn: Message, following: list[Message]) -> list[Message]:
    if len(turns.calls(turn)) == 1:
        return [turn, *following]
    results, others = turns.pair_results(turn, following)
    split: list[Message] = []
    for call, result in zip(turns.calls(turn), results, strict=True):
        speaker = {"role": "assistant", "content": ""} if split else turn
        split += filter(None, [speaker | {"tool_calls": [call]}, result])
    return split + others


FIXUP = Fixup("one-call-per-turn", apply)
