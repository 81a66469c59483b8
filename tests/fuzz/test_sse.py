"""Server-sent events, with any line endings and wherever the bytes are split."""

import codecs
import itertools

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from launcher.chat import sse

CUTS = st.lists(st.integers(0, 120))
ENDINGS = [b"\n", b"\r\n", b"\r"]
NOISE = st.lists(st.sampled_from([b":", b": ping", b"id: 1", b"retry"]), max_size=2)
DATA = st.lists(st.sampled_from([b"1", b'{"a": ":"}', "é\u2028\x85".encode(), b""]), max_size=2)


def framed(stream, cuts):
    """The events, and what was left over."""
    framer, edges = sse.Framer(), [0, *sorted(cuts), None]
    pieces = [framer.feed(stream[a:b]) for a, b in itertools.pairwise(edges)]
    rest = framer.finish()
    assert b"".join(pieces) + rest == stream
    return [event for piece in pieces for event in sse.parse(piece)], rest


@settings(max_examples=500)
@given(st.lists(st.tuples(st.sampled_from(["", "named"]), NOISE, DATA)), CUTS, st.data())
def test_events_are_read_as_they_were_written(events, cuts, data):
    stream = data.draw(st.sampled_from([b"", codecs.BOM_UTF8]))
    for name, noise, lines in events:
        fields = [b"data: " + line for line in lines] + [f"event:{name}".encode()] * bool(name)
        for line in [*fields, *noise, b""] if fields or noise else []:
            would_join = stream.endswith(b"\r") and not line
            stream += line + data.draw(st.sampled_from(ENDINGS[would_join:]))
    expected = [(name, b"\n".join(lines)) for name, _, lines in events if lines]
    assert framed(stream, cuts) == (expected, stream if stream == codecs.BOM_UTF8 else b"")


PIECES = [*ENDINGS, b"data", b"event", b"error", b":", b" ", b"x", b"\xff", codecs.BOM_UTF8]


@settings(max_examples=500)
@example(b"data:x\r\n\r\ndata", range(20))
@given(st.lists(st.sampled_from(PIECES)).map(b"".join), CUTS)
def test_any_bytes_give_the_same_events_wherever_they_are_split(stream, cuts):
    events, rest = framed(stream, cuts)
    assert [*events, *sse.parse(rest)] == [*sse.parse(stream)]
    assert (events, rest) == framed(stream, [])


@pytest.mark.parametrize("ending", [b"\n\r", b"\r\n\r", b"\r\r\n", b"\r\n\r\n"])
def test_nothing_of_a_whole_event_is_held_back(ending):
    assert framed(b"data: 1" + ending, range(12)) == ([("", b"1")], b"")
