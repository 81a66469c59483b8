"""Each published template's own way of writing a call is learned, and read wherever it stands."""

import json
import re

import pytest

from launcher.chat.events import CallArguments, CallStart, Finish, Reasoning, Text, joined
from launcher.fixups.replies import markup, registry, thoughts
from tests.support.conversations import answer, result, user
from tests.support.harness import HELLO
from tests.support.replies import Passage
from tests.support.scripted_gguf import as_pieces

pytestmark = [pytest.mark.corpus, pytest.mark.timeout(600)]
SHARES = 4
PROPERTIES = {"lines": {"type": "array"}, "more": {"type": "boolean"}, "path": {"type": "string"}}
FUNCTION = {"name": "read_file", "parameters": {"type": "object", "properties": PROPERTIES}}
ARGUMENTS = {"lines": [1, 20], "more": True, "path": "a b,\nc}.txt"}
CALL = "read_file", ARGUMENTS
ENDS_OF_TURNS = "<|observation|>", "<|eom_id|>", "<|call|>", "<|tool_response>"


def written_call(launcher, name, learned):
    """Has the template write a call, and cuts it out by its opening and its closing."""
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
    end = end if learned.pairs else turn.index("}", end) + 1
    for atom in (it for it in learned.closing if it != markup.ANY_WORD):
        end = turn.index(atom, end) + len(atom)
        if atom in ENDS_OF_TURNS:
            break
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


@pytest.mark.sweep
@pytest.mark.parametrize("share", range(SHARES))
def test_and_so_they_are_when_a_model_says_them(launch, llama, corpus, each_recent_server, share):
    templates = sorted((corpus / "templates").glob("*.jinja"))[share::SHARES]
    launcher, faults = launch({"models": {}}), {}
    request = {"tools": [{"type": "function", "function": FUNCTION}], "max_tokens": 99}
    for template in templates:

        def load(text, template=template):
            entry = llama(*as_pieces(text), template=template, binary=each_recent_server)
            launcher.reload({"models": {"a": entry}})

        load("Hello")
        learned = markup.learn(*launcher.get("/api/probe/a").json["excerpts"])
        call = written_call(launcher, "a", learned.call)
        # The grammar wants JSON's words and no id, and a real model's end of turn has no text.
        call = re.sub("|".join(map(re.escape, ENDS_OF_TURNS)), "", call.replace("True", "true"))
        call = call.replace(', "id": "abcdefgh1"', "") if "Apriel" in template.stem else call
        call = call.replace("[CALL_ID]abcdefgh1", "[ARGS]")  # The server's grammar wants it twice.
        prompt = launcher.post("/apply-template", {"model": "a", "messages": HELLO, **request})
        closer = thoughts.closer_for(prompt.json["prompt"], learned.thought)
        closer = "" if "rwkv" in template.stem else closer  # The server knows of no thought there.
        texts = {"well formed": f"Hmm.{closer}{call}" if closer else call}
        if learned.call.triggers and (closer or learned.thought):
            texts["in a thought"] = f"{'' if closer else learned.thought[0]}\nHmm.{call}"
        for way, text in texts.items():
            load(text)
            for stream in (False, True):
                said = launcher.chat("a", **request, stream=stream).said
                if said[1:] != ("", [CALL], "tool_calls"):
                    faults[template.stem, way, stream] = said
            before_its_end = text.index("c}.txt") // 8
            said = launcher.chat("a", **request | {"max_tokens": before_its_end}).said
            if said[2:] != ([], "length") or (said[1] and learned.call.triggers):
                faults[template.stem, way, "cut off"] = said
    assert not faults, "\n".join(map(str, faults.items()))
