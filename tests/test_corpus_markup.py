"""Each published template's own way of writing a call is learned, and read wherever it stands."""

import json

import pytest

from launcher.chat.events import CallArguments, CallStart, Finish, Reasoning, Text, joined
from launcher.fixups.replies import markup, registry
from tests.support.conversations import answer, result, user
from tests.support.replies import Passage

pytestmark = [pytest.mark.corpus, pytest.mark.timeout(600)]
SHARES = 4
PROPERTIES = {"lines": {"type": "array"}, "more": {"type": "boolean"}, "path": {"type": "string"}}
FUNCTION = {"name": "read_file", "parameters": {"type": "object", "properties": PROPERTIES}}
ARGUMENTS = {"lines": [1, 20], "more": True, "path": "a b,\nc}.txt"}
CALL = "read_file", ARGUMENTS


def written_call(launcher, name, learned):
    """Has the template write a call, and cuts it out by the tags and words that open and close it."""
    function = {"name": CALL[0], "arguments": json.dumps(ARGUMENTS)}
    calls = [{"id": "abcdefgh1", "type": "function", "function": function}]
    messages = [user("Question"), answer("", tool_calls=calls), result("abcdefgh1", "Result")]
    body = {
        "model": name,
        "messages": messages,
        "tools": [{"type": "function", "function": FUNCTION}],
    }
    turn = launcher.post("/apply-template", body).json["prompt"].partition("Question")[2]
    first = learned.triggers[-1][0] if "to=" in turn else learned.opening[0]
    start = turn.rindex(first, 0, turn.index(CALL[0]))
    end = turn.index("c}.txt") + len("c}.txt")
    for atom in (it for it in learned.closing if it != markup.ANY_WORD):
        end = turn.index(atom, end) + len(atom)
    return turn[start:end]


def read(learned, kind, text, reason="stop", size=3):
    passage = Passage(registry.RULES, {CALL[0]: FUNCTION}, markup=learned)
    events = [*(kind(text[at : at + size]) for at in range(0, len(text), size)), Finish(reason)]
    passed = [it for event in events for it in passage.feed_events([event])]
    passed += passage.gate.held[0]
    names = (it.name for it in passed if isinstance(it, CallStart))
    arguments = (json.loads(it.text) for it in passed if isinstance(it, CallArguments))
    return " ".join(joined(passed, kind).split()), [*zip(names, arguments, strict=True)]


def check(learned, call):
    for size in (1, 7, 1000):
        assert read(learned, Text, call, size=size) == ("", [CALL])
    cut = call[: call.index("c}.txt")]
    if not learned.triggers:  # With nothing but JSON to go by, only a whole answer is a call.
        assert read(learned, Text, cut, "length")[1] == []
        return
    assert read(learned, Text, f"{call}\n{cut}", "length") == ("", [CALL])
    assert read(learned, Reasoning, f"I will look.{call}") == ("I will look.", [CALL])
    assert read(learned, Reasoning, f"I will look.{cut}", "length")[1] == []
    assert read(learned, Text, f"First.\n{call}\nNext.\n{call}") == ("First. Next.", [CALL] * 2)
    for quoted in (f"See:\n````\n{call}\n````", f"Write {call} to read it.", f"See: {call} is it."):
        assert read(learned, Text, quoted) == (" ".join(quoted.split()), [])


@pytest.mark.parametrize("share", range(SHARES))
def test_every_templates_calls_are_read(launch, llama, corpus, each_recent_server, tmp_path, share):
    templates = sorted((corpus / "templates").glob("*.jinja"))[share::SHARES]
    models = {it.stem: llama(template=it, binary=each_recent_server) for it in templates}
    launcher, faults = launch({"models": models}), {}
    for name in models:
        learned = markup.learn(*launcher.get(f"/api/probe/{name}").json["excerpts"]).call
        try:
            check(learned, written_call(launcher, name, learned))
        except (AssertionError, AttributeError, ValueError) as error:
            faults[name] = repr(error)
    assert not faults, "\n".join(map(str, faults.items()))
