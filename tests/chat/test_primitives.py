import pytest

from launcher.chat import codec, content, turns
from tests.support.conversations import IMAGE, answer, call, text, user


def test_a_lone_surrogate_survives_the_codec():
    assert codec.dumps(codec.loads(b'{"a": "\\ud83d"}')) == b'{"a":"\\ud83d"}'


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        ("a", "b", "a\n\nb"),
        (None, "b", "b"),
        ("a", [], "a"),
        (None, None, None),
        ("a", [text("b")], [text("a"), text("\n\nb")]),
        ([IMAGE], "b", [IMAGE, text("b")]),
        ("a", [IMAGE, text("b")], [text("a"), IMAGE, text("b")]),
        (None, [IMAGE], [IMAGE]),
    ],
)
def test_any_two_contents_join(first, second, joined):
    assert content.join(first, second) == joined


def test_merged_turns_keep_reasoning_calls_speakers_and_unknown_fields():
    first = answer("a", reasoning_content="r", mine=1)
    second = {"role": "assistant", "reasoning_content": "s", "tool_calls": [call("1")], "yours": 2}
    assert turns.merge(first, second) == answer(
        "a", reasoning_content="r\n\ns", tool_calls=[call("1")], mine=1, yours=2
    )
    assert turns.merge(user("a", name="x"), user("b", name="y")) == user("a\n\n[y]\nb", name="x")


@pytest.mark.parametrize("name", ["b", "\ud83d"])
def test_a_patch_keeps_the_spelling_of_the_fields_that_stay(name):
    original = '{"model": "a", "x": [1.10, "\\u00e9 é"], "gone": 1}'.encode()
    before = codec.loads(original)
    patched = codec.patch(original, before, {"model": name, "x": before["x"]})
    assert patched == b'{"model":%s,"x":[1.10, "\\u00e9 \xc3\xa9"]}' % codec.dumps(name)


@pytest.mark.parametrize("original", [b'{"a":1,"b":"\\ud83d"}', '{"a":1,"b":2}'.encode("utf-16")])
def test_a_body_that_msgspec_refuses_is_patched_too(original):
    before = codec.loads(original)
    assert codec.loads(codec.patch(original, before, before | {"a": 2})) == before | {"a": 2}
