"""Names, thoughts and an answer's schema reach the model in a form that it can read."""

import json

import pytest

from launcher.fixups.base import ModelTraits
from tests.fixups.test_examples import fix, fix_turns
from tests.support.conversations import IMAGE, PEEK, answer, call, result, system, text, user
from tests.support.harness import HELLO

SCHEMA = {"type": "string", "description": "A word.", "pattern": "^(?!x).+$"}


def test_speakers_are_named_even_when_their_turns_are_merged():
    turns = [user("a", name="ann"), user([IMAGE], name="bob")]
    (merged,) = fix_turns(turns, "speaker-names", "merge-turns")
    assert merged == user([text("[ann]\na"), text("\n\n[bob]\n"), IMAGE])


def test_an_answer_is_labelled_only_when_it_has_text_and_a_new_speaker():
    turns = [
        user("u"),
        answer("", name="x", tool_calls=[call("a")]),
        result("a", "r") | {"name": "peek"},
    ]
    for said, name in ("1x", "2x", "3y", "4z"):
        turns += [user("u"), answer(said, name=name)]
    fixed = fix_turns(turns, "speaker-names")
    said = [it["content"] for it in fixed if it["role"] != "user"]
    assert said == ["", "r", "[x]\n1", "2", "[y]\n3", "4"]


@pytest.mark.parametrize(
    ("earlier", "said"),
    [
        (answer("\n<think>\nHm.\n</think>\n\nYes."), "Yes."),
        (answer("<seed:think>Hm.</seed:think>Yes."), "Yes."),
        (answer("[THINK]Hm.[/THINK]Yes."), "Yes."),
        (answer("<|channel>thought\nHm.<channel|>Yes."), "Yes."),
        (answer("<think></think><think>Hm.</think>Yes.", reasoning="Hm.\n"), "Yes."),
        (answer([text("<think>Hm.</think>"), text("Yes.")]), [text(""), text("Yes.")]),
        (answer("<think>Hm.</think>Write <think>a</think>."), "Write <think>a</think>."),
    ],
)
def test_a_thought_that_opens_an_answer_becomes_its_reasoning(earlier, said):
    assert fix_turns([user("u"), earlier, user("v")])[1] == answer(said, reasoning_content="Hm.")


def test_other_think_tags_stay():
    turns = [user("<think>a</think>"), answer("<think> opens it."), user("v")]
    turns.append(answer("<think>\n\n</think>\n\nSo"))
    assert fix_turns(turns) == turns


@pytest.mark.parametrize(
    "asked",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
        {"response_format": {"type": "json_schema", "schema": SCHEMA}},
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
        {"response_format": {"type": "json_object"}, "json_schema": SCHEMA},
        {"json_schema": SCHEMA},
    ],
)
def test_the_model_sees_the_schema_as_the_client_wrote_it(asked):
    request = fix(messages=[system("Be brief."), *HELLO], **asked).request
    prompt, _, shown = request["messages"][0]["content"].rpartition("\n")
    assert (prompt.startswith("Be brief.\n\n"), json.loads(shown)) == (True, SCHEMA)
    assert "pattern" not in request["response_format"]["json_schema"]["schema"]
    assert "json_schema" not in request


def test_a_request_for_any_object_keeps_its_prompt():
    assert fix(response_format={"type": "json_object"}).request == {
        "messages": HELLO,
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "object"}}},
    }


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "text"}},
        {"response_format": {"type": "json_object"}, "grammar": 'root ::= "{}"'},
        {"logprobs": True, "stream": True},
        {"logprobs": True, "tools": [PEEK]},
        {"repeat_last_n": 0},
        {"messages": [user("It is __media__.")]},
    ],
)
def test_what_llama_server_takes_is_left_alone(fields):
    assert not fix(traits=ModelTraits(context=512, media_marker="<__media__>"), **fields).applied
