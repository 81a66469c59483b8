"""The promises of `Fixup`, held for each one and for any chain of them."""

import copy
import itertools
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.fixups import fast_paths, registry
from launcher.fixups.base import ModelTraits, Phase, repair
from tests.fixups.strategies import MARKER, sessions
from tests.support.conversations import PEEK, answer, call, result, system, user

TRAITS = ModelTraits(
    "<|channel|> enable_thinking reasoning_effort text.split('</think>')",
    {"vision": True},
    context=4096,
    media_marker="<__media__>",
    recall=lambda call: "recalled" if str(call.get("id")).endswith("7") else None,
)
FORGETFUL = replace(TRAITS, recall=None)  # ids in an output are not the client's
OPTIONAL = sorted(set(registry.NAMES) - registry.RULES)
# Their losses are of things that the generated requests do not hold, so they are checked too.
LOSE_ONLY_OTHER_THINGS = {"billing-header", "unsupported-media", "tool-types", "tool-choice"}


def found(pattern, request):
    return set(re.findall(pattern, json.dumps(request)))


def check(names, earlier, later):
    chain = registry.chain(names)
    fixups = [fixup for phase in chain for fixup in phase.fixups]

    def run(request, traits=TRAITS):
        repaired = repair(request, chain, traits)
        assert not repaired.failed
        return repaired.request

    untouched = copy.deepcopy(later)
    output = run(later)
    assert later == untouched, "it changed its input"
    # A second pass would take the text that was moved for reasoning, and drop it.
    if not ("text-into-reasoning" in names and names & {*registry.BY_REASONING_REPLAY.values()}):
        assert run(output, FORGETFUL) == output, "it is not idempotent"
    if all(not it.loses_text or it.name in LOSE_ONLY_OTHER_THINGS for it in fixups):
        assert found(MARKER, later) <= found(MARKER, output), "it lost text"
    assert found(r"own_\w+", later) <= found(r"own_\w+", output), "it lost unknown fields"
    if all(it.prefix_stable for it in fixups):
        before = run(earlier)
        start = output | {"messages": output["messages"][: len(before["messages"])]}
        assert start == before, "it is not prefix-stable"
    return output


@settings(max_examples=100)
@given(sessions())
def test_each_fixup(session):
    """A fixup may rely on the rules before it, which make a request well formed."""
    for fixup in registry.FIXUPS:
        output = check({fixup.name}, *session)
        assert (fixup.apply(session[1], TRAITS) is session[1]) == (output == session[1]), fixup.name
        assert fixup.apply(output, TRAITS) is output, fixup.name
        if fixup.name in registry.RULES:
            session = [fixup.apply(request, TRAITS) for request in session]


@settings(max_examples=300)
@given(sessions(), st.sets(st.sampled_from(OPTIONAL)) | st.just(set(OPTIONAL)), st.booleans())
def test_any_chain(session, names, only_harmless):
    if only_harmless:
        names = names & {
            it.name for it in registry.FIXUPS if it.prefix_stable and not it.loses_text
        }
    check(registry.RULES | names, *session)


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


def assert_no_fast_path_shows(request, chain):
    plain = [Phase(phase.fixups) for phase in chain]
    expected = repair(request, plain, TRAITS)
    for _ in range(2):  # the second time from memory
        repaired = repair(request, chain, TRAITS)
        assert (repaired.request, repaired.applied) == (expected.request, expected.applied)


@settings(max_examples=150)
@given(sessions(), st.sets(st.sampled_from(OPTIONAL)))
def test_fast_paths_change_no_result(session, names):
    chain = registry.chain(registry.RULES | names)
    assert_no_fast_path_shows(session[1], chain)
    assert_no_fast_path_shows(repair(session[1], chain, TRAITS).request, chain)


def test_a_fast_path_hides_no_removed_field():
    hosted = {"messages": [user("Hi")], "tools": [{"type": "web_search"}], "tool_choice": "auto"}
    assert_no_fast_path_shows(hosted, registry.chain(registry.NAMES))


def test_a_fast_path_hides_no_change_to_a_system_prompt_or_a_choice_of_tools():
    prompt = {"role": "developer", "content": "x-anthropic-billing-header: a=1;\nBe brief."}
    for choice in ("auto", "none", {"type": "function", "function": {"name": "peek"}}):
        request = {"messages": [user("Hi"), prompt], "tools": [PEEK], "tool_choice": choice}
        assert_no_fast_path_shows(request, registry.chain(registry.NAMES))


def test_any_one_flaw_in_regular_turns_is_seen_through_the_fast_paths():
    calls = answer("", tool_calls=[call("a"), call("b")], reasoning_content="Hm")
    regular = [user([{"type": "text", "text": "Hi"}]), calls, result("a", "A"), result("b", "B")]
    assert fast_paths.are_regular(regular)
    chain = registry.chain({*registry.RULES, "unknown-roles", "orphan-results"})
    for index, holder in enumerate(holders(regular)):
        keys = {*holder, *ODD_KEYS} if isinstance(holder, dict) else range(len(holder))
        for key, value in itertools.product(keys, [*ODD_VALUES, ...]):
            flawed = [*holders(messages := copy.deepcopy(regular))][index]
            flawed[key] = value
            if value is ...:
                del flawed[key]
            if fast_paths.are_regular(messages):
                assert_no_fast_path_shows({"messages": messages}, chain)


@pytest.mark.parametrize("tail", [[], [answer("", tool_calls=[call("a")]), result("a", "Text.")]])
def test_the_rules_leave_an_ordinary_request_alone(tail):
    request = {"messages": [system("Be brief."), user("Hello"), *tail], "tools": [PEEK]}
    assert repair(request, registry.chain(registry.RULES), TRAITS).request is request
