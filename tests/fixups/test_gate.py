"""When calls go out, and how a chat client gets them."""

import json

from launcher.chat.events import CallArguments, CallEnd, CallStart, ChoiceEvent, Finish
from launcher.dialects.openai.reply import ChatEncoder
from launcher.fixups.replies.gate import WHOLE_CALLS
from tests.dialects.checking import chunk, fragment
from tests.support.replies import Passage


def brief(events):
    shown = (it for it in events if isinstance(it, ChoiceEvent))
    return [getattr(it, "text", None) or getattr(it, "name", type(it).__name__) for it in shown]


INTERLEAVED = [
    chunk(reasoning_content="R"),
    fragment('{"a":', "f", index=0),
    chunk(content="T"),
    fragment("{", "g", index=1),
    fragment("1}", index=0),
    fragment("}", index=1),
    chunk("tool_calls"),
]


def test_the_oldest_call_streams_and_what_follows_it_waits_its_turn():
    passage = Passage()
    assert [brief(passage.feed(it)) for it in INTERLEAVED] == [
        *(["R"], ["f", '{"a":'], [], []),
        *(["1}", "CallEnd", "T", "g", "{"], ["}"], []),
    ]
    assert brief(passage.gate.held[0]) == ["CallEnd", "Finish"]


def test_with_whole_calls_only_text_goes_out_before_the_ending():
    passage = Passage([WHOLE_CALLS])
    assert [it for each in INTERLEAVED for it in brief(passage.feed(each))] == ["R", "T"]
    (ending,) = passage.gate.held
    kinds = [type(it) for it in ending if isinstance(it, ChoiceEvent)]
    assert kinds == [*[CallStart, CallArguments, CallEnd] * 2, Finish]


def test_a_chat_client_gets_every_field_that_the_server_gave():
    call = {"index": 0, "id": "a", "type": "function", "signature": "s"}
    call["function"] = {"name": "f", "arguments": "{"}
    choices = [
        {"index": 0, "delta": {"role": "assistant", "content": None}, "finish_reason": None},
        {"index": 0, "delta": {"content": "A", "audio": 1}, "logprobs": 2, "finish_reason": None},
        {"index": 1, "delta": {"tool_calls": [call]}, "finish_reason": None},
        {"index": 0, "delta": {}, "stop_reason": 3, "finish_reason": "stop"},
        {"index": 1, "delta": {}, "finish_reason": "length"},
    ]
    head = {"id": "1", "object": "chat.completion.chunk", "timings": {"prompt_n": 4}}
    chunks = [*({"choices": [it], **head} for it in choices), {"choices": [], "usage": {}, **head}]
    encoder = ChatEncoder()
    assert [json.loads(encoder.feed(it)[6:]) for it in Passage().run(chunks)] == chunks


def test_calls_that_share_an_index_get_their_own_for_chat_clients_too():
    calls = [{"index": 0, "id": it, "function": {"name": "f", "arguments": "{}"}} for it in "ab"]
    for key in ("delta", "message"):
        events = Passage().events([{"choices": [{key: {"tool_calls": calls}}]}])
        (choice,) = json.loads(ChatEncoder().feed(events)[6:])["choices"]
        assert [(it["index"], it["id"]) for it in choice["delta"]["tool_calls"]] == [
            (0, "a"),
            (1, "b"),
        ]
