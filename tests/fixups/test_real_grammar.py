"""What a real llama-server lets a scripted model say, once the request has been repaired.

Thinking is off throughout, since a thought can leave the grammar off and make a test pass.
"""

import json

import pytest

from launcher.chat import tools
from tests.support.conversations import CALL_PIECES, PEEK, answer, call, result, text, user
from tests.support.harness import HELLO
from tests.support.projector import picture, write_projector
from tests.support.scripted_gguf import as_pieces

NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}, "max_tokens": 60}
STRING = {"type": "string"}


def holding(**members):
    return {"type": "object", "properties": members, "required": [*members]}


def as_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


ARGUMENTS = {"url": "x.org", "args": {"city": "Oslo"}}
OPEN = {"type": "object", "properties": {}}
PAGE, FILE = holding(url=STRING, args=holding(city=STRING)), holding(file=STRING)
ROOTS = {
    "oneOf": {"type": "object", "oneOf": [FILE, PAGE]},
    "anyOf of references": {
        "anyOf": [{"$ref": "#/$defs/File"}, {"$ref": "#/$defs/Page"}],
        "$defs": {"File": FILE, "Page": PAGE},
    },
    "$ref": {"$ref": "#/definitions/Page", "definitions": {"Page": PAGE}},
    "allOf": {"allOf": [holding(url=STRING), holding(args=OPEN) | {"required": []}]},
    "shared and alternative": holding(url=STRING) | {"oneOf": [FILE, holding(args=OPEN)]},
    "a later shared name": {"anyOf": [holding(args=OPEN, file=STRING), PAGE]},
    "empty properties": holding(url=STRING, args=OPEN),
    "values of any type": holding(url=STRING, args={"type": "object", "additionalProperties": {}}),
    "referred to": holding(url=STRING, args={"$ref": "#/$defs/O"}) | {"$defs": {"O": OPEN}},
}


def as_json(arguments):
    return f"<tool_call>\n{json.dumps({'name': 'act', 'arguments': arguments})}\n</tool_call>"


def as_xml(arguments):
    values = {key: it if isinstance(it, str) else json.dumps(it) for key, it in arguments.items()}
    written = "".join(f"<parameter={key}>\n{it}\n</parameter>\n" for key, it in values.items())
    return f"<tool_call>\n<function=act>\n{written}</function>\n</tool_call>"


@pytest.fixture(params=["tools", pytest.param("Qwen3.5-4B", marks=pytest.mark.corpus)])
def calling(request, launch, llama, each_recent_server):
    """Starts a model that calls `act`, in JSON or in XML."""

    def start(arguments):
        template, write = request.param, as_json
        if template != "tools":
            template = request.getfixturevalue("corpus") / f"templates/{template}.jinja"
            write = as_xml
        entry = llama(*as_pieces(write(arguments)), template=template, binary=each_recent_server)
        return launch({"models": {"a": entry}})

    return start


def both_ways(launcher, **request):
    whole, streamed = (
        launcher.chat("a", **NO_THINKING | request, stream=it).said for it in (False, True)
    )
    assert whole == streamed
    return whole


def test_a_call_keeps_its_arguments_whatever_the_shape_of_the_schema(calling):
    launcher = calling(ARGUMENTS)
    for name, root in ROOTS.items():
        said = both_ways(launcher, tools=[tools.declare("act", "Does it.", root)])
        assert said == ("", "", [("act", ARGUMENTS)], "tool_calls"), name
    # This shows that the grammar is on.
    other = launcher.chat("a", **NO_THINKING, tools=[tools.declare("act", "Does it.", FILE)])
    assert ("act", ARGUMENTS) not in other.said[2]


def test_a_tool_may_take_arguments_of_any_name(calling):
    launcher = calling({"named_arguments": ARGUMENTS})
    tool = tools.declare("act", "Does it.", OPEN | {"additionalProperties": True})
    assert both_ways(launcher, tools=[tool])[2] == [("act", ARGUMENTS)]


@pytest.fixture(
    params=[
        "tools",
        *(
            pytest.param(name, marks=pytest.mark.corpus)
            for name in ("Qwen-Qwen3-0.6B", "Qwen3.5-4B")
        ),
    ]
)
def template(request):
    if request.param == "tools":
        return request.param
    return request.getfixturevalue("corpus") / f"templates/{request.param}.jinja"


def test_any_request_for_json_gets_json(launch, llama, each_recent_server, template):
    entry = llama("Sure, here: ", '{"ok": 1}', template=template, binary=each_recent_server)
    launcher = launch({"models": {"a": entry}})
    assert both_ways(launcher, json_schema=None)[1] == 'Sure, here: {"ok": 1}'
    # The script has no way into JSON, so the braces are favoured, but far less than its own words.
    nudge = {"logit_bias": [["{", 20], ["}", 30]]}
    assert both_ways(launcher, **nudge)[1].startswith("Sure")
    for asked in (
        {"response_format": {"type": "json_object"}},
        {"response_format": {"type": "json_object", "schema": {}}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "r"}}},
        as_format({}),
        {"json_schema": {}},
    ):
        assert type(json.loads(both_ways(launcher, **asked, **nudge)[1])) is dict, asked


def test_an_open_answer_is_filled_in_every_dialect(launch, llama, each_recent_server):
    launcher = launch({"models": {"a": llama('{"ok"', ": 1}", binary=each_recent_server)}})
    assert both_ways(launcher, **as_format(OPEN))[1] == '{"ok": 1}'
    reply = launcher.chat("a", "/api/chat", format="json", think=False, stream=False)
    assert (reply.json["message"]["content"], "format-fields" in reply.fixups) == (
        '{"ok": 1}',
        True,
    )


def test_a_prefill_is_continued_under_a_schema(launch, llama, each_server):
    launcher = launch({"models": {"a": llama("Oslo", '" }', binary=each_server)}})
    shape = holding(city={"type": "string", "description": "A capital."})
    for asked in (as_format(shape), {"json_schema": shape}):
        for prefill in ('{"city": "', 'Here it is: {"city": "'):
            said = both_ways(launcher, messages=[*HELLO, answer(prefill)], **asked)
            assert said[1].endswith('Oslo" }')
            assert "A capital." in launcher.prompt("a")


def test_a_stream_with_tools_has_its_logprobs(launch, llama, each_server):
    launcher = launch({"models": {"a": llama(*CALL_PIECES, binary=each_server)}})
    asked = {"tools": [PEEK], "logprobs": True, "top_logprobs": 2, "stream": True}
    reply = launcher.chat("a", **NO_THINKING, **asked)
    assert reply.said[2] == [("peek", {"path": "notes.txt"})]
    choices = (choice for chunk in reply.events[:-1] for choice in chunk["choices"])
    scored = [it for choice in choices for it in (choice.get("logprobs") or {}).get("content", [])]
    assert {"Let me look.", '"notes'} <= {it["token"] for it in scored}
    assert {len(it["top_logprobs"]) for it in scored} == {2}


def test_a_penalty_may_cover_the_whole_context(launch, llama, each_server):
    launcher = launch({"models": {"a": llama("Hi.", binary=each_server)}})
    windows = {"repeat_last_n": -1, "dry_penalty_last_n": -1}
    assert both_ways(launcher, **windows)[1] == "Hi."
    (slot,) = launcher.get("/upstream/a/slots").json
    assert [slot["params"][key] for key in windows] == [16384, 16384]
    reply = launcher.chat("a", "/api/chat", options={"repeat_last_n": -1}, stream=False)
    assert reply.json["message"]["content"] == "Hi."


def test_the_media_marker_may_be_quoted_anywhere(launch, llama, each_server, tmp_path):
    write_projector(tmp_path / "projector.gguf")
    entry = llama("Hi.", binary=each_server, flags=f"--mmproj {tmp_path / 'projector.gguf'}")
    launcher = launch({"models": {"a": entry}})
    marker = launcher.get("/upstream/a/props").json.get("media_marker", "<__media__>")
    escaped = call("b", marker)
    escaped["function"]["arguments"] = escaped["function"]["arguments"].replace("<", r"\u003c")
    messages = [
        user([text(f"What is {marker}?"), picture(9), text("Look it up.")]),
        answer(marker, reasoning_content=marker, tool_calls=[call("a", marker), escaped]),
        *(result("a", marker), result("b", "Nothing.")),
    ]
    offered = [tools.declare("peek", f"Shows {marker}.", PEEK["function"]["parameters"])]
    reply = launcher.chat("a", messages=messages, tools=offered, max_tokens=1)
    assert (reply.status, "media-marker" in reply.fixups) == (200, True), reply.text
    assert launcher.prompt("a").count(f" {marker[1:]}") == 7
