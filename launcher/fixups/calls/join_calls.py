"""Some clients write one reply as several turns, which parts its calls from their results."""

from launcher.chat import turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope


def apply(request: Request, target: ModelTraits) -> Request:
    def continues(first: Message, second: Message) -> bool:
        return bool(turns.calls(first)) and turns.role(first) == turns.role(second)

    return turns.with_messages(request, turns.merge_runs(request["messages"], continues))


FIXUP = Fixup("join-calls", apply, scope=Scope.IRREGULAR_TURNS)
