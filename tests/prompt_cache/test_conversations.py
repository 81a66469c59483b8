import json

import pytest

from launcher.prompt_cache.conversations import Conversations, ServedRequest
from tests.support.conversations import answer, user
from tests.support.harness import CHAT

HI, PART = user("Hi"), {"type": "text", "text": "Rules"}


def served(*counts, path=CHAT, **fields):
    return ServedRequest(path, json.dumps(fields).encode(), *counts)


@pytest.mark.parametrize(
    ("earlier", "later", "goes_on"),
    [
        ({"messages": [HI], "tools": [1]}, {"messages": [HI, answer("Yes")], "tools": [1]}, True),
        ({"messages": [HI]}, {"messages": [HI]}, True),
        ({"messages": [HI, answer("Yes")]}, {"messages": [HI]}, False),
        ({"messages": [HI]}, {"messages": [user("Hi there")]}, False),
        ({"messages": [user([PART]), HI]}, {"messages": [user([PART, PART]), HI]}, False),
        ({"tools": [1], "messages": [HI]}, {"tools": [1, 2], "messages": [user("Go")]}, False),
    ],
)
def test_a_request_goes_on_from_one_to_which_it_only_adds_turns(earlier, later, goes_on):
    assert served(**later).continues(served(**earlier)) == goes_on


def test_a_plain_prompt_goes_on_from_its_beginning():
    first, longer, other = (served(path="/completion", prompt=it) for it in ("Once", "Once I", "O"))
    assert (longer.continues(first), other.continues(first)) == (True, False)


def test_an_edited_conversation_is_placed_by_what_was_reused():
    known = Conversations(4)
    known.note(first := served(0, 2000, 2400, messages=[user("a")]))
    known.note(served(0, 2100, 2500, messages=[user("b")]))
    known.note(edited := served(2100, 2200, 2600, messages=[user("b, but otherwise")]))
    assert known.unsaved() == [edited, first]


def test_a_slot_that_holds_nothing_known_takes_no_conversations_file():
    known = Conversations(2)
    known.restored(1, 3000, None)
    assert [known.saved(length, None) for length in (1500, 1600)] == [(0, None), None]
