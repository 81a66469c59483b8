"""Reply fixups, on text that is cut into chunks at every place."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.chat import tools
from launcher.chat.events import Text, joined
from launcher.dialects.openai.reply import ChatEncoder
from launcher.fixups.replies import registry
from tests.dialects.checking import chunk
from tests.support.replies import Passage

PROPERTIES = {
    "path": {"type": "string"},
    "n": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "on": {"type": "boolean"},
    "list": {"type": "array"},
}
FUNCTIONS = tools.functions({"tools": [tools.declare("peek", "", {"properties": PROPERTIES})]})

JSON = '{"name": "peek", "arguments": {"path": "a"}}'
XML = "<function=peek>\n<parameter=path>\na\n</parameter>\n</function>"
TAGGED = f"<tool_call>\n{JSON}\n</tool_call>"
A = [("peek", {"path": "a"})]


def new_passage():
    return Passage(registry.RULES, FUNCTIONS)


def run(deltas, reason="stop"):
    chunks = [*(chunk(**delta) for delta in deltas), chunk(reason)]
    return heard(new_passage().events(chunks), reason)


def heard(events, reason="stop"):
    (choice,) = ChatEncoder().whole(events)["choices"]
    message = choice["message"]
    functions = [call["function"] for call in message.get("tool_calls", [])]
    assert (choice["finish_reason"] == "tool_calls") == (bool(functions) and reason != "length")
    calls = [(it["name"], json.loads(it["arguments"])) for it in functions]
    return message.get("reasoning_content", ""), message["content"], calls


def however_cut(text, key="content"):
    whole = run([{key: text}])
    assert run({key: character} for character in text) == whole
    for cut in range(len(text)):
        assert run([{key: text[:cut]}, {key: text[cut:]}]) == whole
    return whole


@pytest.mark.parametrize(
    ("text", "said", "calls"),
    [
        (JSON, "", A),
        (f"[{JSON}, {JSON}]", "", A * 2),
        (f"```json\n{JSON}\n```\n", "", A),
        (f"```xml\n{TAGGED}\n```", "", A),
        (
            json.dumps({"function": {"name": "peek", "arguments": '{"path": "a"}'}}),
            "",
            A,
        ),
        (f"Looking. {TAGGED}\n{TAGGED}", "Looking. ", A * 2),
        (f"{TAGGED}\nShall I go on?", "\nShall I go on?", A),
        (f"<tool_call>{JSON}", "", A),
        (f"{TAGGED} \r\nOK", " \r\nOK", A),
        (f"```json\n{JSON}\n{JSON}\n```", "", A * 2),
        (f"<tool_call>{XML.replace('</function>', '')}</tool_call>" * 2, "", A * 2),
        (f"<tool_call>{XML.replace('</parameter>' + chr(10), '')}</tool_call>", "", A),
        (XML.replace("\na\n", "\na\n<parameter=n>\n3\n"), "", [("peek", {"path": "a", "n": 3})]),
        (XML.replace("\na\n", "\nb</think>\n"), "", [("peek", {"path": "b</think>"})]),
        (f"```\nx = '```'\n```\n{TAGGED}", "```\nx = '```'\n```\n", A),
        (f"Looking.\n{XML}\n</tool_call>", "Looking.\n", A),
        ('<function=peek>{"path": "a"}</function>', "", A),
        ("<tool_call>peek<arg_key>path</arg_key><arg_value>a</arg_value></tool_call>", "", A),
        (f"[TOOL_CALLS][{JSON}]", "", A),
        ('So.[TOOL_CALLS]peek[CALL_ID]abc[ARGS]{"path": "a"}', "So.", A),
        (f"<|python_tag|>{JSON}", "", A),
        ('<|channel|>commentary to=functions.peek json<|message|>{"path": "a"}<|call|>', "", A),
        (f"Use `{TAGGED[:11]}` like so:\n{TAGGED}", f"Use `{TAGGED[:11]}` like so:\n", A),
    ],
)
def test_a_leaked_call_is_rescued(text, said, calls):
    assert however_cut(text) == ("", said, calls)


@pytest.mark.parametrize(
    "text",
    [
        "A plain answer, with a < and a { and a [link](x).",
        f"You could write {JSON}",
        f"{JSON} is how a call looks.",
        f"Like this:\n```json\n{JSON}\n```",
        f"Like this:\n```\n{TAGGED}\n```",
        f"Like this:\n{TAGGED}\nThat is all.",
        f"{TAGGED} is the form.",
        TAGGED.replace("peek", "ghost"),
        '{"name": "peek", "description": "Shows a file.", "parameters": {}}',
        '{"name": "peek"}',
        '{"name": "peek", "parameters": {"type": "object"}}',
        f"Like this:\n\n    <tool_call>{JSON}</tool_call>",
        f"> <tool_call>{JSON}</tool_call>",
        '{"form": "a</think>"}',
        "Write <think>x</think>, or **</think>**.",
        "<|channel|> opens a header and <|message|> the body.",
        '{"name": "Ada", "age": 36}',
        "```python\nprint(1)\n```",
        '<tool_call>{"name": "peek", "arguments": {"path": "a',
        "Close it with `</think>`, or with </think> alone. Then <think> again.",
        "The tag <|channel|> opens a header.",
        "  \n",
    ],
)
def test_prose_stays_prose(text):
    assert however_cut(text) == ("", text, [])


def test_values_take_the_types_of_the_schema():
    values = {"path": "007\n</parameter> x", "n": "5", "on": "True", "list": '["a"]', "other": "1"}
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    ((_, arguments),) = however_cut(f"<function=peek>\n{body}</function>")[2]
    assert arguments == values | {"n": 5, "on": True, "list": ["a"]}


def test_a_call_in_the_reasoning_counts_only_if_nothing_follows():
    assert however_cut(f"Hmm.\n{XML}\n", "reasoning_content") == ("Hmm.\n", "", A)
    assert run([{"reasoning_content": XML}, {"content": "No need."}]) == (XML, "No need.", [])
    assert run([{"reasoning_content": XML}], "length") == (XML, "", [])


@pytest.mark.parametrize(
    ("text", "thought", "said"),
    [
        ("\n<think>\nHmm.</think>\n\nYes.", "Hmm.", "Yes."),
        ("<|channel|>analysis<|message|>Hmm.<|channel|>final<|message|>Yes.", "Hmm.", "Yes."),
        ("[THINK]Hmm.", "Hmm.", ""),
        ("More.\n</think>\n\nYes.", "", "More.\nYes."),
        (
            "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
            "Hmm.",
            "Yes.",
        ),
    ],
)
def test_thoughts_are_sorted_out(text, thought, said):
    assert however_cut(text) == (thought, said, [])


def fragment(index, arguments):
    return {
        "tool_calls": [
            {"index": index, "id": "same", "function": {"name": "peek", "arguments": arguments}}
        ]
    }


def test_only_whole_calls_are_handed_over():
    assert run([fragment(0, {"path": "a"}), fragment(1, '{"path": "b')], "length") == ("", "", A)
    assert run([{"content": f"So. {TAGGED}{TAGGED[:40]}"}], "length") == ("", "So. ", A)
    assert run([{"content": f"{TAGGED}\nNow I wi"}], "length") == ("", "\nNow I wi", A)
    assert run([fragment(0, "")], "length") == ("", "", [])
    assert run([fragment(0, ""), fragment(1, "{}")])[2] == [("peek", {})] * 2
    assert run([fragment(0, '{"pa')], "tool_calls")[1:] == (
        "[an unfinished call to peek was withheld]",
        [],
    )


@pytest.mark.parametrize("text", ["Plain words", '{"answer": 1, ', "```python\nx", f"{JSON} and"])
def test_text_that_cannot_be_a_call_is_not_held_back(text):
    assert joined(new_passage().feed(chunk(content=text)), Text) == text


PIECES = [
    *("<parameter=n>", "</parameter>", "</function>", "peek>", "    ", ">"),
    *(
        JSON,
        XML,
        TAGGED,
        "<tool_call>",
        "</tool_call>",
        "[TOOL_CALLS]",
        "peek",
        "[ARGS]",
        "{}",
        "{",
    ),
    *("```", "`", "json", "\n", " ", "word", "<think>", "</think>", "<", "[", '"', ";", "x" * 300),
    *(
        "<|channel|>",
        "analysis",
        "<|message|>",
        "<|end|>",
        "<|start|>",
        "to=functions.",
        "<function=",
    ),
]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), st.data())
def test_any_text_gives_the_same_reply_wherever_it_is_cut(text, data):
    key = data.draw(st.sampled_from(["content", "reasoning_content"]))
    edges = [0, *sorted(data.draw(st.lists(st.integers(0, len(text))))), len(text)]
    reason = data.draw(st.sampled_from(["stop", "length"]))
    pieces = ({key: text[a:b]} for a, b in itertools.pairwise(edges))
    assert run(pieces, reason) == run([{key: text}], reason)


def test_a_call_lost_in_one_choice_leaves_the_other_alone():
    deltas = enumerate([fragment(0, '{"pa'), {"content": "Fine."}])
    both = {"choices": [{"index": n, "delta": it, "finish_reason": "stop"} for n, it in deltas]}
    reply = ChatEncoder().whole(new_passage().events([both]))
    said = [choice["message"]["content"] for choice in reply["choices"]]
    assert said == ["[an unfinished call to peek was withheld]", "Fine."]
