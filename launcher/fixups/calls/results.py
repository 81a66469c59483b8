"""Most templates print no ids, so a result means something only by where it stands."""

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope

PLACEHOLDER = "(no result)"


def order(request: Request, target: ModelTraits) -> Request:
    """Results go straight after their calls, in the order of the calls."""

    def sort(turn: Message, following: list[Message]) -> list[Message]:
        results, others = turns.pair_results(turn, following)
        return [turn, *filter(None, results), *others]

    return turns.map_rounds(request, sort)


def supply_missing(request: Request, target: ModelTraits) -> Request:
    """An unanswered call is refused, or takes the next call's result for its own."""

    def supply(turn: Message, following: list[Message]) -> list[Message]:
        results, others = turns.pair_results(turn, following)
        if all(results):
            return [turn, *following]
        supplied = (
            result or {"role": "tool", "tool_call_id": call.get("id"), "content": PLACEHOLDER}
            for call, result in zip(turns.calls(turn), results, strict=True)
        )
        return [turn, *supplied, *others]

    return turns.map_rounds(request, supply)


def recast_orphans(request: Request, target: ModelTraits) -> Request:
    """A result whose call is gone, as after compaction, is refused or dropped."""
    recast: list[Message] = []
    open_calls: set[str] = set()
    for message in request["messages"]:
        if turns.role(message) != "tool":
            open_calls = {str(call.get("id")) for call in turns.calls(message)}
        elif str(message.get("tool_call_id")) not in open_calls:
            said = content.labelled("tool result", content.of(message))
            message = turns.without(message, "tool_call_id") | {"role": "user"}
            message = content.replace(message, said)
            open_calls = set()
        recast.append(message)
    return turns.with_messages(request, recast)


def add_names(request: Request, target: ModelTraits) -> Request:
    """Some templates need a result to name its tool."""

    def name(turn: Message, following: list[Message]) -> list[Message]:
        names = {
            str(call.get("id")): turns.function(call).get("name") for call in turns.calls(turn)
        }

        def named(message: Message) -> Message:
            tool = names.get(str(message.get("tool_call_id")))
            return message | {"name": tool} if tool and not message.get("name") else message

        return [turn, *map(named, following)]

    return turns.map_rounds(request, name)


ORDER = Fixup("result-order", order, scope=Scope.IRREGULAR_TURNS)
MISSING = Fixup("missing-results", supply_missing, scope=Scope.IRREGULAR_TURNS)
ORPHANS = Fixup("orphan-results", recast_orphans, scope=Scope.IRREGULAR_TURNS)
NAMES = Fixup("result-names", add_names)
