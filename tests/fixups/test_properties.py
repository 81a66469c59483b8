"""The promises of `Fixup`, held for each one and for any chain of them."""

import copy
import itertools
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.fixups import registry, shortcuts
from launcher.fixups.base import ModelTraits, Scope, repair
from tests.fixups.strategies import MARKER, sessions
from tests.support.conversations import PEEK, answer, call, result, system, user

TARGET = ModelTraits(
    "<|channel|> enable_thinking reasoning_effort text.split('</think>')",
    {"vision": True},
    recall=lambda call: "recalled" if str(call.get("id")).endswith("7") else None,
)
FORGETFUL = ModelTraits(TARGET.template, TARGET.modalities)  # ids in an output are not the client's
FIXUPS = registry.chain(registry.NAMES)
OPTIONAL = sorted(set(registry.NAMES) - registry.RULES)
# Their losses are of things that the generated requests do not hold, so they are checked too.
LOSE_ONLY_OTHER_THINGS = {"billing-header", "unsupported-media", "tool-types", "tool-choice"}


def found(pattern, request):
    return set(re.findall(pattern, json.dumps(request)))


def check(chain, earlier, later):
    def run(request, target=TARGET):
        repaired = repair(request, chain, target)
        assert not repaired.failed
        return repaired.request

    untouched = copy.deepcopy(later)
    output = run(later)
    assert later == untouched, "it changed its input"
    names = {fixup.name for fixup in chain}
    # A second pass would take the text that was moved for reasoning, and drop it.
    if not ("text-into-reasoning" in names and names & {*registry.BY_REASONING_REPLAY.values()}):
        assert run(output, FORGETFUL) == output, "it is not idempotent"
    if all(not it.loses_text or it.name in LOSE_ONLY_OTHER_THINGS for it in chain):
        assert found(MARKER, later) <= found(MARKER, output), "it lost text"
    assert found(r"own_\w+", later) <= found(r"own_\w+", output), "it lost unknown fields"
    if all(it.prefix_stable for it in chain):
        before = run(earlier)
        start = output | {"messages": output["messages"][: len(before["messages"])]}
        assert start == before, "it is not prefix-stable"
    return output


@settings(max_examples=100)
@given(sessions())
def test_each_fixup(session):
    """A fixup may rely on the rules before it, which make a request well formed."""
    for fixup in FIXUPS:
        output = check([fixup], *session)
        assert (fixup.apply(session[1], TARGET) is session[1]) == (output == session[1]), fixup.name
        assert fixup.apply(output, TARGET) is output, fixup.name
        if fixup.name in registry.RULES:
            session = [fixup.apply(request, TARGET) for request in session]


@settings(max_examples=300)
@given(sessions(), st.sets(st.sampled_from(OPTIONAL)) | st.just(set(OPTIONAL)), st.booleans())
def test_any_chain(session, names, only_harmless):
    chain = registry.chain(registry.RULES | names)
    if only_harmless:
        chain = [
            it
            for it in chain
            if it.name in registry.RULES or (it.prefix_stable and not it.loses_text)
        ]
    check(chain, *session)


ODD_VALUES = [
    None,
    "",
    "b",
    "\ud83d",
    '"\\ud83d"',
    '{"a":"\\ud83d"}',
    "[]",
    0,
    True,
    [],
    {},
    [{}],
    ["x"],
]
ODD_VALUES += ["tool", "assistant", "function", "custom", [{"type": "image_url", "image_url": {}}]]
ODD_KEYS = [
    "name",
    "content",
    "tool_calls",
    "reasoning",
    "reasoning_content",
    "function_call",
    "type",
]


def holders(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from holders(child)


def assert_no_shortcut_shows(request, chain):
    plain = [replace(fixup, scope=Scope.ANYTHING) for fixup in chain]
    expected = repair(request, plain, TARGET)
    for _ in range(2):  # the second time from memory
        repaired = repair(request, chain, TARGET)
        assert (repaired.request, repaired.applied) == (expected.request, expected.applied)


@settings(max_examples=150)
@given(sessions(), st.sets(st.sampled_from(OPTIONAL)))
def test_shortcuts_change_no_result(session, names):
    chain = registry.chain(registry.RULES | names)
    assert_no_shortcut_shows(session[1], chain)
    assert_no_shortcut_shows(repair(session[1], chain, TARGET).request, chain)


def test_a_shortcut_hides_no_removed_field():
    hosted = {"messages": [user("Hi")], "tools": [{"type": "web_search"}], "tool_choice": "auto"}
    assert_no_shortcut_shows(hosted, FIXUPS)


def test_any_one_flaw_in_regular_turns_is_seen_through_the_shortcuts():
    calls = answer("", tool_calls=[call("a"), call("b")], reasoning_content="Hm")
    regular = [user([{"type": "text", "text": "Hi"}]), calls, result("a", "A"), result("b", "B")]
    assert shortcuts.are_regular(regular)
    chain = registry.chain({*registry.RULES, "unknown-roles", "orphan-results"})
    for index, holder in enumerate(holders(regular)):
        keys = {*holder, *ODD_KEYS} if isinstance(holder, dict) else range(len(holder))
        for key, value in itertools.product(keys, [*ODD_VALUES, ...]):
            flawed = [*holders(messages := copy.deepcopy(regular))][index]
            flawed[key] = value
            if value is ...:
                del flawed[key]
            if shortcuts.are_regular(messages):
                assert_no_shortcut_shows({"messages": messages}, chain)


@pytest.mark.parametrize("tail", [[], [answer("", tool_calls=[call("a")]), result("a", "Text.")]])
def test_the_rules_leave_an_ordinary_request_alone(tail):
    request = {"messages": [system("Be brief."), user("Hello"), *tail], "tools": [PEEK]}
    assert repair(request, registry.chain(registry.RULES), TARGET).request is request
