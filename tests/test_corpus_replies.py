"""Faulty output, said by a scripted model through a real template and llama-server's parser."""

import itertools
import json

import pytest

from tests.support.conversations import PEEK
from tests.support.harness import ROOT
from tests.support.scripted_gguf import as_pieces

pytestmark = pytest.mark.corpus
LINES = (ROOT / "tests/cases/replies.jsonl").read_text().splitlines()
CASES = {case["id"]: case for case in map(json.loads, LINES)}
REPORTED = [
    *map(json.loads, (ROOT / "tests/cases/reported-replies.jsonl").read_text().splitlines())
]
NOTES = ("peek", {"path": "notes.txt"})
LIMITED = ("peek", {"path": "notes.txt", "limit": 5})
PROSE = "No tool needed, just prose from me."


def called(thought="", said="", *calls):
    return thought, said, list(calls or [NOTES]), "tool_calls"


def answered(thought, said):
    return thought, said, [], "stop"


RIGHT = {
    "control-xml": called("Control thought."),
    "call-in-open-think": called("I should look at the file."),
    "call-in-closed-think": called("Let me open that now."),
    "ministral-call-in-think": called("I will look."),
    "think-close-no-newline": called("Terse thought ends."),
    "missing-opener": called("", "Opening the file."),
    **dict.fromkeys(("fenced-json", "bare-json", "tools-tag"), called()),
    "text-after-call": called("Call then chatter.", "I have opened it for you."),
    "doubled-close-tag": called("Doubling a tag now."),
    "optional-first": called("Optional goes first.", "", LIMITED),
    "anyof-number": called("A nullable number.", "", LIMITED),
    "unknown-tool": called("Using a missing tool.", "", ("ghost", NOTES[1])),
    "llama-two-calls": called("", "", ("peek", {"path": "a"}), ("peek", {"path": "b"})),
    "truncated-call": ("Writing a long one.", "", [], "length"),
    "think-tags-unknown-template": answered("Private musing.", "Public answer."),
    "second-think-close": answered("Brief thought here.", "More musing\nThe real answer."),
    "reasoning-only": answered("The answer is plainly forty-two.", ""),
    "control-harmony": answered("Think.", "Control answer."),
    "harmony-bare": answered("", "A bare answer with no channel markup."),
    "harmony-bad-header": answered("", "Odd.\n\nStill an answer."),
    "harmony-call-no-tools": answered("", CASES["harmony-call-no-tools"]["model_output"]),
}


@pytest.fixture
def replay(launch, llama, corpus, each_recent_server):
    def start(name, **keys):
        case = CASES[name]
        template = corpus / "templates" / case["template"]
        # Several faults need the grammar to be off, which schema-patterns would prevent.
        keys = {"fixups": {"skip": ["schema-patterns"]}} | keys
        pieces = as_pieces(case["model_output"])
        entry = llama(*pieces, template=template, binary=each_recent_server, **keys)
        return launch({"models": {"a": entry}}), {"tools": [PEEK], **case["request_overrides"]}

    return start


def test_every_case_is_covered():
    assert CASES.keys() - RIGHT.keys() == {"choice-none", "choice-named", "choice-named-repaired"}


@pytest.mark.parametrize("name", RIGHT)
def test_the_reply_is_right_streamed_or_not(replay, name):
    launcher, request = replay(name)
    whole = launcher.chat("a", **request)
    assert (whole.said, whole.json["usage"]["prompt_tokens"] > 0) == (RIGHT[name], True)
    assert launcher.chat("a", **request, stream=True).said == RIGHT[name]


@pytest.mark.parametrize("case", REPORTED, ids=lambda it: it["id"])
def test_so_is_each_reported_one(launch, llama, corpus, each_recent_server, case):
    pieces = case.get("pieces") or as_pieces(case["model_output"])
    entry = llama(
        *pieces, template=corpus / "templates" / case["template"], binary=each_recent_server
    )
    launcher, expected = launch({"models": {"a": entry}}), case["expected"]
    request = {"tools": [PEEK], "max_tokens": 200, **case["request_overrides"]}
    for stream in (False, True):
        _, said, calls, reason = launcher.chat("a", **request, stream=stream).said
        if "content_json" in expected:
            assert isinstance(json.loads(said), dict)
            continue
        assert (said, reason) == (expected.get("content", ""), expected["finish"])
        assert [*map(list, calls)] == expected.get("calls", [])


def test_a_truncated_call_is_withheld_in_every_dialect(replay):
    launcher, _ = replay("truncated-call")
    tool = {"name": "peek", "input_schema": PEEK["function"]["parameters"]}
    for stream in (False, True):
        message = launcher.chat(
            "a", "/v1/messages", tools=[tool], max_tokens=12, stream=stream
        ).text
        assert ('"stop_reason":"max_tokens"' in message, "tool_use" in message) == (True, False)
        request = {"model": "a", "input": "Go", "max_output_tokens": 12, "stream": stream}
        request["tools"] = [{"type": "function", **PEEK["function"]}]
        response = launcher.post("/v1/responses", request).text
        assert ('"status":"incomplete"' in response, "function_call" in response) == (True, False)


def test_an_answer_left_in_the_thought_can_be_promoted(replay):
    launcher, request = replay("reasoning-only", fixups={"add": ["reasoning-as-answer"]})
    assert launcher.chat("a", **request).said[1] == "The answer is plainly forty-two."


def test_tool_choice_none_takes_the_tools_out_of_the_prompt(replay):
    launcher, request = replay("choice-none")
    assert launcher.chat("a", **request).said[2:] == ([], "stop")
    assert "Shows a file." not in launcher.prompt("a")


def test_a_named_tool_choice_forces_that_tool(replay):
    launcher, _ = replay("control-xml")
    other = PEEK | {
        "function": {"name": "other", "parameters": {"type": "object", "properties": {}}}
    }
    named = {"type": "function", "function": {"name": "other"}}
    reply = launcher.chat("a", tools=[PEEK, other], tool_choice=named, max_tokens=40)
    assert "peek" not in launcher.prompt("a")
    assert all(name == "other" for name, _ in reply.said[2])


def test_prose_under_required_is_never_passed_off_as_a_call(replay):
    launcher, request = replay("choice-named-repaired")
    _, said, calls, reason = launcher.chat("a", **request).said
    assert (said.startswith(PROSE), calls, reason) == (True, [], "length")


def test_each_block_of_a_message_closes_before_the_next_opens(replay):
    launcher, _ = replay("control-xml")
    tool = {"name": "peek", "input_schema": PEEK["function"]["parameters"]}
    events = launcher.chat("a", "/v1/messages", tools=[tool], stream=True).events
    steps = [(it["index"], it["type"].rpartition("_")[2]) for it in events if "index" in it]
    assert [step for step, _ in itertools.groupby(steps)] == [
        (index, step) for index in (0, 1) for step in ("start", "delta", "stop")
    ]
