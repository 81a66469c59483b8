"""A request that ends early stops generating, whatever else its server is doing."""

import contextlib

import pytest

from tests.support.harness import CHAT, ENDLESS, HELLO, eventually, finish

WHOLE = [
    (CHAT, {"messages": HELLO}),
    ("/v1/messages", {"messages": HELLO, "max_tokens": 100_000}),
    ("/v1/responses", {"input": "Hello"}),
    ("/v1/completions", {"prompt": "Hello"}),
    ("/completion", {"prompt": "Hello"}),
]
NEVER_STREAMED = [
    (CHAT, {"messages": HELLO, "stop": ["Bye"]}),
    (f"/upstream/a{CHAT}", {"messages": HELLO}),
]


@pytest.fixture
def launcher(launch, llama, each_server):
    model = llama("One.", " Two.", " Three.", binary=each_server, flags="-np 2 -c 262144")
    return launch({"models": {"a": model}})


def busy_slots(launcher):
    return sum(slot["is_processing"] for slot in launcher.get("/upstream/a/slots").json)


def test_a_request_that_is_not_streamed_stops_while_another_streams(launcher):
    with contextlib.closing(launcher.begin_chat("a", stream=True, **ENDLESS)) as other:
        assert other.getresponse().readline()
        for path, body in WHOLE + NEVER_STREAMED:
            link = launcher.send("POST", path, {"model": "a", **body, **ENDLESS})
            eventually(lambda: busy_slots(launcher) == 2)
            link.close()
            eventually(lambda: busy_slots(launcher) == 1, within=10)

        link = launcher.begin_chat("a", **ENDLESS)
        eventually(lambda: busy_slots(launcher) == 2)
        launcher.post(f"/api/inflight/{launcher.in_flight()[-1]['id']}/cancel")
        assert finish(link.getresponse()).status == 499
        eventually(lambda: busy_slots(launcher) == 1, within=10)


def test_a_conversation_id_does_not_keep_a_closed_stream_going(launcher):
    body = {"model": "a", "messages": HELLO, "stream": True, **ENDLESS}
    for path in (CHAT, f"/upstream/a{CHAT}"):
        link = launcher.send("POST", path, body, {"X-Conversation-Id": "one"})
        with contextlib.closing(link), link.getresponse() as stream:
            assert stream.readline()
        eventually(lambda: busy_slots(launcher) == 0, within=10)


def comparable(value):
    unsteady = ("id", "created", "timings", "id_slot", "generation_settings", "usage")
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if key not in unsteady}
    return value


def test_a_reply_that_is_joined_from_a_stream_is_the_servers_whole_reply(launcher):
    for path, body in [
        *(it for it in WHOLE if "completion" in it[0]),
        (CHAT, {"messages": HELLO, "n": 2}),
        (CHAT, {"messages": HELLO, "stop": [" Two."]}),
        (CHAT, {"messages": HELLO, "stop": ["Three. Four"]}),
        (CHAT, {"messages": HELLO, "max_tokens": 2}),
        (CHAT, {"messages": HELLO, "max_tokens": 2, "stop": ["Two. Four"]}),
        (CHAT, {"messages": HELLO, "logprobs": True, "top_logprobs": 1}),
        (CHAT, {"messages": HELLO, "return_progress": True}),
        ("/v1/completions", {"prompt": ["Hello", "Bye"]}),
        ("/completion", {"prompt": ["Hello", "Bye"]}),
        ("/completion", {"prompt": "Hello", "n_predict": 0}),
        ("/completion", {"prompt": "Hello", "return_tokens": True}),
    ]:
        body = {"model": "a", "cache_prompt": False, "temperature": 0, **body}
        ours, bare = (launcher.post(prefix + path, body).json for prefix in ("", "/upstream/a"))
        assert comparable(ours) == comparable(bare), (path, body)
        if "usage" in bare:
            assert ours["usage"].items() >= bare["usage"].items()


def test_a_joined_reply_is_bounded_by_the_header_timeout(launch, llama):
    launcher = launch(
        {"models": {"a": llama("Hi.", flags="-c 262144", timeouts={"responseHeader": 0.5})}}
    )
    assert launcher.chat("a", **ENDLESS).status == 504
