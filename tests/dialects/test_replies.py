"""What llama-server and other servers send, as each dialect's clients get it."""

import anthropic
import ollama
import pytest

from launcher.errors import CONTEXT_OVERFLOW, ApiError, context_overflow
from launcher.proxy.endpoints import ENDPOINTS
from tests.dialects import checking
from tests.dialects.checking import MESSAGES, OLLAMA, RESPONSES, chunk, fragment, heard
from tests.dialects.samples import translate
from tests.support.conversations import text
from tests.support.replies import Passage

in_each_dialect = pytest.mark.parametrize("route", [MESSAGES, RESPONSES, OLLAMA])
streamed_or_not = pytest.mark.parametrize("stream", [True, False])
TWO_CALLS = ("", "", [("f", {"a": 1}), ("g", {"b": 2})])
CASES = {
    "reasoning under another name": (
        [chunk(reasoning="Hm"), chunk(reasoning="m."), chunk(content="Hi.")],
        ("Hmm.", "Hi.", []),
    ),
    "a refusal": ([chunk(content=None, refusal="No"), chunk(refusal=".")], ("", "No.", [])),
    "content in parts": (
        [chunk(content=[{"type": "thinking", "thinking": [text("Hmm.")]}, text("Hi.")])],
        ("Hmm.", "Hi.", []),
    ),
    "calls that share an index": (
        [fragment('{"a":1}', "f", index=0, id="1"), fragment({"b": 2}, "g", index=0, id="2")],
        TWO_CALLS,
    ),
    "calls with no index, and numbers for ids": (
        [fragment('{"a":', "f", id=1), fragment("1}", index=None), fragment('{"b":2}', "g", id=2)],
        TWO_CALLS,
    ),
    "a new id on each fragment": (
        [fragment('{"a":', "f", id="1"), fragment("1}", id="2")],
        ("", "", [("f", {"a": 1})]),
    ),
    "a call with no id or arguments": ([fragment("", "f")], ("", "", [("f", {})])),
    "a name that comes last": ([fragment("{}"), fragment(None, "f")], ("", "", [("f", {})])),
    "a blank after a call that was closed": (
        [fragment("{}", "f"), chunk(content="Hi."), fragment(" ")],
        ("", "Hi.", [("f", {})]),
    ),
    "no delta": ([{"choices": [{"finish_reason": "stop"}]}], ("", "", [])),
    "absurd figures": (
        [chunk(content="Hi.") | {"usage": {"prompt_tokens": "9"}, "timings": {"prompt_ms": None}}],
        ("", "Hi.", []),
    ),
}


@in_each_dialect
@streamed_or_not
@pytest.mark.parametrize("case", CASES)
def test_nothing_that_another_server_says_is_lost(route, stream, case):
    chunks, expected = CASES[case]
    assert heard(route, chunks, stream)[:3] == expected


@streamed_or_not
@pytest.mark.parametrize(
    ("route", "reason"), [(MESSAGES, "refusal"), (RESPONSES, "content_filter")]
)
def test_a_filtered_reply_does_not_pass_for_a_whole_one(route, reason, stream):
    assert heard(route, [chunk("content_filter", content="Hi")], stream) == ("", "Hi", [], reason)


@pytest.mark.parametrize(
    ("route", "stream", "reasons"),
    [
        (MESSAGES, False, ("end_turn", "max_tokens")),
        (OLLAMA, False, ("stop", "length")),
        (OLLAMA, True, ("stop", "length")),
    ],
)
def test_a_broken_call_is_told_of_where_arguments_must_be_an_object(route, stream, reasons):
    ended, cut_off = ([fragment('{"a":', "f"), chunk(it)] for it in ("tool_calls", "length"))
    note = "[an unfinished call to f was withheld]"
    assert heard(route, ended, stream) == ("", note, [], reasons[0])
    assert heard(route, cut_off, stream) == ("", "", [], reasons[1])


def test_usage_is_passed_on_in_each_dialects_terms():
    usage = {
        "prompt_tokens": 10.0,
        "completion_tokens": 5,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 3},
    }
    chunks = [chunk("stop", content="Hi.") | {"usage": usage}]
    message, response, line = (checking.whole(it, chunks) for it in (MESSAGES, RESPONSES, OLLAMA))
    assert (message["usage"]["input_tokens"], message["usage"]["cache_read_input_tokens"]) == (6, 4)
    assert response["usage"]["output_tokens_details"] == {"reasoning_tokens": 3}
    assert (line["prompt_eval_count"], line["prompt_eval_cached_count"]) == (10, 4)


@pytest.mark.parametrize(
    ("reply", "field"),
    [
        ({"choices": {"0": {}}}, "choices"),
        ({"choices": [{"message": "Hi."}]}, "message"),
        ({"choices": [{"message": {"content": 5}}]}, "content"),
        ({"choices": [{"message": {"tool_calls": ["f"]}}]}, "tool_calls"),
    ],
)
def test_a_reply_that_makes_no_sense_is_the_servers_fault(reply, field):
    with pytest.raises(ApiError, match=f"malformed '{field}'") as caught:
        Passage().feed(reply)
    assert caught.value.status == 502


@pytest.mark.parametrize("data", [None, [None], [{"embedding": "AAAA"}], [{"embedding": [None]}]])
def test_embeddings_that_are_no_vectors_are_the_servers_fault(data):
    with pytest.raises(ApiError, match="malformed 'data'"):
        translate("/api/embed", {"input": "a"}).encoder.whole(Passage().events([{"data": data}]))


def test_a_request_that_only_loads_a_model_is_answered_for_either_embedding_route():
    answer = translate("/api/embeddings", {"model": "m"}).encoder.whole([])
    assert ollama.EmbeddingsResponse(**answer).embedding == []
    assert ollama.EmbedResponse(**answer).embeddings == []


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (400, "invalid_prompt", "invalid_request_error"),
        (429, "rate_limit_exceeded", "rate_limit_error"),
        (502, "server_error", "api_error"),
        (504, "server_error", "timeout_error"),
    ],
)
def test_an_error_in_a_stream_is_one_that_the_sdks_know(status, code, kind):
    error = ApiError(status, "our_own", "No.")
    for data in (
        checking.encoder(RESPONSES).fail(error),
        ENDPOINTS[RESPONSES].dialect.stream_error(error),
    ):
        assert checking.events(RESPONSES, data)[-1]["response"]["error"]["code"] == code
    (event,) = checking.events(MESSAGES, checking.encoder(MESSAGES).fail(error))
    assert event["error"]["type"] == kind


def test_an_overflow_is_in_anthropics_words_even_without_its_figures():
    bodies = map(
        ENDPOINTS[MESSAGES].dialect.error_body,
        (context_overflow(9, 8), ApiError(400, CONTEXT_OVERFLOW, "No room.")),
    )
    assert [anthropic.types.ErrorResponse(**it).error.message for it in bodies] == [
        "prompt is too long: 9 tokens > 8 maximum",
        "prompt is too long: No room.",
    ]


@pytest.mark.parametrize("route", [MESSAGES, OLLAMA])
def test_arguments_too_deep_to_write_out_make_a_broken_call(route):
    chunks = [fragment('{"a":' * 1020 + "1" + "}" * 1020, "f")]
    assert heard(route, chunks, stream=False)[1:3] == ("[an unfinished call to f was withheld]", [])
