"""Stored Responses and remembered reasoning, through the official SDK and a real llama-server."""

import base64
import json
import random

import openai
import psutil
import pytest

from launcher import app
from launcher.config.files import Source
from launcher.proxy.stores import CallerStore
from tests.serving.test_responses import FUNCTION, sdk
from tests.support.conversations import (
    CALL_PIECES,
    PEEK,
    THOUGHT_PIECES,
    answer,
    call,
    in_order,
    result,
    user,
)
from tests.support.harness import HELLO, eventually, free_port, private_environment, standin
from tests.support.in_process import _logging_restored


@pytest.fixture
def folder(launcher_home):
    return launcher_home / "STATE/llama-launcher/history"


def on_disk(folder):
    files = (*folder.glob("responses.*"), *folder.glob("reasoning.*"))
    return b"".join(file.read_bytes() for file in files)


def kill(launcher):
    launcher.process.kill()
    launcher.process.wait()


def photo(seed, size):
    data = base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(seed).randbytes(size)).decode()
    return user([{"type": "input_image", "image_url": f"data:image/png;base64,{data}"}])


def test_a_conversation_and_its_reasoning_outlive_a_kill(launch, llama, folder):
    config = {"apiKeys": ["my-key", "your-key"]}
    config["models"] = {"a": llama(*THOUGHT_PIECES, *CALL_PIECES), "b": llama("Hi.")}
    launcher, mine = launch(config), {"x-api-key": "my-key"}
    reply = launcher.chat("a", headers=mine, tools=[PEEK]).json["choices"][0]["message"]
    responses = sdk(launcher, "my-key").responses
    first = responses.create(model="b", input="ONE")
    with responses.stream(model="b", input="TWO", previous_response_id=first.id) as stream:
        second = next(it for it in stream if it.type == "response.completed").response
        kill(launcher)

    launcher = launch(config)
    responses = sdk(launcher, "my-key").responses

    def prompt(key, path, **body):
        shown = launcher.post(f"/api/explain/a?endpoint={path}", body, {"x-api-key": key})
        return shown.json["prompt"]

    assert responses.retrieve(first.id) == first
    later = {"input": "THREE", "previous_response_id": second.id}
    assert responses.create(model="b", **later).output_text == "Hi."
    assert in_order(prompt("my-key", "/v1/responses", **later), "ONE", "Hi.", "TWO", "THREE")
    (made,) = reply["tool_calls"]
    turns = [*HELLO, answer(None, tool_calls=[made]), result(made["id"], "Seen.")]
    for key, is_recalled in (("my-key", True), ("your-key", False)):
        shown = prompt(key, "/v1/chat/completions", messages=turns, tools=[PEEK])
        assert ("Hmm." in shown) == is_recalled
    assert b"my-key" not in on_disk(folder) and "[WARN]" not in launcher.log


def test_a_photo_is_stored_once_and_a_busy_key_evicts_only_its_own(launch, llama, folder):
    history = {"maxSize": "48MiB"}
    launcher = launch({"apiKeys": ["a", "b"], "history": history, "models": {"a": llama("Hi.")}})
    busy, quiet = sdk(launcher, "a").responses, sdk(launcher, "b").responses
    theirs = quiet.create(model="a", input="Hello")
    first = last = busy.create(model="a", input=[picture := photo(0, 4_000_000)])
    for turn in range(13):
        last = busy.create(model="a", input=f"Turn {turn}", previous_response_id=last.id)
    assert busy.retrieve(first.id) == first
    (oldest,) = busy.input_items.list(last.id, order="asc", limit=1).data
    assert oldest.content[0].image_url == picture["content"][0]["image_url"]

    for seed in (1, 2):
        busy.create(model="a", input=[photo(seed, 4_000_000)])
    assert quiet.retrieve(theirs.id) == theirs
    with pytest.raises(openai.NotFoundError):
        busy.retrieve(first.id)

    launcher.reload({"apiKeys": ["a", "b"], "history": {"maxSize": "4MiB"}, "models": {}})
    eventually(lambda: (folder / "responses.sqlite").stat().st_size <= 1 << 20)
    assert quiet.retrieve(theirs.id) == theirs


def test_reading_listing_and_deleting(launch, llama, folder):
    launcher = launch({"models": {"a": llama(*THOUGHT_PIECES, *CALL_PIECES)}})
    mine, yours = sdk(launcher, "mine").responses, sdk(launcher, "yours").responses
    opening = [{"role": "developer", "content": "RULE"}, photo(0, 9), answer("Yes."), user("ASKED")]
    opening[2:] = (it | {"id": "twice"} for it in opening[2:])
    first = mine.create(model="a", input=opening, tools=[FUNCTION], instructions="ONLY-FIRST")
    outcome = {"type": "function_call_output", "call_id": first.output[2].call_id, "output": "SEEN"}
    second = mine.create(
        model="a", input=[outcome], tools=[FUNCTION], previous_response_id=first.id
    )
    assert (mine.retrieve(first.id), mine.retrieve(second.id)) == (first, second)

    items = list(mine.input_items.list(second.id, order="asc", limit=3))
    kinds = [*["message"] * 4, "reasoning", "message", "function_call", "function_call_output"]
    assert [it.type for it in items] == kinds
    assert [it.id for it in items[4:7]] == [it.id for it in first.output]
    assert (items[3].content[0].text, items[-1].output) == ("ASKED", "SEEN")
    page = mine.input_items.list(second.id, limit=2, after=items[-1].id)
    assert (page.data, page.has_more) == (items[-2:-4:-1], True)
    for query in ("limit=0", "limit=101", "order=up", "after=unknown"):
        refused = launcher.get(
            f"/v1/responses/{second.id}/input_items?{query}", {"x-api-key": "mine"}
        )
        assert (refused.status, refused.json["error"]["param"]) == (400, query.split("=")[0])
    with pytest.raises(openai.BadRequestError, match="stream"):
        mine.retrieve(first.id, stream=True)
    assert launcher.get("/v1/responses/input_tokens").status == 405

    def check_hidden(responses):
        for method in (responses.retrieve, responses.input_items.list, responses.delete):
            with pytest.raises(openai.NotFoundError, match=first.id):
                method(first.id)

    check_hidden(yours)
    mine.delete(first.id)
    check_hidden(mine)
    with pytest.raises(openai.BadRequestError, match="not found"):
        mine.create(model="a", input=[{"type": "item_reference", "id": first.output[1].id}])
    assert b"ONLY-FIRST" not in on_disk(folder) and b"ASKED" in on_disk(folder)
    mine.create(model="a", input="MORE", previous_response_id=second.id, store=False)
    assert in_order(launcher.prompt("a"), "RULE", "ASKED", "SEEN", "MORE")
    mine.delete(second.id)
    assert not [it for it in (b"ASKED", b"SEEN", b"Hmm.", b"MORE") if it in on_disk(folder)]


def test_store_false_leaves_nothing_on_disk_but_reasoning_is_still_recalled(launch, llama, folder):
    launcher = launch({"models": {"a": llama(*THOUGHT_PIECES, *CALL_PIECES)}})
    responses, fields = sdk(launcher).responses, {"model": "a", "tools": [FUNCTION], "store": False}
    first = responses.create(input="Hello", **fields)
    outcome = {"type": "function_call_output", "call_id": first.output[2].call_id, "output": "x"}
    responses.create(input=[*HELLO, first.output[2], outcome], **fields)
    assert "Hmm." in launcher.prompt("a")
    with pytest.raises(openai.NotFoundError):
        responses.retrieve(first.id)
    assert on_disk(folder) == b""


def test_history_can_be_kept_off_the_disk_and_follows_reloads(launch, llama, folder):
    models = {"a": llama("Hi.")}
    launcher = launch({"models": models, "history": {"enabled": False}})
    responses = sdk(launcher).responses
    made = [responses.create(model="a", input="PRIVATE")]
    assert on_disk(folder) == b""
    for is_enabled, text in ((True, "WRITTEN"), (False, "PRIVATE")):
        launcher.reload({"models": models, "history": {"enabled": is_enabled}})
        made.append(responses.create(model="a", input=text))
    assert [responses.retrieve(it.id) for it in made] == made
    assert (b"WRITTEN" in on_disk(folder), b"PRIVATE" in on_disk(folder)) == (True, False)


def test_a_full_disk_fails_no_request_and_leaves_no_hole(launch, llama):
    config = {"models": {"a": llama("Hi.")}}
    launcher = launch(config, piped=True)
    responses, process = sdk(launcher).responses, psutil.Process(launcher.process.pid)
    last = first = responses.create(model="a", input="BEFORE")
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    for text in ("FULL", "STILL"):
        last = responses.create(model="a", input=text, previous_response_id=last.id)
    with pytest.raises(openai.InternalServerError, match="not deleted"):
        responses.delete(first.id)
    process.rlimit(psutil.RLIMIT_FSIZE, limits)
    last = responses.create(model="a", input="AFTER", previous_response_id=last.id)
    eventually(lambda: "responses.sqlite is in use again" in launcher.log)
    assert launcher.log.count("responses.sqlite, so memory") == 1
    kill(launcher)

    launcher = launch(config)
    sdk(launcher).responses.create(model="a", input="LATER", previous_response_id=last.id)
    assert in_order(launcher.prompt("a"), "BEFORE", "FULL", "STILL", "AFTER", "LATER")


def test_damaged_files_fail_no_request(launch, llama, folder):
    folder.mkdir(parents=True)
    for name in ("responses", "reasoning"):
        (folder / f"{name}.sqlite").write_bytes(b"garbage" * 1000)
    launcher = launch({"models": {"a": llama(*THOUGHT_PIECES, *CALL_PIECES)}})
    responses = sdk(launcher).responses
    made = responses.create(model="a", input="Hello", tools=[FUNCTION])
    assert responses.retrieve(made.id) == made
    for name in ("responses", "reasoning"):
        assert (folder / f"{name}.sqlite.damaged").read_bytes() == b"garbage" * 1000
        assert b"Hmm." in (folder / f"{name}.sqlite-wal").read_bytes()


async def test_another_server_keeps_its_own_responses(serve, folder):
    launcher = await serve({"models": {"other": standin("other")}})
    body = {"model": "other", "input": "Hello", "previous_response_id": "resp_theirs"}
    assert (await launcher.post("/v1/responses", body)).sent == body
    missing = await launcher.get("/v1/responses/resp_theirs")
    assert (missing.status, "/upstream" in missing.error, on_disk(folder)) == (404, True, b"")


async def test_a_private_launcher_stores_nothing(llama, launcher_home, folder, monkeypatch):
    for name, value in private_environment(launcher_home).items():
        monkeypatch.setenv(name, value)
    config = launcher_home / "config.yaml"
    config.write_text(json.dumps({"startPort": free_port(), "models": {"a": llama("Hi.")}}))
    with _logging_restored():
        async with (
            app.serve_privately(Source(config)) as (url, _),
            openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client,
        ):
            made = await client.responses.create(model="a", input="Hello")
            assert await client.responses.retrieve(made.id) == made
    assert on_disk(folder) == b""


@pytest.mark.parametrize("arguments", ['{"path":"a"}', '"{\\"path\\": \\"a\\"}"'])
async def test_a_numbered_call_is_recalled_by_its_repaired_arguments(serve, llama, arguments):
    launcher = await serve({"models": {"a": llama("Hi.")}})
    reply = answer("", reasoning_content="WHY", tool_calls=[call("0", "a"), call("1", "b")])
    await CallerStore(launcher.runtime.stores, b"").remember(reply, may_write=True)
    for path, is_recalled in (("a", True), ("b", False)):
        function = {"name": "peek", "arguments": arguments.replace('"a', f'"{path}')}
        sent = answer(None, tool_calls=[{"id": "0", "function": function}])
        await launcher.chat("a", tools=[PEEK], messages=[*HELLO, sent, result("0", "Seen.")])
        assert ("WHY" in await launcher.prompt("a")) == is_recalled
