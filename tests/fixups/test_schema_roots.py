"""What becomes of a tool whose parameters are not plainly listed."""

import json

import pytest

from launcher.chat import tools
from launcher.chat.events import Call
from tests.fixups.test_examples import fix, fix_schema
from tests.support.conversations import answer, call, result, user

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
OPEN = {"type": "object", "properties": {}}


def holding(**members):
    return {"type": "object", "properties": members, "required": [*members]}


def fix_root(root):
    repaired = fix(tools=[tools.declare("t", "", root)])
    return tools.functions(repaired.request)["t"]["parameters"]


def test_alternatives_stay_beside_a_list_of_all_their_parameters():
    get = holding(action={"const": "get"}, key=STRING)
    put = holding(action={"enum": ["put", "add"]}, key=INTEGER, value=STRING)
    assert fix_root({"oneOf": [get, put, {"type": "null"}]}) == {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["get", "put", "add"]},
            "key": {"anyOf": [STRING, INTEGER]},
            "value": STRING,
        },
        "required": ["action", "key"],
        "oneOf": [get, put],
    }


def test_each_alternative_gets_the_parameters_that_all_share():
    root = fix_root(holding(id=STRING) | {"anyOf": [holding(a=STRING), holding(b=STRING)]})
    assert root["anyOf"] == [holding(id=STRING, a=STRING), holding(id=STRING, b=STRING)]
    assert ([*root["properties"]], root["required"]) == (["id", "a", "b"], ["id"])


def test_parts_are_merged_and_a_constraint_that_gives_way_stays_readable():
    first = holding(n=INTEGER | {"minimum": 1})
    second = {"properties": {"n": {"minimum": 5}, "note": STRING}}
    root = fix_root({"allOf": [first, second]})
    merged = INTEGER | {"minimum": 5, "description": "(minimum: 1)"}
    assert root == holding(n=merged, note=STRING) | {"required": ["n"]}


def test_only_the_definitions_that_are_still_needed_stay():
    node = holding(next={"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]})
    top = holding(first={"$ref": "#/$defs/Node"})
    root = fix_root({"$ref": "#/$defs/Top", "$defs": {"Top": top, "Node": node}})
    assert root == top | {"$defs": {"Node": node}}


def test_too_many_alternatives_still_have_their_parameters_listed():
    pairs = [{"anyOf": [holding(**{f"{side}{n}": STRING}) for side in "ab"]} for n in range(40)]
    root = fix_root({"allOf": pairs})
    assert (len(root["properties"]), root["allOf"]) == (80, pairs)


def test_a_root_that_leads_back_to_itself_has_its_parameters_listed():
    loop = {"anyOf": [{"$ref": "#/$defs/Loop"}, holding(a=STRING)]}
    assert fix_root({"$ref": "#/$defs/Loop", "$defs": {"Loop": loop}})["properties"] == {
        "a": STRING
    }


@pytest.mark.parametrize(
    ("schema", "others"),
    [
        (OPEN, True),
        (OPEN | {"type": ["object", "null"]}, True),
        ({"additionalProperties": {}}, True),
        ({"patternProperties": {"^a": STRING}, "additionalProperties": False}, True),
        (OPEN | {"additionalProperties": False}, False),
        (OPEN | {"additionalProperties": STRING}, STRING),
        (holding(a=STRING), None),
    ],
)
def test_an_object_that_lists_no_member_may_have_any(schema, others):
    assert (
        fix_schema({"type": "array", "items": schema})["items"].get("additionalProperties")
        == others
    )


def test_a_tool_with_empty_properties_takes_no_arguments():
    assert fix_root(OPEN) is OPEN


def test_free_arguments_are_wrapped_in_earlier_calls_and_unwrapped_in_the_reply():
    turns = [user("u"), answer("", tool_calls=[call("a", "x")]), result("a", "r")]
    tool = tools.declare("peek", "", OPEN | {"additionalProperties": STRING})
    repaired = fix(messages=turns, tools=[tool])
    sent = repaired.request["messages"][1]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(sent) == {"named_arguments": {"path": "x"}}
    (undo,) = repaired.undoers()
    for arguments in (sent, '{"path":"x"}'):
        assert undo(Call("peek", arguments, "a")).arguments == '{"path":"x"}'
    assert undo(Call("other", sent, "a")).arguments == sent
