"""Some templates refuse two user turns, or two assistant turns, in a row. Make them one."""

from launcher.chat import turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    return turns.with_messages(request, turns.merge_runs(request["messages"], _same_speaker))


def _same_speaker(first: Message, second: Message) -> bool:
    # Tool results stay apart: each answers its own call.
    return turns.role(first) == turns.role(second) and turns.role(first) in ("user", "assistant")


FIXUP = Fixup("merge-turns", apply)
