"""Every field is mapped, dropped on record, or refused by name."""

import base64
import math
import re

import pytest
from anthropic.types.beta import message_create_params
from openai.types.responses import response_create_params

from launcher.dialects.base import UntranslatableError
from launcher.errors import ApiError
from tests.dialects.samples import FUNCTION, SCHEMA, translate
from tests.support.conversations import PEEK, answer, result, system, text, user
from tests.support.harness import CHAT, HELLO

CALL = {"id": "a", "type": "function", "function": {"name": "peek", "arguments": '{"path":"x"}'}}


def from_chat(**body):
    return translate(CHAT, {"model": "m", "messages": HELLO, **body})


def from_messages(**body):
    return translate("/v1/messages", {"model": "m", "messages": HELLO, **body})


def from_responses(**body):
    return translate("/v1/responses", {"model": "m", "input": "Hello", **body})


def from_ollama(**body):
    return translate("/api/chat", {"model": "m", "messages": HELLO, **body})


def from_embed(**body):
    return translate("/api/embed", {"model": "m", **body})


def offered(translation):
    return [tool["function"]["name"] for tool in translation.request.get("tools", [])]


def test_a_whole_messages_request():
    translation = from_messages(
        system=[text("One."), text("Two.") | {"cache_control": {"type": "ephemeral"}}],
        messages=[
            user("Look."),
            system("Late."),
            answer(
                [
                    {"type": "thinking", "thinking": "Hmm.", "signature": ""},
                    {"type": "redacted_thinking", "data": "opaque"},
                    {"type": "tool_use", "id": "a", "name": "peek", "input": {"path": "x"}},
                ]
            ),
            user(
                [
                    {"type": "tool_result", "tool_use_id": "a", "content": "No.", "is_error": True},
                    text("Well?"),
                ]
            ),
        ],
        tools=[
            {"name": "peek", "description": "Shows a file.", "input_schema": SCHEMA},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        tool_choice={"type": "any", "disable_parallel_tool_use": True},
        thinking={"type": "enabled", "budget_tokens": 1024},
        output_config={"effort": "high", "format": {"type": "json_schema", "schema": SCHEMA}},
        metadata={"user_id": "u"},
        max_tokens=9,
        stop_sequences=["END"],
        top_k=5,
        min_p=0.1,
        stream=True,
    )
    assert translation.request == {
        "model": "m",
        "messages": [
            *(system("One.\n\nTwo."), user("Look."), system("Late.")),
            answer("", reasoning_content="Hmm.", tool_calls=[CALL]),
            result("a", "[error]\nNo.\n\n[user]\nWell?"),
        ],
        "tools": [PEEK],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "thinking_budget_tokens": 1024,
        "chat_template_kwargs": {"enable_thinking": True},
        "reasoning_effort": "high",
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": SCHEMA},
        },
        "max_tokens": 9,
        "stop": ["END"],
        "top_k": 5,
        "min_p": 0.1,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert set(translation.dropped) == {
        *("tools[].type=web_search_20250305", "system[].cache_control"),
        *("messages[].content[].data", "metadata"),
    }


def document(media_type, data):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": "document", "title": "T", "source": source}


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (document("text/csv", b"a,b"), "[file T]\na,b"),
        (
            document("x/y", b"%PDF-1"),
            [{"type": "file", "file": {"filename": "T", "file_data": "data:x/y;base64,JVBERi0x"}}],
        ),
        (document("text/plain", b"It has %PDF-1."), "[file T]\nIt has %PDF-1."),
        ({"type": "tool_reference", "tool_name": "x"}, "[tool x is now available]"),
        ({"type": "novel", "said": "x", "encrypted_content": "y"}, '{"type":"novel","said":"x"}'),
        (
            {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/png", "data": "QQ=="},
            },
            [{"type": "image_url", "image_url": {"url": "data:image/png;base64,QQ=="}}],
        ),
    ],
)
def test_every_block_leaves_a_trace(block, expected):
    assert from_messages(messages=[user([block])]).request["messages"] == [user(expected)]


def test_a_whole_responses_request():
    translation = from_responses(
        instructions="Top.",
        input=[
            {"role": "developer", "content": "Rules."},
            {
                "type": "message",
                "role": "user",
                "content": [{"type": "input_text", "text": "Look."}],
            },
            {
                "type": "reasoning",
                "summary": [{"type": "summary_text", "text": "Hmm."}],
                "encrypted_content": "x",
            },
            {"role": "assistant", "content": "Looking."},
            {"type": "function_call", "call_id": "a", "namespace": "box", **CALL["function"]},
            {"type": "function_call_output", "call_id": "a", "output": "Seen."},
        ],
        tools=[
            {"type": "namespace", "name": "box", "description": "Files.", "tools": [FUNCTION]},
            {"type": "web_search"},
        ],
        reasoning={"effort": "low", "summary": "auto"},
        text={"format": {"type": "json_object"}, "verbosity": "low"},
        max_output_tokens=9,
        temperature=0,
        store=False,
        prompt_cache_key="k",
    )
    flat = {"name": "box__peek"}
    assert translation.request == {
        "model": "m",
        "messages": [
            *(system("Top."), system("Rules."), user("Look.")),
            answer(
                "Looking.",
                reasoning_content="Hmm.",
                tool_calls=[CALL | {"function": CALL["function"] | flat}],
            ),
            result("a", "Seen."),
        ],
        "tools": [
            PEEK
            | {"function": PEEK["function"] | flat | {"description": "Files.\n\nShows a file."}}
        ],
        "max_tokens": 9,
        "temperature": 0,
        "reasoning_effort": "low",
        "response_format": {"type": "json_object"},
    }
    assert set(translation.dropped) == {
        *("tools[].type=web_search", "input[].encrypted_content"),
        *("reasoning.summary", "text.verbosity", "prompt_cache_key"),
    }


@pytest.mark.parametrize(
    ("translated", "body", "field"),
    [
        (from_messages, {"max_tokens": "many"}, "max_tokens"),
        (from_messages, {"system": 5}, "system"),
        (from_messages, {"messages": [{"role": "robot"}]}, "messages[0].role"),
        (
            from_messages,
            {"messages": [user([{"type": "tool_result"}])]},
            "messages[0].content[0].tool_use_id",
        ),
        (from_messages, {"tool_choice": {"type": "tool", "name": "x"}}, "tool_choice.name"),
        (from_messages, {"temperature": "hot"}, "temperature"),
        (from_messages, {"stop_sequences": [5]}, "stop_sequences"),
        (from_responses, {"input": [{"type": "function_call"}]}, "input[0].name"),
        (from_responses, {"input": []}, "input"),
        (from_responses, {"metadata": []}, "metadata"),
        (
            from_responses,
            {"tool_choice": {"type": "allowed_tools", "mode": "x"}},
            "tool_choice.mode",
        ),
        (from_responses, {"tools": [{"type": "namespace", "name": "n" * 257}]}, "tools[0].name"),
        (
            from_chat,
            {"tool_choice": {"type": "allowed_tools", "tools": [5]}},
            "tool_choice.tools[0]",
        ),
        (from_ollama, {"tools": [PEEK, 5]}, "tools[1]"),
        (from_ollama, {"options": {"top_k": "all"}}, "options.top_k"),
        (from_ollama, {"keep_alive": "--5m"}, "keep_alive"),
        (from_ollama, {"keep_alive": "5m3"}, "keep_alive"),
        (from_embed, {"input": ["a", 1.5]}, "input"),
        (from_embed, {"input": {"text": "a", "image": "YQ=="}}, "input"),
    ],
)
def test_a_refusal_names_the_field(translated, body, field):
    with pytest.raises(ApiError, match=f"^{re.escape(field)}: ") as caught:
        translated(**body)
    assert (caught.value.status, type(caught.value)) == (400, ApiError)


@pytest.mark.parametrize(
    ("translated", "body", "field"),
    [
        (from_messages, {"thread": {"type": "continue", "previous_message_id": "m"}}, "thread"),
        (from_messages, {"resumption": {"type": "enabled", "token": "t"}}, "resumption"),
        (from_messages, {"compaction": {"type": "summarize"}}, "compaction"),
        (from_responses, {"background": True}, "background"),
        (from_responses, {"conversation": "c"}, "conversation"),
        (from_responses, {"previous_response_id": "gone"}, "previous_response_id"),
        (from_responses, {"input": [{"type": "item_reference", "id": "gone"}]}, "input[0].id"),
        (from_responses, {"input": [*HELLO, {"type": "compaction_trigger"}]}, "input"),
        (from_responses, {"tool_choice": {"type": "web_search"}}, "tool_choice"),
        (from_chat, {"tool_choice": {"type": "custom", "custom": {"name": "x"}}}, "tool_choice"),
        # Each of these could end llama-server.
        *((it, {"mirostat": 3}, "mirostat") for it in (from_chat, from_messages, from_responses)),
        (from_ollama, {"options": {"mirostat": -1}}, "options.mirostat"),
        *((from_chat, {it: 2**31 - 1}, it) for it in ("repeat_last_n", "dry_penalty_last_n")),
    ],
)
def test_what_needs_another_server_is_refused_as_such(translated, body, field):
    with pytest.raises(UntranslatableError, match=f"^{re.escape(field)}: "):
        translated(**body)


@pytest.mark.parametrize(
    ("translated", "parameters"),
    [
        (from_messages, message_create_params.MessageCreateParamsBase),
        (from_responses, response_create_params.ResponseCreateParamsBase),
    ],
)
def test_no_field_that_the_sdk_knows_passes_for_one_of_llama_servers(translated, parameters):
    def goes_on_unread(field):
        try:
            return translated(**{field: ["odd"]}).request.get(field) == ["odd"]
        except ApiError:
            return False

    assert [*filter(goes_on_unread, parameters.__annotations__)] == ["model"]


def test_fields_that_cannot_go_on_are_dropped_on_record():
    translation = from_responses(n=2, max_tokens=5, max_output_tokens=9, messages=[user("Lost.")])
    assert translation.request == {"model": "m", "messages": HELLO, "max_tokens": 9}
    assert set(translation.dropped) == {"n", "max_tokens", "messages"}


def test_unread_fields_are_on_record_at_any_depth():
    block = {"type": "document", "source": {"type": "text", "data": "a", "novel": "b"}}
    assert from_messages(messages=[user([block])]).dropped == ("messages[].content[].source.novel",)
    thought = {"type": "reasoning", "summary": [text("In short.")], "content": [text("Hmm.")]}
    translation = from_responses(input=[thought], text={"format": {"type": "text", "novel": 1}})
    assert set(translation.dropped) == {"input[].summary", "text.format.novel"}


def test_the_record_of_dropped_fields_is_bounded():
    dropped = from_ollama(options={f"{n}" + "x" * 999: 1 for n in range(999)}).dropped
    assert (len(dropped), max(map(len, dropped))) == (100, 200)


def test_the_clients_own_template_settings_win_over_thinking():
    own = {"enable_thinking": False, "style": "terse"}
    translation = from_messages(thinking={"type": "enabled"}, chat_template_kwargs=own)
    assert (translation.request["chat_template_kwargs"], translation.dropped) == (own, ())


@pytest.mark.parametrize(
    ("status", "shown"),
    [("failed", "[error]\nA"), ("running", "[still running]\nA"), ("completed", "A")],
)
def test_the_model_sees_a_results_status(status, shown):
    block = {"type": "tool_result", "tool_use_id": "a", "content": "A", "status": status}
    assert from_messages(messages=[user([block])]).request["messages"] == [result("a", shown)]


def test_a_system_turn_adds_and_withdraws_tools():
    def change(kind, **tool):
        return {"type": kind, "tool": {"type": "tool_reference", **tool}}

    changes = [
        change("tool_addition", type="tool_definition", definition={"name": "c"}),
        *(change("tool_removal", name=name) for name in "ab"),
        change("tool_addition", name="b"),
    ]
    tools = [{"name": name, "input_schema": SCHEMA} for name in "ab"]
    translation = from_messages(messages=[*HELLO, system(changes)], tools=tools)
    assert offered(translation) == ["b", "c"]
    assert "[tool a is no longer available]" in translation.request["messages"][-1]["content"]


def function(name):
    return {"type": "function", "name": name}


BOX = {"type": "namespace", "name": "box"}


@pytest.mark.parametrize(
    ("updates", "expected"),
    [
        ([{"add": [{"definition": function("d")}]}], ["a", "box__b", "box__c", "d"]),
        ([{"remove": [function("b") | {"namespace": "box"}]}], ["a", "box__c"]),
        ([{"remove": [BOX]}], ["a"]),
        ([{"replace": [{"reference": BOX}]}], ["box__b", "box__c"]),
        ([{"replace": []}, {"add": [{"reference": function("a")}]}], ["a"]),
    ],
)
def test_a_configuration_update_changes_the_tools(updates, expected):
    items = [{"type": "configuration_update", "tools": it} for it in updates]
    tools = [function("a"), BOX | {"tools": [function("b"), function("c")]}]
    assert offered(from_responses(input=[*items, *HELLO], tools=tools)) == expected


def test_a_configuration_update_changes_the_effort_and_format_and_is_no_message():
    update = {"reasoning": {"effort": "high"}, "text": {"format": {"type": "text"}}}
    translation = from_responses(
        input=[{"type": "configuration_update", **update}, *HELLO],
        reasoning={"effort": "low"},
        text={"format": {"type": "json_object"}},
    )
    assert translation.request == {"model": "m", "messages": HELLO, "reasoning_effort": "high"}


def test_a_namespace_keeps_its_description_and_its_members_apart():
    box = BOX | {"description": "Files.", "tools": [{"type": "web_search"}, function("b")]}
    translation = from_responses(tools=[function("box__b"), box])
    assert offered(translation) == ["box__b", "box__b_2"]
    assert translation.request["tools"][1]["function"]["description"] == "Files."


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (
            user([{"type": "input_audio", "audio_url": "data:audio/mpeg;base64,QQ=="}]),
            [{"type": "input_audio", "input_audio": {"data": "QQ==", "format": "mp3"}}],
        ),
        (
            user([{"type": "input_audio", "file_id": "f"}]),
            "[audio omitted: this model cannot read it]",
        ),
        (user([{"type": "input_file", "filename": "f", "file_data": "QQ=="}]), "[file f]\nA"),
        ({"type": "function_call_output", "name": "f", "output": "A"}, "[result of f]\nA"),
    ],
)
def test_every_item_leaves_a_trace(item, expected):
    assert from_responses(input=[item]).request["messages"] == [user(expected)]


def test_references_cannot_multiply_a_stored_item():
    stored = {"item a": [user("Long.")]}
    assert translate("/v1/responses", {"input": [{"id": "a"}]}, stored).request["messages"]
    with pytest.raises(ApiError, match=r"input\[1\]\.id: .* second time"):
        translate("/v1/responses", {"input": [{"id": "a"}] * 2}, stored)


def test_ollamas_results_find_their_calls_by_id_then_name_then_order():
    calls = [{"id": n, "function": {"name": name}} for n, name in zip("1234", "ffgh", strict=True)]
    hints = [{"tool_call_id": "2", "tool_name": "g"}, {"tool_name": "g"}, {"tool_name": "g"}, {}]
    results = [{"role": "tool", **it} for it in hints]
    messages = from_ollama(messages=[answer("", tool_calls=calls), *results]).request["messages"]
    assert [it["tool_call_id"] for it in messages[1:]] == ["2", "3", "1", "4"]


@pytest.mark.parametrize(
    ("spelling", "seconds"),
    [(".5h", 1800), ("1m30s", 90), ("2.ms", 0.002), ("+7", 7), ("-0s", 0), ("-1m", math.inf)],
)
def test_keep_alive_is_a_duration_as_go_spells_it(spelling, seconds):
    assert from_ollama(keep_alive=spelling).keep_alive == seconds


def test_a_thinking_level_of_none_turns_thinking_off():
    assert from_ollama(think="none").request["chat_template_kwargs"] == {"enable_thinking": False}


def test_what_passes_no_fixups_is_still_json_that_llama_server_can_read():
    texts = from_embed(input=["cut \ud83d", {"text": "b"}, [1, 2]]).request["input"]
    assert texts == ["cut \ufffd", "b", [1, 2]]
    raw = {"prompt": "\ud83d", "raw": True}
    assert translate("/api/generate", raw).request["prompt"] == "\ufffd"
    with pytest.raises(ApiError, match="too large"):
        translate("/api/generate", raw | {"format": {"const": 10**400}})
