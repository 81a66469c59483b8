"""What comes back: rescued calls, retries, overflow errors and keep-alives."""

import json

import anthropic
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.conversations import (
    CALL_PIECES,
    PEEK,
    THOUGHT_PIECES,
    answer,
    call,
    result,
    user,
)
from tests.support.harness import CHAT, HELLO, eventually, finish, standin

NOTES = [("peek", {"path": "notes.txt"})]
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@both_ways
def test_a_template_without_tools_completes_a_tool_loop(launch, llama, each_server, stream):
    launcher = launch(
        {"models": {"a": llama(*CALL_PIECES, template="alternating", binary=each_server)}}
    )
    turns = [*HELLO, answer("", tool_calls=[call("a")]), result("a", "RESULT")]
    reply = launcher.chat("a", tools=[PEEK], messages=turns, stream=stream)
    assert reply.said == ("", "Let me look.", NOTES, "tool_calls")
    assert "<tool_response>\nRESULT" in launcher.prompt("a")
    assert (
        "rescue-calls"
        in launcher.get("/api/metrics/activity").json["data"][0]["metadata"]["fixups"]
    )


def test_reasoning_stays_in_the_answer_if_the_user_asked_for_that(launch, llama):
    pieces = (*THOUGHT_PIECES, "Yes.")
    raw = llama(*pieces, template="alternating", flags="--reasoning-format none")
    launcher = launch({"models": {"a": llama(*pieces, template="alternating"), "raw": raw}})
    assert launcher.chat("a").said[:2] == ("Hmm.", "Yes.")
    assert launcher.chat("raw").said[:2] == ("", "".join(pieces))


@both_ways
def test_a_call_that_breaks_its_schema_is_retried_only_if_asked_and_only_so_often(
    launch, llama, stream
):
    entry = llama(*CALL_PIECES, template="alternating")
    launcher = launch({"models": {"a": entry}})
    schema = {"type": "object", "properties": {"path": {"enum": ["other.txt"]}}}
    strict = PEEK | {"function": {"name": "peek", "parameters": schema}}

    def complaints(tool):
        assert launcher.chat("a", tools=[tool], stream=stream).said[2:] == (NOTES, "tool_calls")
        return launcher.prompt("a").count("at $.path, 'notes.txt' is not one of ['other.txt']")

    assert complaints(strict) == 0
    launcher.reload({"models": {"a": entry | {"retries": 2}}})
    assert (complaints(strict), complaints(PEEK)) == (2, 0)


def test_the_sdk_sees_one_reply_across_retries_even_if_the_last_does_not_fit(launch, llama):
    entry = llama(*CALL_PIECES, template="alternating", flags="-c 1024", retries=5)
    launcher = launch({"models": {"a": entry}})
    strict = PEEK | {"function": {"name": "peek", "parameters": {"required": ["other"]}}}
    client = openai.OpenAI(base_url=f"{launcher.url}/v1", api_key="none")
    state = ChatCompletionStreamState()
    for piece in client.chat.completions.create(
        model="a", messages=HELLO, tools=[strict], stream=True
    ):
        state.handle_chunk(piece)
    message = state.get_final_completion().choices[0].message
    assert (message.role, [it.function.name for it in message.tool_calls]) == (
        "assistant",
        ["peek"],
    )
    assert message.content.count("Let me look.") > 1
    assert "the retry failed: context_length_exceeded" in launcher.log


def test_a_plain_answer_is_retried_only_when_a_call_was_required(launch, llama):
    launcher = launch({"models": {"a": llama("Just words.", template="alternating", retries=1)}})
    assert "retry" not in launcher.chat("a", tools=[PEEK]).fixups
    assert "retry" in launcher.chat("a", tools=[PEEK], tool_choice="required").fixups


@both_ways
def test_overflow_comes_back_in_each_vendors_words(launch, llama, each_server, stream):
    launcher = launch({"models": {"a": llama("Hi.", binary=each_server, flags="-c 256")}})
    long = [user("word " * 100)]
    client = openai.OpenAI(base_url=f"{launcher.url}/v1", api_key="none")
    for ask in (
        lambda: client.chat.completions.create(model="a", messages=long, stream=stream),
        lambda: client.responses.create(model="a", input=long),  # A stream gets an event.
        lambda: client.completions.create(model="a", prompt="word " * 100, stream=stream),
    ):
        with pytest.raises(
            openai.BadRequestError, match="maximum context length is 256 tokens"
        ) as caught:
            ask()
        assert caught.value.code == "context_length_exceeded"
    with pytest.raises(
        anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 256 maximum"
    ):
        anthropic.Anthropic(base_url=launcher.url, api_key="none").messages.create(
            model="a", messages=long, max_tokens=9, stream=stream
        )


def chunk(delta, reason=None):
    return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': reason}]})}\r\n\r\n"


def test_what_other_builds_send(launch):
    """Only Ollama's routes are translated for a stand-in, and so go through the chunk reader."""
    launcher = launch({"models": {"a": standin("a")}})

    def replay(script, piece=9999):
        sent = {"X-Script": json.dumps(script), "X-Piece": str(piece)}
        reply = launcher.chat("a", "/api/chat", sent)
        lines = [json.loads(line) for line in reply.text.splitlines()]
        return reply.status, [line.get("message") or line["error"] for line in lines]

    as_object = {"id": "a", "function": {"name": "peek", "arguments": {"path": "é"}}}
    script = (
        ":\n\n"
        + chunk({"content": "é"})
        + ":\n\n"
        + chunk({"tool_calls": [as_object]}, "tool_calls")
    )
    status, (said, calling, _) = whole = replay(script)
    assert (status, said["content"]) == (200, "é")
    assert calling["tool_calls"][0]["function"]["arguments"] == {"path": "é"}
    assert all(replay(script, piece) == whole for piece in (1, 2, 3, 7))

    overflow = {
        "code": 400,
        "message": "the request exceeds the available context size",
        "n_ctx": 8,
    }
    status, (message,) = replay(f"data: {json.dumps({'error': overflow})}\n\ndata: [DONE]\n\n")
    assert (status, "maximum context length is 8" in message) == (400, True)
    midway = json.dumps({"error": {"code": 500, "message": "Context size has been exceeded."}})
    assert (
        "maximum context length" in replay(chunk({"content": "a"}) + f"data: {midway}\n\n")[1][-1]
    )


def test_a_server_killed_mid_stream_fails_the_response(launch, llama):
    launcher = launch({"models": {"a": llama("Hi.")}})
    request = {
        "model": "a",
        "input": "Hi",
        "stream": True,
        "ignore_eos": True,
        "logit_bias": [[100, 100]],
    }
    stream = launcher.send("POST", "/v1/responses", request).getresponse()
    launcher.tree()[-1].kill()
    created, *_, last = finish(stream).events
    assert (last["type"], last["response"]["id"]) == ("response.failed", created["response"]["id"])


def slow_to_load(entry):
    return entry | {"cmd": f"sh -c 'sleep 1; exec {entry['cmd']}'"}


def test_keep_alives_are_of_each_dialects_kind_and_its_sdk_takes_them(launch, llama):
    launcher = launch({"keepAliveAfter": 0.2, "models": {"a": slow_to_load(llama("Hi."))}})
    asked = {
        CHAT: ": keep-alive\n\n: keep-alive\n\n",
        "/v1/messages": 'event: ping\ndata: {"type":"ping"}\n\nevent: ping\n',
        "/v1/responses": "event: keepalive\n",
        "/api/chat": '"content":""},"done":false}\n',
    }
    waiting = {path: launcher.begin_chat("a", path, input="Hi", stream=True) for path in asked}
    for path, sign in asked.items():
        text = finish(waiting[path].getresponse()).text
        assert text.index(sign) < text.index("Hi.")

    launcher.get("/unload")
    with openai.OpenAI(base_url=f"{launcher.url}/v1", api_key="none").responses.stream(
        model="a", input="Hi"
    ) as stream:
        assert stream.get_final_response().output_text == "Hi."
    launcher.get("/unload")
    with anthropic.Anthropic(base_url=launcher.url, api_key="none").messages.stream(
        model="a", messages=HELLO, max_tokens=9
    ) as stream:
        assert stream.get_final_text() == "Hi."


def test_a_long_prefill_is_kept_alive(launch, llama):
    launcher = launch({"keepAliveAfter": 0.02, "models": {"a": llama("Hi.")}})
    launcher.chat("a")
    reply = launcher.chat("a", messages=[user("word " * 3000)], stream=True)
    assert (reply.text.startswith(": keep-alive\n\n"), reply.said[1]) == (True, "Hi.")


def test_a_failure_has_its_status_until_keep_alives_begin_and_is_an_event_after(launch):
    config = {"models": {"a": {"cmd": "sh -c 'sleep 0.6; echo no luck' ${PORT}"}}}
    launcher = launch(config)
    assert launcher.chat("a", stream=True).status == 500
    launcher.reload(config | {"keepAliveAfter": 0.1})
    late = launcher.chat("a", stream=True)
    assert (late.status, "no luck" in late.events[0]["error"]["message"]) == (200, True)
    assert launcher.chat("a").status == 500
    eventually(lambda: not launcher.tree())
