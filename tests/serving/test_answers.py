"""The model's whole answer reaches real SDKs from a real llama-server, on each build."""

import json

import anthropic
import openai
import pytest

from tests.support.conversations import PEEK, user
from tests.support.harness import CHAT, ENDLESS, HELLO

MESSAGES = "/v1/messages"
TOOL = {"name": "peek", "input_schema": PEEK["function"]["parameters"]}
OPENING = "<tool_call>\n<function=peek>\n<parameter=path>\n"
CLOSING = "\n</parameter>\n</function>\n</tool_call>"
LINES = [f"{number} " + 'say("é\\n") ' * 170 for number in range(55)]
FILE = "".join(LINES)[:-1]
SCHEMA = {"type": "object", "properties": {"ok": {"const": 1}}, "required": ["ok"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}}


@pytest.fixture
def saying(launch, llama, each_recent_server):
    def start(*pieces, template="xml_calls", **keys):
        entry = llama(*pieces, template=template, binary=each_recent_server, **keys)
        return launch({"models": {"a": entry}})

    return start


def test_three_sdks_assemble_a_streamed_call_of_100_kb(saying):
    launcher = saying(OPENING, *LINES[:-1], LINES[-1][:-1], CLOSING)
    client = openai.OpenAI(base_url=f"{launcher.url}/v1", api_key="none")
    assert len(FILE.encode()) > 100_000

    with client.chat.completions.stream(model="a", messages=HELLO, tools=[PEEK]) as stream:
        deltas = sum(it.type == "tool_calls.function.arguments.delta" for it in stream)
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert (json.loads(call.function.arguments), deltas > 50) == ({"path": FILE}, True)

    tools = [{"type": "function", **PEEK["function"]}]
    with client.responses.stream(model="a", input="Go", tools=tools) as stream:
        deltas = sum(it.type == "response.function_call_arguments.delta" for it in stream)
        (call,) = stream.get_final_response().output
    assert (json.loads(call.arguments), deltas > 50) == ({"path": FILE}, True)

    claude = anthropic.Anthropic(base_url=launcher.url, api_key="none")
    with claude.messages.stream(model="a", messages=HELLO, tools=[TOOL], max_tokens=99) as stream:
        deltas = sum(it.type == "input_json" for it in stream)
        (call,) = stream.get_final_message().content
    assert (call.input, deltas > 50) == ({"path": FILE}, True)

    cut = launcher.chat("a", tools=[PEEK], stream=True, max_tokens=5)
    assert cut.events[-2]["choices"][0]["finish_reason"] == "length" and "tool_calls" in cut.text


def test_a_call_that_the_grammar_will_not_let_end_is_ended(saying):
    launcher = saying(OPENING, "a.txt", CLOSING.strip())
    for stream in (False, True):
        reply = launcher.chat("a", tools=[PEEK], stream=stream, logit_bias=[[100, 5]])
        assert reply.said[2:] == ([("peek", {"path": "a.txt"})], "tool_calls")


def test_a_stop_string_ends_only_the_answer_and_is_named(saying):
    launcher = saying("<think>\n", "Not at END yet.", "\n</think>\n\n", "One E", "ND two")
    for stream in (False, True):
        reply = launcher.chat("a", stop="END", stream=stream)
        assert (reply.said, "timings" in reply.text) == (
            ("Not at END yet.", "One", [], "stop"),
            False,
        )
    message = launcher.chat("a", MESSAGES, stop_sequences=["x", "END"], max_tokens=99).json
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "END")
    assert message["usage"]["output_tokens"] == 5


def test_messages_tell_the_input_at_the_start_and_a_full_context_at_the_end(saying):
    launcher = saying("One", flags="-c 512", filters={"setParams": ENDLESS})
    events = launcher.chat("a", MESSAGES, max_tokens=9999, stream=True).events
    start, end = events[0]["message"]["usage"], events[-2]
    assert start["input_tokens"] == end["usage"]["input_tokens"] > 0
    assert end["delta"]["stop_reason"] == "model_context_window_exceeded"
    assert launcher.chat("a", MESSAGES, max_tokens=9).json["stop_reason"] == "max_tokens"
    last = launcher.post("/v1/responses", {"model": "a", "input": "Go", "stream": True}).events[-1]
    assert last["response"]["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("stream", [False, True])
def test_with_tools_a_final_answer_still_follows_its_schema(saying, stream):
    launcher = saying("<think>\n", "Hmm.", "\n</think>\n\n", "Some prose.")
    signs = [[3 + ord(it), 5] for it in '{}"o:1']  # The grammar would allow endless white space.
    reply = launcher.chat(
        "a", tools=[PEEK], response_format=FORMAT, stream=stream, logit_bias=signs
    )
    assert (reply.said[0], json.loads(reply.said[1])) == ("Hmm.", {"ok": 1})


@pytest.mark.parametrize("name", ["get_page", "get-page"])
def test_tools_whose_names_differ_only_in_a_sign_are_kept_apart(saying, name):
    launcher = saying(OPENING.replace("peek", name), "a.txt", CLOSING)
    tools = [
        PEEK | {"function": PEEK["function"] | {"name": it}} for it in ("get_page", "get-page")
    ]
    assert launcher.chat("a", tools=tools, stream=True).said[2] == [(name, {"path": "a.txt"})]


@pytest.mark.parametrize("stream", [False, True])
def test_half_a_character_is_no_error(saying, stream):
    reply = saying("One").chat("a", logit_bias=[[3 + 0xA9, 100]], max_tokens=3, stream=stream)
    assert reply.said == ("", "\ufffd" * 3, [], "length")


def test_a_repaired_reply_is_recorded_with_the_models_own_text(saying):
    launcher = saying('{"name": "peek", ', '"arguments": {"path": "a.txt"}}')
    reply = launcher.post(CHAT, {"model": "a", "messages": [user("Go")], "tools": [PEEK]})
    assert reply.said == ("", "", [("peek", {"path": "a.txt"})], "tool_calls")
    diff = launcher.get("/api/captures/1/changes").json["reply_diff"]
    assert any(it[0] == "-" and '"content": "{' in it for it in diff)
    assert any(it[0] == "+" and '"name": "peek"' in it for it in diff)
