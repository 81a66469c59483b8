"""Captures keep each part of a conversation once, and give each key a fair share."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.activity import capture_tables
from launcher.activity.capture_tables import LAYOUT, Capture
from launcher.chat import codec
from launcher.storage import database
from launcher.storage.database import Database, Limits

LIMITS = Limits(5 << 20, math.inf)


@pytest.fixture
def db():
    return Database(None, LAYOUT).use(lambda it: it)


def put(db, number, share, body, sent=b""):
    capture = Capture("/", "", {}, {}, {}, [], "", body, sent, b"reply %d" % number, b"")
    capture_tables.put(db, number, share, capture, bytes)
    capture_tables.shrink(db, LIMITS)
    return capture


def test_a_long_run_of_an_agent_keeps_every_body(db):
    draw, turns, kept = random.Random(1), [], {}
    tools = [{"name": str(it), "description": draw.randbytes(1500).hex()} for it in range(20)]
    for number in range(1, 397):
        turns = turns if len(turns) < 200 else []  # The agent compacts.
        turns += (
            {"role": it, "content": draw.randbytes(700).hex()} for it in ("assistant", "user")
        )
        marked = [*turns[:-1], turns[-1] | {"cache_control": {}}]
        body = codec.dumps({"messages": marked, "system": f"call {number}", "tools": tools})
        sent = codec.dumps({"tools": tools, "messages": [{"role": "system"}, *turns]})
        capture = put(db, number, 0, body, sent)
        kept |= {number: capture} if number % 20 == 1 else {}
    assert len(capture_tables.present(db, [*range(400)])) == 396
    assert {number: capture_tables.get(db, number) for number in kept} == kept


def test_a_flood_pushes_out_only_its_own_keys_captures_and_leaves_no_hole(db):
    draw = random.Random(2)
    opening = (
        b'{"messages": [{"role": "user", "content": "%s"},' % draw.randbytes(9000).hex().encode()
    )
    quiet = put(db, 1, 1, opening)
    # A slow request is kept after one that arrived later.
    order = [it + (1 if it % 2 == 0 else -1) for it in range(2, 62)]
    bodies = {it: opening + b'{"role":' + draw.randbytes(300_000) for it in order}
    for number, body in bodies.items():
        put(db, number, 2, body)
        assert database.size(db) <= LIMITS.size
    left = capture_tables.present(db, order)
    assert (10 < len(left) < 20, 61 in left, capture_tables.get(db, 1)) == (True, True, quiet)
    assert all(capture_tables.get(db, it).request_body == bodies[it] for it in left)


@given(st.lists(st.sampled_from([b'"role":', b'"tools" :', b'"input":[', b"\xff", b"x" * 1500])))
def test_any_body_comes_back_as_it_was(parts):
    db = Database(None, LAYOUT).use(lambda it: it)
    capture = put(db, 1, 0, b"".join(parts), b"".join(parts[1:]))
    assert capture_tables.get(db, 1) == capture
