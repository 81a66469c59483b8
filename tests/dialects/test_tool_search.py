"""A tool search that the client runs is a function to the model."""

import pytest

from launcher.chat.events import Call
from tests.dialects.checking import RESPONSES
from tests.dialects.samples import FUNCTION, SCHEMA, translate
from tests.support.conversations import result
from tests.support.harness import HELLO

SEARCH = {"type": "tool_search", "execution": "client", "description": "D", "parameters": SCHEMA}
DEFERRED = FUNCTION | {"defer_loading": True}
BOX = {"type": "namespace", "name": "box", "tools": [DEFERRED]}


def translated(*items, tools=(SEARCH,), **fields):
    return translate(RESPONSES, {"input": [*HELLO, *items], "tools": list(tools), **fields})


def offered(translation):
    return [tool["function"]["name"] for tool in translation.request.get("tools", [])]


def search(*found, call_id="a", execution="client"):
    common = {"call_id": call_id, "execution": execution, "status": "completed"}
    return (
        {"type": "tool_search_call", "arguments": {"path": "x"}, **common},
        {"type": "tool_search_output", "tools": list(found), **common},
    )


def test_it_is_offered_with_its_description_and_schema():
    translation = translated()
    function = {"name": "tool_search", "description": "D", "parameters": SCHEMA}
    assert translation.request["tools"] == [{"type": "function", "function": function}]
    assert translation.dropped == ()


def test_what_it_found_is_offered_once_and_is_called_by_its_own_name():
    translation = translated(*search(DEFERRED, BOX), *search(BOX, call_id="b"))
    assert offered(translation) == ["tool_search", "peek", "box__peek"]
    _, asked, answered, *_ = translation.request["messages"]
    assert asked["tool_calls"][0]["function"] == {
        "name": "tool_search",
        "arguments": '{"path":"x"}',
    }
    assert answered == result(
        "a", "[tool peek is now available]\n[tool box__peek is now available]"
    )
    (item,) = translation.encoder.whole(Call("box__peek", "{}", "c").events())["output"]
    assert (item["type"], item["namespace"], item["name"]) == ("function_call", "box", "peek")


def test_a_search_that_found_nothing_says_so():
    assert translated(*search()).request["messages"][-1] == result("a", "[no tools were found]")


@pytest.mark.parametrize("searches", [[], [SEARCH], [{"type": "tool_search"}]])
def test_deferred_tools_are_offered_at_once(searches):
    assert offered(translated(tools=[DEFERRED, BOX, *searches]))[:2] == ["peek", "box__peek"]


def test_a_search_that_the_vendor_runs_is_not_offered_but_its_findings_are():
    items = search(BOX, call_id=None, execution="server")
    translation = translated(*items, tools=[{"type": "tool_search"}])
    assert offered(translation) == ["box__peek"]
    assert "tools[].type=tool_search" in translation.dropped
    assert "box__peek" in translation.request["messages"][-1]["content"]


def test_a_function_of_the_same_name_stays_apart():
    tools = [FUNCTION | {"name": "tool_search"}, SEARCH]
    translation = translated(tools=tools, tool_choice={"type": "tool_search"})
    assert translation.request["tool_choice"]["function"]["name"] == "tool_search_2"
    events = [it for name in offered(translation) for it in Call(name, "{}", name).events()]
    output = translation.encoder.whole(events)["output"]
    assert [item["type"] for item in output] == ["function_call", "tool_search_call"]


def test_a_configuration_update_withdraws_it():
    update = {"type": "configuration_update", "tools": {"remove": [{"type": "tool_search"}]}}
    assert offered(translated(update, tools=[SEARCH, FUNCTION])) == ["peek"]
