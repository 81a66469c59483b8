import pytest

from launcher.chat.events import Text, joined
from launcher.fixups.replies import registry
from tests.support.replies import Passage


@pytest.mark.parametrize(
    ("prefill", "pieces", "said"),
    [
        ("It is", ["It is blue", "."], " blue."),
        ("[", ["[", "1]]"], "[1]]"),
        ("[", ["[[", "1]]"], "[1]]"),
    ],
)
def test_a_prefill_is_removed_only_where_it_was_echoed(prefill, pieces, said):
    passage = Passage(registry.RULES, prefill={"role": "assistant", "content": prefill})
    assert joined([it for each in pieces for it in passage.feed_events([Text(each)])], Text) == said
