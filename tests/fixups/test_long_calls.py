"""A long call streams, and adds up to what the same call gives when it is held."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.chat.events import CallArguments, CallEnd, CallStart, Finish, ParserFailed, Text
from launcher.fixups.replies import markup, registry
from tests.support.replies import Passage

XML = markup.learn(
    "<bot><call>\n<fn=qzn>\n<arg=qzka>\nQzva\n</arg>\n<arg=qzkb>\n7351\n</arg>\n"
    "<arg=qzkc>\nQzvc\n</arg>\n</fn>\n</call><end>",
    "<bot>Qza<end>",
).call
PROPERTIES = {"owner": {"type": ["string", "null"]}, "text": {"type": "string"}, "list": {}}
FUNCTIONS = {"write": {"name": "write", "parameters": {"properties": PROPERTIES}}}
LONG = 'line \\ "é😀" <b>\n' * 100


def renamed(call):
    return replace(call, arguments=call.arguments.replace('"text"', '"content"', 1))


def as_free_text(call):
    return replace(call, kind="custom", arguments=json.loads(call.arguments)["text"])


def run(*calls, size=9, reason="tool_calls", undoers=()):
    """Returns the events that went out before the finish, and all of them."""
    passage, early = Passage(registry.RULES, FUNCTIONS, undoers, XML), []
    for key, text in enumerate(calls):
        pieces = (CallArguments(key, text[at : at + size]) for at in range(0, len(text), size))
        for event in (CallStart(key, "", "write"), *pieces):
            early += [] if passage.report.is_over else passage.feed_events([event])
    if not passage.report.is_over:
        passage.feed_events([Finish(reason)])
    return early, [*early, *passage.gate.held[0]]


def arguments_in(events):
    calls = []
    for event in events:
        if isinstance(event, CallStart):
            calls.append("")
        elif isinstance(event, CallArguments):
            calls[-1] += event.text
    return calls


texts = st.text('ab \n"\\{]:,é😀<', max_size=30).flatmap(lambda it: st.sampled_from([it, it * 40]))
values = st.recursive(
    texts | st.integers() | st.none(),
    lambda it: st.lists(it, max_size=5) | st.dictionaries(texts, it, max_size=3),
    max_leaves=8,
)


@given(texts, st.lists(values, max_size=4), st.integers(1, 300), st.booleans())
def test_the_pieces_add_up_to_the_corrected_call(text, items, size, is_ascii):
    written = json.dumps({"text": text, "list": items, "owner": "null"}, ensure_ascii=is_ascii)
    _, events = run(written, size=size, undoers=[renamed])
    assert [*map(json.loads, arguments_in(events))] == [
        {"content": text, "list": items, "owner": None}
    ]
    assert isinstance(events[-2], CallEnd)


def test_a_short_call_waits_and_goes_out_before_a_long_one():
    short, long = json.dumps({"text": "a"}), json.dumps({"text": LONG})
    assert run(short)[0] == []
    early, events = run(short, long, long, short)
    assert len(arguments_in(early)[2]) > len(long) - 20
    assert arguments_in(events) == [short, long, long, short]
    assert len({it.id for it in events if isinstance(it, CallStart)}) == 4


def test_a_custom_tools_text_streams_as_text():
    early, events = run(json.dumps({"text": LONG}), size=1, undoers=[as_free_text])
    assert (early[0].kind, arguments_in(early), arguments_in(events)) == ("custom", [LONG], [LONG])


@pytest.mark.parametrize("reason", ["length", "stop"])
def test_one_that_is_cut_off_never_ends_as_a_call(reason):
    early, events = run(json.dumps({"text": LONG})[:-5], reason=reason)
    assert early and events[-1] == Finish("length")
    assert not any(isinstance(it, CallEnd | Text) for it in events)


@pytest.mark.parametrize("text", ["ls -l", LONG.strip()])
@pytest.mark.parametrize("size", [1, 1000])
def test_a_closing_tag_with_no_newline_ends_its_value(text, size):
    def result(value, is_closed=True):
        written = json.dumps({"text": value})
        return [
            *map(json.loads, arguments_in(run(written[: None if is_closed else -2], size=size)[1]))
        ]

    assert result(f"{text}</arg>\n<arg=owner>\nme") == [{"text": text, "owner": "me"}]
    second = f"{text}</arg>\n</fn>\n</call>\n<call>\n<fn=write>\n<arg=text>\nb"
    assert result(second) == [{"text": text}, {"text": "b"}]
    assert result(f"{text}</arg>\n</fn>\n</call>And on it goes", is_closed=False) == [
        {"text": text}
    ]
    for tail in (
        *(" <arg=a>b</arg>\n</fn>\n</call> is it.", " ends at </arg>.", "</arg>\n</fn>"),
        *("</arg>\n</fn>\n<fn name='g'/>", " `</arg></fn></call>` is it", "</arg>\n<arg=x>\ny"),
    ):
        quoting = text + tail
        assert result(quoting) == [{"text": quoting}]


@pytest.mark.parametrize("lacks", [0, 1, 40])
def test_the_servers_error_completes_a_streamed_call_and_adds_the_next(lacks):
    written = json.dumps({"text": LONG.strip()}, ensure_ascii=False)
    quoted = "".join(
        f"<call>\n<fn=write>\n<arg=text>\n{it}\n</arg>\n</fn>\n</call>"
        for it in (LONG.strip(), "b")
    )
    passage = Passage(registry.RULES, FUNCTIONS, markup=XML)
    begun = [CallStart(0, "", "write"), CallArguments(0, f" {written}"[: len(written) + 1 - lacks])]
    events = passage.feed_events(begun)
    passage.feed_events([ParserFailed(quoted), Finish("stop")])
    events += passage.gate.held[0]
    assert [*map(json.loads, arguments_in(events))] == [{"text": LONG.strip()}, {"text": "b"}]
    assert events[-1] == Finish("tool_calls")
