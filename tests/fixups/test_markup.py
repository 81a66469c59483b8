"""Markup that no published template has is learned from its rendering alone."""

import pytest

from launcher.chat.events import Finish, Reasoning, Text, joined
from launcher.fixups.replies import markup, registry
from tests.support.conversations import PEEK
from tests.support.replies import Passage
from tests.test_corpus_markup import CALL, check, read

ANSWERING = "<end><bot>Qza<end><user>"
# Each has the probe's call, and another one as a model would write it.
STYLES = {
    "attributes": (
        '<x:calls>\n<run name="qzn">\n<arg name="qzka">Qzva</arg>\n<arg name="qzkb">7351</arg>\n'
        '<arg name="qzkc">Qzvc</arg>\n</run>\n</x:calls>',
        '<x:calls>\n<run name="read_file">\n<arg name="lines">[1, 20]</arg>\n'
        '<arg name="more">true</arg>\n<arg name="path">a b,\nc}.txt</arg>\n</run>\n</x:calls>',
    ),
    "python": (
        '<|go|>[qzn(qzka="Qzva", qzkb=7351, qzkc="Qzvc")]<|done|>',
        "<|go|>[read_file(lines=[1, 20], more=True, path='a b,\\nc}.txt')]<|done|>",
    ),
    "keyed by name": (
        '[USE][{"qzn": {"qzka": "Qzva", "qzkb": 7351, "qzkc": "Qzvc"}}][/USE]',
        '[USE][{"read_file": {"lines": [1, 20], "more": true, "path": "a b,\\nc}.txt"}}][/USE]',
    ),
}


def learned(style):
    return markup.learn(f"<end><bot><mull>hm\nQzt</mull>{STYLES[style][0]}<end><tool>", ANSWERING)


@pytest.mark.parametrize("style", STYLES)
def test_a_call_is_read_whole_in_a_thought_and_cut_off(style):
    check(learned(style).call, STYLES[style][1])


@pytest.mark.parametrize(("style", "opener"), [("attributes", "<x:calls>\n"), ("python", "<|go|>")])
def test_and_without_its_opener(style, opener):
    assert read(learned(style).call, Text, STYLES[style][1].removeprefix(opener)) == ("", [CALL])


@pytest.mark.parametrize(
    "quoted",
    [
        "~~~xml\n{}\n~~~\nThat is it.",
        "- ```xml\n{}\n```",
        "Never write: {} It deletes things.",
        "A call looks like this:\n{}\nI have not made it.",
    ],
)
def test_an_example_stays_text(quoted):
    text = quoted.format(STYLES["attributes"][1])
    for reason in ("stop", "length"):
        assert read(learned("attributes").call, Text, text, reason) == (" ".join(text.split()), [])


def test_calls_after_colons_count_if_the_answer_ends_with_one():
    text = "One:\n{0}\nTwo:\n{0}".format(STYLES["attributes"][1])
    assert read(learned("attributes").call, Text, text) == ("One: Two:", [CALL] * 2)


def test_a_word_opens_a_call_only_at_the_start_or_with_a_tag():
    sample = "<bot><go>call:qzn{qzka:<q>Qzva<q>,qzkb:7351,qzkc:<q>Qzvc<q>}<stop><end>"
    own, found = markup.learn(sample, "<bot>Qza<end>").call, [("read_file", {"path": "a"})]
    assert read(own, Text, 'call:read_file{path:"a"}')[1] == found
    assert read(own, Reasoning, "So call:read_file{path:<q>a<q>}")[1] == found
    for prose in ('It said call:read_file{path:"a"}', "Use recall:read_file{path:<q>a<q>}"):
        assert read(own, Text, prose) == (prose, [])


def test_two_calls_may_share_their_opener():
    one = STYLES["python"][1].removeprefix("<|go|>[").removesuffix("]<|done|>")
    assert read(learned("python").call, Text, f"<|go|>[{one}, {one}]<|done|>") == ("", [CALL] * 2)


@pytest.mark.parametrize(
    ("prompt", "text", "expected"),
    [
        ("<bot>", "<mull>hm\nA thought.</mull>An answer.", ("A thought.", "An answer.")),
        ("<bot><mull>hm\n", "A thought.</mull>An answer.", ("A thought.", "An answer.")),
        ("<bot>", "Wait.</mull> An answer.", ("", "Wait. An answer.")),
    ],
)
def test_its_thoughts_are_told_from_its_answer(prompt, text, expected):
    functions = {"peek": PEEK["function"]}
    passage = Passage(
        registry.RULES, functions, thought=learned("python").thought, raw_prompt=prompt
    )
    events = [
        it for each in [*map(Text, text), Finish("stop")] for it in passage.feed_events([each])
    ]
    events += passage.gate.held[0]
    assert (joined(events, Reasoning), joined(events, Text)) == expected


def test_a_template_that_shows_no_call_teaches_nothing():
    assert markup.learn("<end><bot><end><tool>", ANSWERING) == markup.Markup() == markup.learn()
