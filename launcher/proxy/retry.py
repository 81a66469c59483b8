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
    UNREAD = auto()  # The server's grammar or parser failed, or left some of the reply out.
    RAW_FAILED = auto()  # The server failed even on the plain completion.
    STREAM_FAILED = auto()  # Some builds fail to stream a reply that they can give whole.
    WRONG_FORMAT = auto()  # The answer had no grammar, and breaks its schema.
    WRONG_ANSWER = auto()  # The config's `retries` allow telling the model what was wrong.


_USUAL_ENDING = 2  # A reply ends with this many tokens that give no text, at most.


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
    is_raw: bool = False
    may_ask_raw: bool = False
    unread_tokens: int = 0  # This many were generated after the last one that gave something.
    has_sent_a_call: bool = False  # No other attempt could take a call back from the client.
    format: Json | None = None
    retries: int = 0

    @property
    def is_silent(self) -> bool:
        has_call = turns.calls(self.reply) or "function_call" in self.reply
        return not (has_call or content.text(content.of(self.reply)).strip())

    @property
    def is_empty(self) -> bool:
        return self.is_silent and not self.reply.get(turns.REASONING)

    @property
    def failure(self) -> ApiError | None:
        """Returns the error, unless a reply was salvaged from it."""
        has_text = self.unparsed or (self.unparsed is not None and self.has_sent_a_call)
        return None if has_text and not self.is_silent else self.error

    @cached_property
    def corrections(self) -> list[Message]:
        return [] if self.finish_reason == "length" else review.corrections(self.asked, self.reply)


def decide(outcome: Outcome, tried: Sequence[Reason]) -> Reason | None:
    """Each reason counts once for each answer, and WRONG_ANSWER starts a new answer."""
    if outcome.has_sent_a_call:
        return None
    wrong = [at for at, reason in enumerate(tried) if reason is Reason.WRONG_ANSWER]
    spent = set(tried[wrong[-1] + 1 :] if wrong else tried)
    if len(wrong) >= outcome.retries:
        spent.add(Reason.WRONG_ANSWER)
    return next((it for it, holds in _RULES.items() if it not in spent and holds(outcome)), None)


def _was_crowded_out(it: Outcome) -> bool:
    return bool(it.error and it.error.code == errors.CROWDED and it.may_start_over)


def _refused_a_result(it: Outcome) -> bool:
    was_refused = it.error and it.error.status == 400 and errors.may_be_the_templates(it.error)
    last_turn = it.sent.get("messages", [{}])[-1]
    return bool(it.is_llama and was_refused and turns.role(last_turn) == "tool")


def _was_left_unread(it: Outcome) -> bool:
    has_calls = bool(turns.calls(it.reply))
    if not it.may_ask_raw:
        return False
    if it.error is None:
        has_lost_text = it.unread_tokens > _USUAL_ENDING or (
            it.is_empty and it.generated_tokens > 1
        )
        return has_lost_text and it.finish_reason == "stop" and not has_calls
    if it.unparsed and has_calls and not it.lost_a_call and it.sent.get("stream"):
        return False  # The error's own text has given every call.
    was_refused = it.error.status == 400 and errors.may_be_the_templates(it.error)
    return it.error.status == 500 or bool(was_refused and tools.offered(it.sent))


def _failed_raw(it: Outcome) -> bool:
    return bool(it.is_raw and it.error and it.error.status == 500)


def _broke_its_format(it: Outcome) -> bool:
    if it.format is None or it.failure or it.finish_reason != "stop":
        return False
    return review.breaks_schema(content.text(content.of(it.reply)), it.format)


def _failed_to_stream(it: Outcome) -> bool:
    return bool(it.is_streamed_instead and it.failure and it.failure.status == 500)


def _answered_wrongly(it: Outcome) -> bool:
    return not it.failure and bool(it.corrections)


_RULES: dict[Reason, Callable[[Outcome], bool]] = {
    Reason.CROWDED: _was_crowded_out,
    Reason.REFUSED_RESULT: _refused_a_result,
    Reason.UNREAD: _was_left_unread,
    Reason.RAW_FAILED: _failed_raw,
    Reason.STREAM_FAILED: _failed_to_stream,
    Reason.WRONG_FORMAT: _broke_its_format,
    Reason.WRONG_ANSWER: _answered_wrongly,
}
