"""Some templates drop what the assistant said beside a call. It opens the call's result instead."""

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits


def always(request: Request, target: ModelTraits) -> Request:
    return turns.map_rounds(request, _carry)


def once_answered(request: Request, target: ModelTraits) -> Request:
    """For a template that shows that text only until the next plain answer, as it does reasoning.

    Such a template changes its own prompt at the same moment, so little more of the cache is lost.
    """
    messages = request["messages"]
    answers = (
        at
        for at, it in enumerate(messages)
        if turns.role(it) == "assistant" and not turns.calls(it)
    )
    end = max(answers, default=0)
    finished = turns.map_rounds({"messages": messages[:end]}, _carry)["messages"]
    return turns.with_messages(request, finished + messages[end:])


def _carry(turn: Message, following: list[Message]) -> list[Message]:
    said = content.of(turn)
    if content.is_empty(said) or not following or turns.role(following[0]) != "tool":
        return [turn, *following]
    result, *rest = following
    both = content.join(
        content.labelled("you said", said), content.labelled("result", content.of(result))
    )
    return [content.replace(turn, ""), content.replace(result, both), *rest]


ALWAYS = Fixup("text-into-result", always)
ONCE_ANSWERED = Fixup("old-text-into-result", once_answered, prefix_stable=False)
