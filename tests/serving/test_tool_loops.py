"""Conversations that a template refuses or damages, repaired with nothing in the config."""

import anthropic
import pytest

from tests.support.conversations import (
    CALL_PIECES,
    PEEK,
    THOUGHT_PIECES,
    answer,
    call,
    in_order,
    result,
    text,
    user,
)
from tests.support.harness import HELLO

LOOP = [
    user("QUESTION"),
    answer("WORDS", reasoning_content="THOUGHT", tool_calls=[call("id1", "ARGUMENT")]),
    result("id1", "RESULT"),
]
ANTHROPIC_PEEK = {"name": "peek", "input_schema": PEEK["function"]["parameters"]}
TOOL_USE = {"type": "tool_use", "id": "id1", "name": "peek", "input": {"path": "ARGUMENT"}}
THINKING = {"type": "thinking", "thinking": "THOUGHT", "signature": ""}


def test_text_and_reasoning_beside_a_call_both_reach_the_prompt(launch, llama, each_server):
    entry = llama(template="channels", binary=each_server)
    launcher = launch({"models": {"a": entry, "bare": entry | {"fixups": "off"}}})

    assert launcher.chat("a", messages=LOOP, tools=[PEEK]).fixups
    assert in_order(launcher.prompt("a"), "QUESTION", "THOUGHT", "WORDS", "ARGUMENT", "RESULT")

    bare = launcher.chat("bare", messages=LOOP, tools=[PEEK])
    assert bare.status != 200 or "WORDS" not in launcher.prompt("bare")


@pytest.mark.parametrize("words", [[text("WORDS")], []])
def test_the_same_through_messages_where_even_empty_text_is_refused(
    launch, llama, each_server, words
):
    launcher = launch({"models": {"a": llama(template="channels", binary=each_server)}})
    outcome = {"type": "tool_result", "tool_use_id": "id1", "content": "RESULT"}
    turns = [user("QUESTION"), answer([THINKING, *words, TOOL_USE]), user([outcome])]
    reply = launcher.chat("a", "/v1/messages", messages=turns, tools=[ANTHROPIC_PEEK], max_tokens=1)
    assert reply.status == 200, reply.text
    said = [block["text"] for block in words]
    assert in_order(launcher.prompt("a"), "QUESTION", "THOUGHT", *said, "ARGUMENT", "RESULT")


def test_turns_of_one_role_merge_only_where_the_template_demands_it(launch, llama, each_server):
    strict = llama(template="alternating", binary=each_server)
    launcher = launch({"models": {"strict": strict, "lenient": llama(binary=each_server)}})
    turns = [user("ONE"), user([text("TWO"), text("THREE")]), user(None), user("FOUR")]
    turns += [answer(None), answer("FIVE"), answer([text("SIX")]), user("SEVEN")]

    assert "merge-turns" in launcher.chat("strict", messages=turns).fixups
    assert in_order(
        launcher.prompt("strict"), "ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN"
    )
    assert launcher.chat("lenient", messages=[user("ONE"), user("TWO")]).fixups == []


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("{} --api_key inner-key", {}),
        ("env LLAMA_API_KEY=inner-key {}", {}),
        ("sh -c '{} --api-key $MINE'", {"env": ["MINE=inner-key"]}),
        ("{} --api-key-file KEYS", {}),
        ("sh -c 'sleep 0.3; {}'", {"checkEndpoint": "none"}),
    ],
)
def test_a_server_is_recognised_however_it_was_started(launch, llama, tmp_path, command, keys):
    (tmp_path / "keys").write_text("# a comment\ninner-key\n")
    command = command.replace("KEYS", str(tmp_path / "keys"))
    entry = {"cmd": command.format(llama(template="alternating")["cmd"]), **keys}
    launcher = launch({"models": {"a": entry}})
    key = {"Authorization": "Bearer inner-key"}
    assert launcher.chat("a", messages=HELLO * 2, headers=key).fixups == ["merge-turns"]


@pytest.mark.own_verdicts
def test_a_template_is_probed_once_even_across_launchers(launch, llama, tmp_path):
    config = {"models": {"a": llama(template="alternating")}}

    def probed():
        launcher = launch(config)
        assert launcher.chat("a", messages=HELLO * 2).fixups == ["merge-turns"]
        return "its template needs" in launcher.log

    assert [probed(), probed()] == [True, False]
    (verdict,) = tmp_path.glob("CACHE/llama-launcher/verdicts/*")
    verdict.write_text('{"format": 1, "fixu')
    assert probed()


@pytest.mark.parametrize("streamed", [True, False])
def test_the_anthropic_sdk_completes_a_tool_loop(launch, llama, streamed):
    launcher = launch({"models": {"a": llama(*THOUGHT_PIECES, *CALL_PIECES)}})
    client = anthropic.Anthropic(base_url=launcher.url, api_key="none", max_retries=0)

    def ask(turns):
        request = {"model": "a", "max_tokens": 99, "messages": turns, "tools": [ANTHROPIC_PEEK]}
        if not streamed:
            return client.messages.create(**request)
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()

    first = ask(HELLO)
    thinking, words, use = first.content
    assert (thinking.thinking.strip(), words.text.strip()) == ("Hmm.", "Let me look.")
    assert (use.name, use.input, first.stop_reason) == ("peek", {"path": "notes.txt"}, "tool_use")

    outcome = {"type": "tool_result", "tool_use_id": use.id, "content": "RESULT"}
    second = ask([*HELLO, answer(first.content), user([outcome])])
    assert in_order(launcher.prompt("a"), "Hello", "Hmm.", "Let me look.", "notes.txt", "RESULT")
    assert second.usage.cache_read_input_tokens >= first.usage.input_tokens > 0
