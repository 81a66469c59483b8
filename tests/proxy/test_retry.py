"""The table of reasons for asking a server again."""

from dataclasses import replace

import pytest

from launcher.errors import ApiError
from launcher.llama.errors import CROWDED
from launcher.proxy.retry import Outcome, Reason, decide
from tests.support.conversations import PEEK, answer, call, result
from tests.support.harness import HELLO

WHOLE = {"messages": HELLO}
STREAM = WHOLE | {"stream": True}
FINE = Outcome(WHOLE, STREAM, answer("Hi."), "stop", 5, is_llama=True, may_ask_raw=True)
UNPARSED = replace(FINE, error=ApiError(500, "server_error", "No."), unparsed="")
SILENT = replace(FINE, reply=answer(""))
CASES = {
    Reason.CROWDED: replace(FINE, error=ApiError(503, CROWDED, "Full.")),
    Reason.REFUSED_RESULT: replace(
        FINE,
        sent={"messages": [result("a", "Done.")]},
        error=ApiError(400, "invalid_request_error", "No."),
    ),
    Reason.UNREAD: UNPARSED,
    Reason.RAW_FAILED: replace(UNPARSED, may_ask_raw=False, is_raw=True),
    Reason.STREAM_FAILED: replace(UNPARSED, may_ask_raw=False, is_streamed_instead=True),
    Reason.WRONG_FORMAT: replace(FINE, format={"type": "object"}),
    Reason.WRONG_ANSWER: replace(SILENT, may_ask_raw=False, retries=1),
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
        replace(
            UNPARSED, unparsed="It was all salvaged.", reply=answer("", tool_calls=[call("a")])
        ),
        replace(UNPARSED, has_sent_a_call=True),
        replace(FINE, error=ApiError(400, "invalid_request_error", "No.")),
        replace(FINE, unread_tokens=2),
        replace(FINE, format={"type": "object"}, reply=answer("{}")),
        replace(SILENT, finish_reason="length", retries=5),
        replace(UNPARSED, may_ask_raw=False, retries=5),
    ],
)
def test_nothing_else_is_asked_again(outcome):
    assert decide(outcome, []) is None


def test_a_new_answer_may_meet_the_same_trouble_again():
    tried = [Reason.UNREAD, Reason.WRONG_ANSWER]
    assert decide(CASES[Reason.UNREAD], tried) is Reason.UNREAD


@pytest.mark.parametrize(
    "outcome",
    [
        SILENT,
        replace(FINE, unread_tokens=3),
        replace(FINE, error=ApiError(500, "server_error", "Words that no build has used.")),
        replace(FINE, error=CASES[Reason.REFUSED_RESULT].error, sent=STREAM | {"tools": [PEEK]}),
    ],
)
def test_the_models_own_text_is_asked_for_whatever_the_error_says(outcome):
    assert decide(outcome, []) is Reason.UNREAD
