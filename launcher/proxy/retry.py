"""Decides whether to ask a server again. `_RULES` holds every reason, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from launcher.chat import content, tools, turns
from launcher.chat.types import Json, Message, Request
from launcher.errors import ApiError
from launcher.fixups.replies import review
from launcher.llama import errors


class Reason(Enum):
    CROWDED = auto()  # Other requests filled the context that the slots share.
    REFUSED_RESULT = auto()  # The server refused a last tool result, which a fixup may cure.
    PARSER_FAILED = auto()  # The error holds only what did not parse. A stream shows the rest.
    LOST_CALL = auto()  # With no tool choice, the model still sees its tools and calls in text.
    SWALLOWED_CALL = auto()  # A stream gives nothing of a harmony call if no tool was offered.
    STREAM_FAILED = auto()  # Some builds fail to stream a reply that they can give whole.
    WRONG_ANSWER = auto()  # The config's `retries` allow telling the model what was wrong.


# These attempts generate the same reply again, with some fields of the request changed.
REGENERATIONS: dict[Reason, Json] = {
    Reason.PARSER_FAILED: {"stream": True},
    Reason.LOST_CALL: {"stream": True, "tool_choice": "none"},
    Reason.SWALLOWED_CALL: {"stream": False},
    Reason.STREAM_FAILED: {"stream": False},
}


@dataclass(frozen=True)
class Outcome:
    """Holds what one attempt asked, and what came of it."""

    asked: Request  # This is in the client's terms, as `reply` is.
    sent: Request
    reply: Message
    finish_reason: str = ""
    generated_tokens: int = 0
    error: ApiError | None = None
    unparsed: str | None = None  # The error is a parser failure, and it quoted this text.
    lost_a_call: bool = False
    may_start_over: bool = True  # The client has nothing that another attempt would repeat.
    is_llama: bool = False
    is_streamed_instead: bool = False
    may_swallow_calls: bool = False
    retries: int = 0

    @property
    def is_silent(self) -> bool:
        has_call = turns.calls(self.reply) or "function_call" in self.reply
        return not (has_call or content.text(content.of(self.reply)).strip())

    @property
    def failure(self) -> ApiError | None:
        """Returns the error, unless a reply was salvaged from it."""
        return None if self.unparsed and not self.is_silent else self.error

    @cached_property
    def corrections(self) -> list[Message]:
        return [] if self.finish_reason == "length" else review.corrections(self.asked, self.reply)


def decide(outcome: Outcome, tried: Sequence[Reason]) -> Reason | None:
    """Each reason counts once for each answer, and WRONG_ANSWER starts a new answer."""
    wrong = [at for at, reason in enumerate(tried) if reason is Reason.WRONG_ANSWER]
    spent = set(tried[wrong[-1] + 1 :] if wrong else tried)
    # One regeneration would undo another's change, so only LOST_CALL may follow one.
    if not spent.isdisjoint(REGENERATIONS):
        spent |= REGENERATIONS.keys() - {Reason.LOST_CALL}
    if len(wrong) >= outcome.retries:
        spent.add(Reason.WRONG_ANSWER)
    return next((it for it, holds in _RULES.items() if it not in spent and holds(outcome)), None)


def _was_crowded_out(it: Outcome) -> bool:
    return bool(it.error and it.error.code == errors.CROWDED and it.may_start_over)


def _refused_a_result(it: Outcome) -> bool:
    was_refused = it.error and it.error.status == 400 and errors.may_be_the_templates(it.error)
    last_turn = it.sent.get("messages", [{}])[-1]
    return bool(it.is_llama and was_refused and turns.role(last_turn) == "tool")


def _failed_unstreamed(it: Outcome) -> bool:
    return it.unparsed is not None and not it.sent.get("stream")


def _lost_a_call(it: Outcome) -> bool:
    lost_some = it.unparsed == "" or (it.unparsed and it.lost_a_call)
    return bool(lost_some and tools.offered(it.sent))


def _swallowed_a_call(it: Outcome) -> bool:
    may_have = it.may_swallow_calls and it.sent.get("stream") and not tools.offered(it.sent)
    spoke = it.generated_tokens > 1 and it.finish_reason != "length"
    return bool(may_have and spoke and it.is_silent)


def _failed_to_stream(it: Outcome) -> bool:
    return bool(it.is_streamed_instead and it.failure and it.failure.status == 500)


def _answered_wrongly(it: Outcome) -> bool:
    return not it.failure and bool(it.corrections)


_RULES: dict[Reason, Callable[[Outcome], bool]] = {
    Reason.CROWDED: _was_crowded_out,
    Reason.REFUSED_RESULT: _refused_a_result,
    Reason.PARSER_FAILED: _failed_unstreamed,
    Reason.LOST_CALL: _lost_a_call,
    Reason.SWALLOWED_CALL: _swallowed_a_call,
    Reason.STREAM_FAILED: _failed_to_stream,
    Reason.WRONG_ANSWER: _answered_wrongly,
}
