"""A long call streams as it comes, and one that is cut off never passes for a finished one."""

import json

import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.chat.events import Call, CallArguments, CallEnd, CallStart, Finish, Text
from launcher.errors import bad_gateway
from tests.dialects import checking
from tests.dialects.checking import RESPONSES
from tests.dialects.samples import FUNCTION, translate

TOOLS = [
    FUNCTION,
    {"type": "custom", "name": "patch"},
    {"type": "tool_search", "execution": "client"},
]
each_kind = pytest.mark.parametrize("name", ["peek", "patch", "tool_search"])


def encoder():
    return translate(RESPONSES, {"model": "m", "input": "Hello", "tools": TOOLS}).encoder


def fed(lines, *events):
    return checking.events(RESPONSES, lines.feed(list(events)))


def streamed(name, pieces, kind="function"):
    """Returns the deltas that each piece gave at once, those at the end, and the finished item."""
    lines = encoder()
    fed(lines, CallStart(1, "a", name, kind))
    at_once = [deltas(fed(lines, CallArguments(1, piece))) for piece in pieces]
    ending = fed(lines, CallEnd(1), Finish("tool_calls"))
    ending += checking.events(RESPONSES, lines.finish())
    *_, whole, done, completed = ending
    assert completed["response"]["output"] == [done["item"]]
    key = "input" if name == "patch" else "arguments"
    assert whole[key] == done["item"][key]
    return at_once, deltas(ending), done["item"]


def deltas(events):
    return "".join(event.get("delta", "") for event in events)


def test_a_functions_arguments_stream_as_they_come():
    pieces = ['{"path": "', "a\\", 'nb"}']
    at_once, late, item = streamed("peek", pieces)
    assert (at_once, late, item["arguments"]) == (pieces, "", "".join(pieces))


@pytest.mark.parametrize(
    ("pieces", "kind", "expected"),
    [
        (
            ['{"inp', 'ut": "a\\', "nb\\ud83d", '\\ude00"', "}"],
            "function",
            ["", "a", "\nb", "😀", ""],
        ),
        (['{"input": "a\\ud83d', 'b"}'], "function", ["a", "\ud83db"]),
        (['{"input": ', '"a"}'], "custom", ['{"input": ', '"a"}']),
    ],
)
def test_a_custom_tools_text_streams_as_it_comes(pieces, kind, expected):
    at_once, late, item = streamed("patch", pieces, kind)
    assert (at_once, late, item["input"]) == (expected, "", "".join(expected))


@given(st.text(), st.booleans(), st.integers(1, 13))
def test_a_custom_tools_text_may_be_split_anywhere(text, is_ascii, size):
    arguments = json.dumps({"input": text, "more": "x" * 20}, ensure_ascii=is_ascii)
    pieces = [arguments[at : at + size] for at in range(0, len(arguments), size)]
    at_once, late, item = streamed("patch", pieces)
    assert ("".join(at_once), late, item["input"]) == (text, "", text)


@pytest.mark.parametrize(
    ("arguments", "text"), [('{"why": "b", "input": "a"}', "a"), ("plain " * 99, "plain " * 99)]
)
def test_a_custom_tools_text_in_another_shape_comes_at_the_end(arguments, text):
    at_once, late, item = streamed("patch", arguments)
    assert ("".join(at_once), late, item["input"]) == ("", text, text)


def broken_off(name, arguments='{"input": "a'):
    whole = Call("peek", "{}", "whole").events()
    return [Text("Hi."), *whole, CallStart(1, "cut", name), CallArguments(1, arguments)]


@each_kind
@pytest.mark.parametrize(
    ("arguments", "ending", "reason"),
    [
        ('{"input": "a', [Finish("length")], "max_output_tokens"),
        ('{"input": "a"}', [Finish("length")], "max_output_tokens"),
        ('{"input": "a', [CallEnd(1), Finish("length")], "max_output_tokens"),
        ("", [CallEnd(1), Finish("length")], "max_output_tokens"),
        ('{"input": "a', [Finish("stop")], None),
        ('{"input": "a', [Text("More."), Finish("stop")], None),
    ],
)
def test_a_call_that_is_cut_off_is_never_done_or_stored(name, arguments, ending, reason):
    reply, lines, at_once = [*broken_off(name, arguments), *ending], encoder(), encoder()
    events = fed(lines, *reply) + checking.events(RESPONSES, lines.finish())
    of_the_call = [event["type"] for event in events if event.get("output_index") == 2]
    assert of_the_call[0] == "response.output_item.added"
    assert not any(kind.endswith(".done") for kind in of_the_call)
    assert events[-1]["type"] == "response.incomplete"
    for response, source in ((events[-1]["response"], lines), (at_once.whole(reply), at_once)):
        assert response["status"] == "incomplete"
        assert response["incomplete_details"].get("reason") == reason
        assert [it["call_id"] for it in response["output"] if "call_id" in it] == ["whole"]
        stored = json.dumps(source.items_to_store())
        assert ('"whole"' in stored, '"cut"' in stored) == (True, False)


@each_kind
def test_a_call_that_an_error_breaks_off_is_never_done_or_stored(name):
    lines = encoder()
    events = fed(lines, *broken_off(name))
    events += checking.events(RESPONSES, lines.fail(bad_gateway("It died.")))
    assert {it["output_index"] for it in events if it["type"].endswith(".done")} == {0, 1}
    assert (events[-1]["type"], lines.items_to_store()) == ("response.failed", {})


def test_a_whole_call_is_kept_though_the_limit_follows_it():
    response = encoder().whole([*Call("peek", "{}", "a").events(), Finish("length")])
    assert (response["status"], response["output"][0]["status"]) == ("incomplete", "completed")


@pytest.mark.parametrize("name", ["peek", "patch"])
@pytest.mark.parametrize("is_whole", [True, False])
def test_the_sdk_assembles_a_long_call(name, is_whole):
    text, lines = 'A "line".\n' * 10_000, encoder()
    arguments = json.dumps({"input": text})
    reply = [CallStart(1, "a", name)]
    reply += (CallArguments(1, arguments[at : at + 999]) for at in range(0, len(arguments), 999))
    reply += [CallEnd(1), Finish("tool_calls")] if is_whole else [Finish("length")]
    data = lines.feed(reply) + lines.finish()
    answer = httpx2.Response(200, content=data, headers={"Content-Type": "text/event-stream"})
    http = httpx2.Client(transport=httpx2.MockTransport(lambda request: answer))
    client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=http)
    with client.responses.stream(model="m", input="Hello") as stream:
        events = list(stream)
    heard = "".join(event.delta for event in events if event.type.endswith(".delta"))
    assert heard == (text if name == "patch" else arguments)
    assert len(events[-1].response.output) == is_whole
