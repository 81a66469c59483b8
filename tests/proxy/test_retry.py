"""The table of reasons for asking a server again."""

from dataclasses import replace

import pytest

from launcher.errors import ApiError
from launcher.llama.errors import CROWDED
from launcher.proxy.retry import Outcome, Reason, decide
from tests.support.conversations import PEEK, answer, result
from tests.support.harness import HELLO

WHOLE = {"messages": HELLO}
STREAM = WHOLE | {"stream": True}
FINE = Outcome(WHOLE, STREAM, answer("Hi."), "stop", 5, is_llama=True, may_swallow_calls=True)
UNPARSED = replace(FINE, error=ApiError(500, "server_error", "No."), unparsed="")
SILENT = replace(FINE, reply=answer(""))
CASES = {
    Reason.CROWDED: replace(FINE, error=ApiError(503, CROWDED, "Full.")),
    Reason.REFUSED_RESULT: replace(
        FINE,
        sent={"messages": [result("a", "Done.")]},
        error=ApiError(400, "invalid_request_error", "No."),
    ),
    Reason.PARSER_FAILED: replace(UNPARSED, sent=WHOLE),
    Reason.LOST_CALL: replace(UNPARSED, sent=STREAM | {"tools": [PEEK]}),
    Reason.SWALLOWED_CALL: SILENT,
    Reason.STREAM_FAILED: replace(FINE, error=UNPARSED.error, is_streamed_instead=True),
    Reason.WRONG_ANSWER: replace(SILENT, may_swallow_calls=False, retries=1),
}


@pytest.mark.parametrize("reason", Reason)
def test_each_reason_counts_once(reason):
    assert (decide(CASES[reason], []), decide(CASES[reason], [reason])) == (reason, None)


@pytest.mark.parametrize(
    "outcome",
    [
        replace(FINE, retries=5),
        replace(CASES[Reason.CROWDED], may_start_over=False),
        replace(CASES[Reason.REFUSED_RESULT], is_llama=False),
        replace(CASES[Reason.LOST_CALL], unparsed="It was all salvaged."),
        replace(SILENT, finish_reason="length", retries=5),
        replace(UNPARSED, retries=5),
    ],
)
def test_nothing_else_is_asked_again(outcome):
    assert decide(outcome, []) is None


def test_a_new_answer_may_meet_the_same_trouble_again():
    tried = [Reason.LOST_CALL, Reason.WRONG_ANSWER]
    assert decide(CASES[Reason.LOST_CALL], tried) is Reason.LOST_CALL


def test_two_regenerations_do_not_undo_each_other():
    assert decide(CASES[Reason.PARSER_FAILED], [Reason.SWALLOWED_CALL]) is None
    assert decide(SILENT, [Reason.PARSER_FAILED]) is None
