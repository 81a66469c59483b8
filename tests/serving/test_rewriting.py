"""`useModelName`, filters, the loading text, and fixups that the config asks of other servers."""

import openai
import pytest

from tests.support.harness import CHAT, HELLO, standin

REPLY = {"choices": [{"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}]}


async def test_filters_apply_in_order_and_other_bytes_stay(serve):
    filters = {
        "stripParams": "temperature, model,nested.gone, stop.0 ,absent.path",
        "setParams": {
            "temperature?": 0.5,
            "seed?": 1,
            "top_p?": 1,
            "top_p": 0.9,
            "model": "no",
            "nested.new": "on",
            "whole": {"b": 2},
            "stop.2": "z",
            "a\\.b": 1,
        },
        "setParamsByID": {"a:think": {"top_p": 0.1, "temperature?": 9}},
    }
    launcher = await serve({"models": {"a": standin("a", useModelName="real", filters=filters)}})
    untouched = '"big":123456789012345678901234567890,"x":[1.50, "\\u00e9"]'
    raw = (
        f'{{"model": "a:think", {untouched}, "temperature": 2, "seed": null, '
        '"nested": {"gone": 1, "kept": 1}, "whole": {"a": 1}, "stop": ["x", "y"]}'
    )
    answer = await launcher.post("/v1/completions", raw.encode())
    assert untouched in answer.json["raw"]
    assert {k: v for k, v in answer.sent.items() if k not in ("big", "x")} == {
        "model": "real",
        "temperature": 0.5,
        "seed": None,
        "top_p": 0.1,
        "a.b": 1,
        "nested": {"kept": 1, "new": "on"},
        "whole": {"b": 2},
        "stop": ["y", None, "z"],
    }
    assert (await launcher.chat("a")).sent["top_p"] == 0.9
    assert (await launcher.post("/upstream/a/v1/completions", raw.encode())).json["raw"] == raw


async def test_the_legacy_spelling_applies_only_if_the_new_one_is_empty(serve):
    models = {
        "old": standin("old", filters={"strip_params": "x"}),
        "both": standin("both", filters={"strip_params": "x", "stripParams": "y"}),
    }
    launcher = await serve({"models": models})
    assert [list((await launcher.chat(name, x=1, y=1)).sent)[2:] for name in models] == [
        ["y"],
        ["x"],
    ]


@pytest.mark.parametrize("path", [CHAT, "/v1/messages", "/api/chat"])
async def test_filters_reach_llama_server_from_each_dialect(serve, llama, path):
    short = {"setParamsByID": {"${MODEL_ID}-short": {"max_tokens": 1}}}
    launcher = await serve({"models": {"a": llama("One", " two", " three", filters=short)}})
    assert "three" in (await launcher.chat("a", path, stream=False, max_tokens=99)).text
    assert "two" not in (await launcher.chat("a-short", path, stream=False, max_tokens=99)).text
    steps = (await launcher.post("/api/explain/a-short", {"messages": HELLO})).json["steps"]
    assert steps[0]["name"] == "filters"


def test_the_loading_text_reaches_the_client_and_never_the_model(launch, llama):
    launcher = launch(
        {"sendLoadingState": True, "models": {"a": llama("Hi.", template="channels")}}
    )
    client = openai.OpenAI(base_url=f"{launcher.url}/v1", api_key="none")
    with client.chat.completions.stream(model="a", messages=HELLO) as stream:
        assert stream.get_final_completion().choices[0].message.content == "Hi."
    assert launcher.chat("a", stream=True).said[0] == ""

    launcher.get("/unload")
    told, said, *_ = launcher.chat("a", stream=True).said
    assert told.startswith("━━━━━\nllama-swap loading model: a\n.")
    assert (told.endswith("s)\n━━━━━"), "\nDone! (" in told, said) == (True, True, "Hi.")

    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turn = {
        "role": "assistant",
        "reasoning_content": f"{told}\nMy own thought",
        "tool_calls": [call],
    }
    messages = [*HELLO, turn, {"role": "tool", "tool_call_id": "1", "content": "Done"}]
    assert launcher.chat("a", messages=messages).status == 200
    assert "My own thought" in launcher.prompt("a")
    assert "loading model" not in launcher.prompt("a")


async def test_the_loading_text_is_removed_in_whatever_form_it_comes_back(serve):
    launcher = await serve({"models": {"a": standin("a")}})
    told = "━━━━━\nllama-swap loading model: a\nA quip...\nDone! (1.23s)\n━━━━━\n \n"
    for sent, arrives in [
        ({"reasoning_content": told, "content": "Hi"}, {"content": "Hi"}),
        ({"reasoning": told[:36]}, {"reasoning": ""}),
        ({"content": f"<think>{told}</think>Hi"}, {"content": "Hi"}),
        ({"content": f"<think>\n{told}{told}Hm</think>Hi"}, {"content": "<think>Hm</think>Hi"}),
        ({"content": [{"thinking": f"{told}Hm"}]}, {"content": [{"thinking": "Hm"}]}),
        ({"content": f"It said {told}"}, {"content": f"It said {told}"}),
    ]:
        quoted = {"role": "user", "content": told}
        messages = (
            await launcher.chat("a", messages=[quoted, {"role": "assistant", **sent}])
        ).sent["messages"]
        assert messages == [quoted, {"role": "assistant", **arrives}]


def test_the_loading_text_tells_the_place_in_line_and_a_failure_ends_the_stream(launch):
    models = {
        "quiet": standin("quiet", sendLoadingState=False),
        "bad": {"cmd": "false ${PORT}", "sendLoadingState": True},
        "absent": {"cmd": "/absent ${PORT}", "sendLoadingState": True},
    }
    launcher = launch({"models": models})
    busy = launcher.begin_chat("quiet", stream=True, chunks=20, pause=0.05).getresponse()
    assert b"loading" not in busy.readline()
    answer = launcher.chat("bad", stream=True)
    assert (answer.status, "Queue position: #1" in answer.text) == (200, True)
    assert "upstream command exited prematurely" in answer.events[-2]["error"]["message"]
    assert launcher.chat("absent", stream=True).status == 500


async def test_another_server_is_translated_or_repaired_only_if_the_config_asks(serve):
    models = {
        "plain": standin("plain"),
        "translated": standin("translated", translate=True),
        "repaired": standin("repaired", fixups=["developer-role"]),
    }
    launcher = await serve({"models": models})
    messages = [{"role": "developer", "content": "Be brief"}, *HELLO]
    roles = [
        (await launcher.chat(name, messages=messages, reply=REPLY)).sent["messages"][0]["role"]
        for name in models
    ]
    assert roles == ["developer", "developer", "system"]
    assert (await launcher.chat("plain", "/v1/messages")).json["path"] == "/v1/messages"
    answer = await launcher.chat("translated", "/v1/messages", reply=REPLY)
    assert answer.json["content"] == [{"type": "text", "text": "Hi."}]
