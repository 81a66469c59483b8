"""The reply fixups on any text in any split, and the request fixups on fields of any type."""

import copy
import itertools
import json

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from launcher.chat import codec, tools
from launcher.dialects.openai import request as openai
from launcher.errors import ApiError
from launcher.fixups import registry
from launcher.fixups.base import repair
from tests.fixups.strategies import sessions
from tests.fixups.test_properties import ODD_KEYS, ODD_VALUES, OPTIONAL, TRAITS, holders
from tests.fixups.test_replies import JSON, PIECES, TAGGED, XML, heard, new_passage, run
from tests.support.conversations import PEEK
from tests.support.harness import HELLO

CALLS = [
    *(JSON, XML, TAGGED, f"```json\n[{JSON}]\n```", f"<|python_tag|>{JSON}"),
    "<tool_call>peek<arg_key>n</arg_key><arg_value>1</arg_value></tool_call>",
    '[TOOL_CALLS]peek[CALL_ID]abc[ARGS]{"list": [1e999, "\\ud83d"]}',
    '<|start|>assistant<|channel|>commentary to=functions.peek<|message|>{"n": "1"}<|call|>',
    f"<think>{XML}</think>",
]


@st.composite
def damaged_calls(draw):
    text = "".join(draw(st.lists(st.sampled_from(CALLS), min_size=1, max_size=3)))
    for _ in range(draw(st.integers(0, 3))):
        at, removed = draw(st.integers(0, len(text))), draw(st.integers(0, 12))
        put_in = draw(st.sampled_from([*PIECES, " " * 5000]) | st.text(max_size=3))
        text = text[:at] + put_in + text[at + removed :]
    return text


@settings(max_examples=600)
@given(
    damaged_calls(),
    st.sampled_from(["content", "reasoning_content"]),
    st.sampled_from(["stop", "length"]),
    st.data(),
)
def test_a_damaged_call_gives_the_same_reply_wherever_it_is_cut(text, key, reason, data):
    edges = [0, *sorted(data.draw(st.lists(st.integers(0, len(text))))), len(text)]
    pieces = ({key: text[a:b]} for a, b in itertools.pairwise(edges))
    assert run(pieces, reason) == run([{key: text}], reason)


@settings(max_examples=400)
@given(damaged_calls().filter(lambda it: "think" not in it and "<|" not in it))
def test_text_with_no_call_in_it_comes_out_whole(text):
    _, said, calls = run([{"content": text}])
    assert calls or said == text


@settings(max_examples=200)
@given(damaged_calls())
def test_whatever_is_salvaged_is_a_whole_call(text):
    passage = new_passage()
    passage.feed_events(passage.decoder.parser_failed(text))
    assert all(name and type(it) is dict for name, it in heard(passage.gate.held[0])[2])


KEYS = [
    *(*ODD_KEYS, "tool_choice", "stop", "response_format", "json_schema", "function", "arguments"),
    *("parameters", "properties", "items", "anyOf", "allOf", "required", "$ref", "$defs", "enum"),
]
VALUES = [*ODD_VALUES, 1.5, [None], {"$ref": "#/properties"}, {"$ref": []}, ["array", {}]]


def assert_no_fixup_fails(request, names):
    repaired = repair(request, registry.chain({*registry.RULES, *names}), TRAITS)
    assert not repaired.failed
    assert codec.loads_object(codec.dumps(repaired.request))


@settings(max_examples=300)
@given(sessions(), st.sets(st.sampled_from(OPTIONAL)), st.data())
def test_no_fixup_fails_on_a_field_of_the_wrong_type(session, names, data):
    request = json.loads(json.dumps(session[1]))
    objects = [it for it in holders(request) if isinstance(it, dict)]
    for holder in data.draw(st.lists(st.sampled_from(objects), min_size=1, max_size=3)):
        key = data.draw(st.sampled_from([*holder, *KEYS]))
        holder[key] = copy.deepcopy(data.draw(st.sampled_from(VALUES)))
    try:
        openai.translate(request, None)
    except ApiError:
        reject()
    assert_no_fixup_fails(request, names)


OWN = {"$ref": "#/$defs/Own", "$defs": {"Own": {}}}


@pytest.mark.parametrize(
    "fields",
    [
        {"stop": 5},
        {"tool_choice": {"type": "allowed_tools", "allowed_tools": ["peek"]}},
        {"tool_choice": {"type": "allowed_tools", "tools": [1, {"function": "peek"}]}},
        {"tool_choice": {"type": "custom", "custom": "peek"}},
        {"tools": [tools.declare("t", "", {"properties": {"p": OWN}, "$defs": ["x"]})]},
    ],
)
def test_fields_that_a_fixup_once_failed_on(fields):
    assert_no_fixup_fails({"messages": HELLO, "tools": [PEEK], **fields}, OPTIONAL)
