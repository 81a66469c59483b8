"""When calls go out, and how a chat client gets them."""

import json

from launcher.chat.decoder import Decoder
from launcher.chat.events import CallArguments, CallEnd, CallStart, ChoiceEvent, Finish
from launcher.dialects.openai.reply import ChatEncoder
from launcher.fixups.replies.gate import WHOLE_CALLS
from tests.dialects.checking import chunk, fragment
from tests.support.conversations import call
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
    made = {"index": 0, "id": "a", "type": "function", "signature": "s"}
    made["function"] = {"name": "f", "arguments": "{"}
    choices = [
        {"index": 0, "delta": {"role": "assistant", "content": None}, "finish_reason": None},
        {"index": 0, "delta": {"content": "A", "audio": 1}, "logprobs": 2, "finish_reason": None},
        {"index": 1, "delta": {"tool_calls": [made]}, "finish_reason": None},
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


def of_choices(*choices):
    keys = ("index", "delta", "finish_reason")
    return {"choices": [dict(zip(keys, it, strict=True)) for it in choices]}


def encoded(events):
    return {"choices": json.loads(ChatEncoder().feed(events)[6:])["choices"]}


def test_a_choice_that_finishes_holds_up_no_other():
    passage = Passage([WHOLE_CALLS])
    for each in [
        of_choices((0, {"content": "A"}, None), (1, {"content": "one"}, None)),
        of_choices((0, {}, "stop"), (1, {"content": "two"}, None)),
        of_choices((1, {"content": "three"}, None)),
    ]:
        assert encoded(passage.feed(each)) == each
    assert not passage.feed(of_choices((1, {}, "stop")))


def test_a_choice_that_begins_after_another_has_finished_streams_in_order():
    passage = Passage()
    assert not passage.feed(chunk("stop", content="A"))
    role = of_choices((1, {"role": "assistant"}, None))
    assert encoded(passage.feed(role)) == role
    both = of_choices((0, {"content": "late"}, None), (1, {"content": "B"}, None))
    assert brief(passage.feed(both)) == ["B"]
    assert [*map(brief, passage.gate.held)] == [["A", "Finish"], ["late"]]


def test_text_after_a_finish_does_not_overtake_it():
    chunks = [chunk(content="A"), chunk("stop", content="B"), chunk(content="C")]
    assert brief(Passage().events(chunks)) == ["A", "B", "Finish", "C"]


def whole_message(*chunks):
    passage = Passage()
    passage.decoder = Decoder(reads_synonyms=False)
    return ChatEncoder().whole(passage.events(chunks))["choices"][0]["message"]


def test_a_joined_reply_has_all_of_other_servers_texts():
    assert whole_message(
        chunk(role="assistant", content=None, refusal="No ", reasoning="a"),
        chunk(role="assistant", refusal="way", reasoning="b"),
        chunk("stop", refusal=None),
    ) == {"role": "assistant", "content": "", "refusal": "No way", "reasoning": "ab"}


def test_a_whole_reply_keeps_its_null_content():
    message = {"role": "assistant", "content": None, "tool_calls": [call("a")]}
    assert whole_message({"choices": [{"message": message}]}) == message
