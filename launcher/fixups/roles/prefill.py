"""A last turn by the assistant is a prefill: the start of the answer, for the model to continue."""

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits
from launcher.fixups.roles import opening_user

PLACEHOLDER = "Continue."


def single(request: Request, target: ModelTraits) -> Request:
    """llama-server refuses two such turns, and some builds refuse an empty or a lone one."""
    messages = request["messages"]
    if messages and not _is_prefill(messages[-1]):
        return request
    others = [at for at, message in enumerate(messages) if not _is_prefill(message)]
    start = others[-1] + 1 if others else 0
    merged = turns.merge_all(messages[start:])
    kept = [it for it in merged if turns.reasoning(it) or not content.is_empty(content.of(it))]
    before = messages[:start] or [{"role": "user", "content": opening_user.PLACEHOLDER}]
    return turns.with_messages(request, before + kept)


def without_thinking(request: Request, target: ModelTraits) -> Request:
    """Some builds refuse a prefill while the template would open a thought."""
    if not _is_prefill(request["messages"][-1]):
        return request
    return turns.with_template_settings(request, {"enable_thinking": False})


def as_turn(request: Request, target: ModelTraits) -> Request:
    """Where a prefill cannot be had at all, the model is asked to go on from it."""
    if not _is_prefill(request["messages"][-1]):
        return request
    asking = {"role": "user", "content": PLACEHOLDER}
    return turns.with_messages(request, [*request["messages"], asking])


def _is_prefill(message: Message) -> bool:
    return turns.role(message) == "assistant" and not turns.calls(message)


SINGLE = Fixup("single-prefill", single)
WITHOUT_THINKING = Fixup("prefill-without-thinking", without_thinking)
AS_TURN = Fixup("prefill-as-turn", as_turn)
