"""Spoilt requests are refused or translated, odd replies are encoded, and cost grows in step."""

import copy
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.chat import codec
from launcher.errors import ApiError
from tests.dialects import checking
from tests.dialects.checking import MESSAGES, OLLAMA, RESPONSES, chunk, fragment
from tests.dialects.samples import ODD_VALUES, REQUESTS, places, replaced, translate
from tests.support.conversations import PEEK, answer, call, result, text, user
from tests.support.harness import CHAT, HELLO
from tests.support.replies import Passage

USAGE = {
    "usage": {"prompt_tokens": 9, "completion_tokens": 5, "prompt_tokens_details": {"x": 1}},
    "timings": {"cache_n": 4, "prompt_n": 5, "prompt_ms": 1.5, "predicted_ms": 2.5},
}
STREAM = [
    chunk(role="assistant", content=None),
    chunk(reasoning_content="Hmm."),
    chunk(content="Hi."),
    chunk(content=[text("A"), {"type": "thinking", "thinking": [text("B")]}], refusal="No."),
    fragment('{"path":', "peek", index=0, id="a"),
    fragment('{"input":"a"}', "patch", index=1, id="b"),
    fragment('"x"}', index=0),
    {"choices": [{"index": 0, "text": "C", "finish_reason": "tool_calls"}], "content": "D"},
    {"choices": [], **USAGE},
]
WHOLE = {"choices": [{"index": 0, "message": answer("Hi.", tool_calls=[call("a")])}], **USAGE}
VECTORS = {"data": [{"index": n, "embedding": [0.5, 0.5, 0.5]} for n in (1, 0)], **USAGE}


@st.composite
def spoilt(draw, value):
    """With up to three of its values replaced, by odd ones or by others of its own."""
    for _ in range(draw(st.integers(1, 3))):
        if not (paths := list(places(value))):
            break
        borrowed = value
        for key in draw(st.sampled_from(paths)):
            borrowed = borrowed[key]
        new = draw(st.sampled_from([borrowed] * 5 + ODD_VALUES))
        value = replaced(value, draw(st.sampled_from(paths)), new)
    return value


spoilt_requests = st.sampled_from(REQUESTS).flatmap(
    lambda it: st.tuples(st.just(it[0]), spoilt(it[1]))
)


@settings(max_examples=600)
@given(spoilt_requests)
def test_a_spoilt_request_is_translated_or_refused(case):
    route, body = case
    before = copy.deepcopy(body)
    try:
        translation = translate(route, body)
    except ApiError as error:
        assert error.status == 400
        assert len(error.message) < 400
    else:
        assert codec.loads(codec.dumps(translation.request)) == translation.request
        assert codec.dumps(translation.encoder.whole([]))
    assert body == before


def test_a_real_server_answers_a_spoilt_request_or_it_is_refused(launch, llama):
    flags = "-n 4 --embeddings --pooling mean -b 8192 -ub 8192"
    launcher = launch({"models": {"m": llama("Hi.", flags=flags)}})
    assert {launcher.post(*it).status for it in REQUESTS} == {200}

    @settings(max_examples=200)
    @given(spoilt_requests)
    def check(case):
        route, body = case
        reply = launcher.post(route, body | {"model": "m"})
        if reply.status == 200:
            assert '{"error":' not in reply.text and "response.failed" not in reply.text
        elif route.startswith("/api/"):  # this model cannot fill in before a suffix
            assert reply.status == (501 if "Infill" in reply.json["error"] else 400), reply.text
        else:
            assert reply.status == 400, reply.text
            assert reply.json["error"]["type"] == "invalid_request_error"
            assert ("type" in reply.json) == route.startswith(MESSAGES)

    check()
    assert launcher.rows()


def test_the_stream_is_sound_before_it_is_spoilt():
    calls = [("peek", {"path": "x"}), ("patch", {"input": "a"})]
    assert checking.heard(MESSAGES, STREAM, stream=True) == ("Hmm.B", "Hi.A", calls, "tool_use")


@settings(max_examples=200)
@given(st.sampled_from(checking.TRANSLATED), spoilt(STREAM), st.booleans())
def test_an_odd_stream_gives_what_the_sdk_accepts_or_a_502(route, stream, streams):
    chunks = [it for it in stream if isinstance(it, dict)]
    try:
        assert (checking.streamed if streams else checking.whole)(route, chunks)
    except ApiError as error:
        assert error.status == 502


@settings(max_examples=150)
@given(st.sampled_from(checking.TRANSLATED), spoilt(WHOLE), spoilt(VECTORS))
def test_an_odd_whole_reply_gives_what_the_sdk_accepts_or_a_502(route, reply, vectors):
    embedder = translate("/api/embed", {"input": "a", "dimensions": 2}).encoder
    for encode in (
        lambda: checking.whole(route, [reply]),
        lambda: codec.dumps(embedder.whole(Passage().events([vectors]))),
    ):
        try:
            assert encode()
        except ApiError as error:
            assert error.status == 502


def work(action):
    """Its calls, and the length of the texts and lists that they return, which shows copying."""
    total = 0

    def count(frame, event, value):
        nonlocal total
        total += len(value) + 1 if event == "return" and type(value) in (str, list) else 1

    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
    return total


def functions(n):
    return [{"type": "function", "name": f"f{it}"} for it in range(n)]


def blocks(n, kind, key, **fields):
    return [{"type": kind, key: f"{it}", **fields} for it in range(n)]


def namespace(name, tools, **fields):
    return {"type": "namespace", "name": name, "tools": tools, **fields}


def updates(n):
    tools = {"replace": [{"reference": {"type": "namespace", "name": "box"}}]}
    return [{"type": "configuration_update", "tools": tools}] * n


LARGE_REQUESTS = {
    "chat turns": lambda n: (CHAT, {"messages": HELLO * n, "tools": [PEEK] * n}),
    "message turns": lambda n: (MESSAGES, {"messages": HELLO * n, "tools": functions(n)}),
    "message calls": lambda n: (
        MESSAGES,
        {
            "messages": [
                answer(blocks(n, "thinking", "thinking") + blocks(n, "tool_use", "id", name="f")),
                user(blocks(n, "tool_result", "tool_use_id") + blocks(n, "text", "text")),
            ]
        },
    ),
    "items of one reply": lambda n: (
        RESPONSES,
        {"input": [answer("Hi.")] * n + blocks(n, "function_call", "call_id", name="f")},
    ),
    "allowed tools": lambda n: (
        RESPONSES,
        {
            "input": updates(n) + HELLO,
            "tools": [namespace("box", functions(n), description="d" * n)],
            "tool_choice": {"type": "allowed_tools", "tools": functions(n)},
        },
    ),
    "empty namespaces": lambda n: (
        RESPONSES,
        {"input": "a", "tools": [namespace("a", [namespace("b", [])] * n, description="d" * n)]},
    ),
    "ollama results": lambda n: (
        OLLAMA,
        {"messages": [answer("", tool_calls=[call("")] * n), *[result("x", "Seen.")] * n]},
    ),
}
LONG_STREAMS = {
    "text": lambda n: [chunk(content="Hi.")] * n,
    "blocks": lambda n: [chunk(content="Hi."), chunk(reasoning_content="Hmm.")] * n,
    "calls": lambda n: [fragment("{}", "f", index=it) for it in range(n)],
    "a call that is never whole": lambda n: [fragment("}" * 50, "f"), chunk(content="Hi.")] * n,
}


@pytest.mark.parametrize("shape", LARGE_REQUESTS)
def test_translating_costs_in_proportion(shape):
    small, large = (LARGE_REQUESTS[shape](n) for n in (100, 1000))
    assert work(lambda: translate(*large)) < 12 * work(lambda: translate(*small))


@pytest.mark.parametrize("route", [MESSAGES, RESPONSES, OLLAMA])
@pytest.mark.parametrize("shape", LONG_STREAMS)
def test_encoding_costs_in_proportion(route, shape):
    def cost(n):
        encoder, chunks = checking.encoder(route), LONG_STREAMS[shape](n)
        return work(lambda: ([*map(encoder.feed, Passage().run(chunks))], encoder.finish()))

    assert cost(1000) < 12 * cost(100)
