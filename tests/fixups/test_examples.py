"""What particular fixups make of particular requests. The corpus tests show that it renders."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.chat import tools
from launcher.dialects.openai.reply import ChatEncoder
from launcher.fixups import registry
from launcher.fixups.base import Fixup, ModelTraits, Phase, repair
from launcher.fixups.replies import registry as reply_registry
from launcher.fixups.schemas import walk
from launcher.fixups.schemas.grammar import simplify
from launcher.inputs import names as input_names
from tests.support.conversations import IMAGE, PEEK, answer, call, result, system, text, user
from tests.support.harness import HELLO, ROOT
from tests.support.replies import Passage

CALLING = answer("", tool_calls=[call("a")])


def fix(*names, traits=None, **request):
    chain = registry.chain({*registry.RULES, *names})
    repaired = repair({"messages": HELLO, **request}, chain, traits or ModelTraits())
    assert not repaired.failed
    return repaired


def fix_turns(messages, *names, **traits):
    return fix(*names, traits=ModelTraits(**traits), messages=messages).request["messages"]


def fix_schema(schema, *names):
    tool = tools.declare("t", "", {"type": "object", "properties": {"p": schema}})
    fixed = fix(*names, tools=[tool]).request["tools"][0]["function"]["parameters"]
    return fixed["properties"]["p"]


def test_a_late_system_turn_is_folded_in_where_it_stands():
    turns = [system("top"), user("u"), system("s1"), answer("a"), system("s2"), user("v")]
    assert fix_turns([*turns, CALLING, result("a", "r"), system("s3")], "late-system") == [
        *(system("top"), user("u\n\ns1"), answer("a"), user("s2\n\nv")),
        *(CALLING, result("a", "r\n\n[system]\ns3")),
    ]


def test_results_find_their_calls():
    calls = answer("", tool_calls=[call("a"), call(None), call("c")])
    turns = [user("u"), calls, user("wait"), result("stray", "second"), result("a", "first")]
    assert fix_turns(turns)[1:] == [
        answer("", tool_calls=[call("a"), call("stray"), call("c")]),
        *(result("a", "first"), result("stray", "second"), result("c", "(no result)")),
        user("wait"),
    ]


def test_a_late_result_is_not_given_to_another_call():
    turns = [user("u"), CALLING, user("v"), answer("", tool_calls=[call("b")]), result("a", "late")]
    assert fix_turns(turns)[-2:] == [result("b", "(no result)"), result("a", "late")]


@pytest.mark.parametrize(
    ("template", "said", "sent"),
    [
        ("x.split('</think>')", "b </think> c", "b < /think> c"),
        ("x.split('<end|>') y.split('<|go>')", "a <|go> b <end|> c", "a < |go> b < end|> c"),
        ("</think>", "a </think> b", "a </think> b"),
    ],
)
def test_a_tag_that_the_template_cuts_at_is_defused(template, said, sent):
    assert fix_turns([user("u"), answer(said), user("v")], template=template)[1] == answer(sent)


def test_media_stays_for_a_model_that_can_read_it():
    turns = [user([text("See:"), IMAGE])]
    assert fix_turns(turns, modalities={"vision": True}) == turns
    (fixed,) = fix_turns(turns, modalities={"vision": False})
    assert fixed == user([text("See:"), text("[image omitted: this model cannot read it]")])


def test_reasoning_replay():
    turns = [
        user("u"),
        answer("a", reasoning_content="1"),
        user("v"),
        answer("b", reasoning="2"),
        user("w"),
    ]

    def kept(*names):
        return [
            it["reasoning_content"] for it in fix_turns(turns, *names) if "reasoning_content" in it
        ]

    assert (kept(), kept("keep-last-reasoning"), kept("drop-reasoning")) == (["1", "2"], ["2"], [])


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (
            {"type": "string", "description": "A day.", "pattern": r"^\d{4}\-(?:a|b)$"},
            {
                "type": "string",
                "description": r"A day. (pattern: ^\d{4}\-(?:a|b)$)",
                "pattern": "^[0-9]{4}-(a|b)$",
            },
        ),
        (
            {"pattern": r"^[\w-.]é+$"},
            {"description": r"(pattern: ^[\w-.]é+$)", "pattern": r"^[A-Za-z0-9_\x2D.][é]+$"},
        ),
        ({"type": "array", "prefixItems": [{}]}, {"type": "array", "items": [{}]}),
        ({"not": {"$ref": "#/no"}}, {"description": '(not: {"$ref":"#/no"})'}),
        ({"pattern": "^(?!x).$"}, {"description": "(pattern: ^(?!x).$)"}),
        ({"minLength": 1, "maxLength": 2000}, {"minLength": 1, "description": "(maxLength: 2000)"}),
        (
            {"type": "ARRAY", "items": True},
            {"type": "array", "items": {"description": "Any value."}},
        ),
        ({"$ref": "https://example.com/s"}, {"description": "($ref: https://example.com/s)"}),
        ({"properties": {"pattern": {"type": "string"}}, "default": {"pattern": "("}}, None),
    ],
)
def test_a_constraint_that_leaves_the_grammar_stays_readable(schema, expected):
    assert fix_schema(schema) == (expected or schema)


def test_response_format_is_mended_too():
    schema = {"type": "string", "maxLength": 10**6}
    asked = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    assert (
        "maxLength"
        not in fix(response_format=asked).request["response_format"]["json_schema"]["schema"]
    )


def test_naming_one_type_does_not_narrow_the_grammar():
    fixed = fix_schema({"type": ["integer", "null"]}, "schema-one-type")
    assert fixed == {"type": "integer", "anyOf": [{"type": "integer"}, {"type": "null"}]}


def test_naming_one_type_does_not_double_each_level():
    schema = {"type": "string"}
    for _ in range(20):
        schema = {
            "anyOf": [{"type": ["object", "null"], "properties": {"p": schema}}, {"type": "null"}]
        }
    assert len(json.dumps(fix_schema(schema, "schema-one-type"))) < 3 * len(json.dumps(schema))


def test_a_reference_to_a_branch_survives_the_loss_of_the_branch_before_it():
    properties = {
        "a": {"anyOf": [{"not": {}}, {"type": "integer"}]},
        "b": {"$ref": "#/properties/a/anyOf/1"},
    }
    (tool,) = fix(tools=[tools.declare("t", "", {"properties": properties})]).request["tools"]
    root = tool["function"]["parameters"]
    assert walk.resolve(root["properties"]["b"]["$ref"], root) == {"type": "integer"}


@pytest.mark.parametrize("cyclic", [True, False])
def test_references_that_would_never_end_are_left_as_they_are(cyclic):
    def level(number):
        deeper = {"$ref": f"#/$defs/{0 if cyclic else number + 1}"}
        return {"type": "object", "properties": dict.fromkeys("abcdefgh", deeper)}

    root = level(0) | {"$defs": {str(n): level(n) for n in range(12)} | {"12": {"type": "null"}}}
    assert not fix("schema-inline-refs", tools=[tools.declare("t", "", root)]).applied


PIECES = [r"\d", r"\w", r"\-", r"\.", "a", "1", "[a-c]", r"[\w\-.]", "[^a]", "(", "(?:", ")", "|"]


@given(st.lists(st.sampled_from([*PIECES, "*", "+", "?", "{2}", "{1,3}"]), max_size=7), st.data())
def test_a_simplified_pattern_matches_what_the_original_did(pieces, data):
    pattern = f"^{''.join(pieces)}$"
    if simple := simplify(pattern):
        assert simplify(simple) == simple
        for source in (pattern, simple):
            example = data.draw(st.from_regex(re.compile(source, re.ASCII), fullmatch=True))
            assert all(re.fullmatch(it, example, re.ASCII) for it in (pattern, simple))


@pytest.mark.parametrize(
    ("template", "refused", "asked", "settings"),
    [
        ("reasoning_effort", (), {"reasoning_effort": "high"}, {"reasoning_effort": "high"}),
        ("reasoning_effort", (), {"reasoning": {"effort": "xhigh"}}, {"reasoning_effort": "high"}),
        ("reasoning_effort 'max'", (), {"reasoning_effort": "max"}, {"reasoning_effort": "max"}),
        ("reasoning_effort", (), {"reasoning_effort": "none"}, {"reasoning_effort": "low"}),
        (
            "reasoning_effort 'none'",
            ("low", "medium"),
            {"reasoning_effort": "low"},
            {"reasoning_effort": "high"},
        ),
        ("enable_thinking", (), {"reasoning_effort": "none"}, {"enable_thinking": False}),
        ("{% if thinking %}", (), {"thinking": {"type": "enabled"}}, {"thinking": True}),
        ("thinking_budget", (), {"enable_thinking": False}, {"thinking_budget": 0}),
        ("nothing of the kind", (), {"reasoning_effort": "high"}, None),
    ],
)
def test_reasoning_controls_reach_the_template_in_its_own_words(template, refused, asked, settings):
    fixed = fix(traits=ModelTraits(template, refused_efforts=refused), **asked).request
    assert fixed.get("chat_template_kwargs") == settings


def test_tool_choice_leaves_only_what_may_be_called():
    both = [PEEK, tools.declare("other", "", None)]
    named = fix(tools=both, tool_choice={"type": "function", "function": {"name": "peek"}}).request
    assert (named["tools"], named["tool_choice"]) == ([PEEK], "required")
    assert fix(tools=both, tool_choice="none").request == {"messages": HELLO}


def reply_to(repaired, name, arguments):
    made = {
        "id": "a",
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }
    reply = {"choices": [{"finish_reason": "tool_calls", "message": answer("", tool_calls=[made])}]}
    return ChatEncoder().whole(Passage(undoers=repaired.undoers()).events([reply]))["choices"][0]


def test_a_renamed_property_is_renamed_in_earlier_calls_and_gets_its_name_back():
    inner = {"type": "object", "properties": {"type": {}, "type_": {}, "free": {"type": "object"}}}
    root = {"properties": {"list": {"items": {"$ref": "#/$defs/I"}}}, "$defs": {"I": inner}}
    theirs = {"list": [{"type": 1, "type_": 2, "free": {"type": 3}}]}
    ours = {"list": [{"type__": 1, "type_": 2, "free": {"type": 3}}]}
    earlier = call("a") | {"function": {"name": "t", "arguments": json.dumps(theirs)}}
    turns = [*HELLO, answer("", tool_calls=[earlier])]

    repaired = fix("keyword-properties", messages=turns, tools=[tools.declare("t", "", root)])

    (sent,) = repaired.request["messages"][1]["tool_calls"]
    assert json.loads(sent["function"]["arguments"]) == ours
    (back,) = reply_to(repaired, "t", ours)["message"]["tool_calls"]
    assert json.loads(back["function"]["arguments"]) == theirs


def test_older_and_custom_tools_get_their_own_kind_of_call_back():
    choice = reply_to(fix(functions=[PEEK["function"]]), "peek", {})
    assert choice["finish_reason"] == "function_call"
    assert choice["message"] == answer("", function_call={"name": "peek", "arguments": "{}"})

    custom = fix(tools=[{"type": "custom", "custom": {"name": "patch"}}])
    (back,) = reply_to(custom, "patch", {"input": "a\nb"})["message"]["tool_calls"]
    assert back == {"id": "a", "type": "custom", "custom": {"name": "patch", "input": "a\nb"}}


def test_a_fixup_that_raises_is_recorded_and_skipped():
    broken = Fixup("broken", lambda request, traits: 1 / 0, registry.RULE)
    chain = [Phase((broken,)), *registry.chain({"merge-turns"})]
    repaired = repair({"messages": HELLO * 2}, chain, ModelTraits())
    assert (repaired.failed, repaired.applied) == (("broken",), ["merge-turns"])


def test_the_manual_lists_every_fixup_and_says_how_it_is_chosen():
    rows = re.findall(r"^\| `([a-z-]+)` \| (\w+) \|", (ROOT / "docs/fixups.md").read_text(), re.M)
    assert dict(rows).items() >= {(fixup.name, fixup.when) for fixup in registry.FIXUPS}
    assert dict(rows).keys() == {*registry.NAMES, *reply_registry.NAMES, *input_names.NAMES}
