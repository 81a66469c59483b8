import base64
import gzip
import json
import time

import anthropic
import openai
import psutil
import pytest

from launcher.process import ports
from tests.support.harness import CHAT, HELLO, eventually, finish, is_alive, standin


def test_the_openai_sdk_uses_every_inference_route(launch, llama, each_server):
    models = {
        "chat": llama("One,", " two.", binary=each_server),
        "embed": llama(binary=each_server, flags="--embeddings --pooling mean"),
    }
    client = openai.OpenAI(base_url=f"{launch({'models': models}).url}/v1", api_key="none")

    chat = client.chat.completions.create
    assert chat(model="chat", messages=HELLO).choices[0].message.content == "One, two."
    deltas = [it.choices[0].delta.content for it in chat(model="chat", messages=HELLO, stream=True)]
    assert [*filter(None, deltas)] == ["One,", " two."]

    complete = client.completions.create
    assert complete(model="chat", prompt="Count").choices[0].text == "One, two."
    texts = [it.choices[0].text for it in complete(model="chat", prompt="Count", stream=True)]
    assert "".join(texts) == "One, two."

    assert len(client.embeddings.create(model="embed", input="Hello").data[0].embedding) == 64
    assert [model.id for model in client.models.list()] == ["chat", "embed"]


def test_errors_reach_each_sdk_in_its_own_shape(launch):
    launcher = launch({"models": {"a": standin("a")}})
    with pytest.raises(openai.NotFoundError) as caught:
        openai.OpenAI(base_url=f"{launcher.url}/v1", api_key="none").completions.create(
            model="nope", prompt=""
        )
    assert caught.value.code == "not_found"
    with pytest.raises(anthropic.NotFoundError) as caught:
        anthropic.Anthropic(base_url=launcher.url, api_key="none").messages.create(
            model="nope", messages=HELLO, max_tokens=1
        )
    assert caught.value.body["error"]["type"] == "not_found_error"


@pytest.mark.parametrize("path", [CHAT, "/v1/messages"])
async def test_another_kind_of_server_gets_the_clients_own_bytes(serve, path):
    launcher = await serve(
        {"models": {"a": standin("a", aliases=["alias"], env=["GREETING=a=b c"])}}
    )
    raw = '{ "model":"alias",  "messages":[{"role":"user","content":"\\u00e9"}], "x":1.50 }'
    seen = (await launcher.post(f"{path}?beta=true", raw.encode(), {"X-Custom": "kept"})).json
    assert (seen["raw"], seen["path"]) == (raw, f"{path}?beta=true")
    assert seen["headers"]["X-Custom"] == "kept"
    assert seen["headers"]["X-Forwarded-For"] == "127.0.0.1"
    assert seen["env"] == {"GREETING": "a=b c"}


async def test_large_and_compressed_bodies_arrive(serve):
    launcher = await serve({"models": {"a": standin("a")}})
    raw = json.dumps({"model": "a", "messages": HELLO, "padding": "x" * 5_000_000})
    answer = await launcher.post(CHAT, gzip.compress(raw.encode()), {"Content-Encoding": "gzip"})
    assert answer.json["raw"] == raw


async def test_a_bad_request_names_its_fault_and_loads_nothing(serve):
    launcher = await serve({"models": {"a": standin("a")}})
    wrong_block = [{"role": "user", "content": [{"type": "text", "text": 5}]}]
    for path, body, status, words in [
        (CHAT, b'{"model": "a",', 400, "not valid JSON"),
        (CHAT, b"[" * 100_000, 400, "not valid JSON"),
        (CHAT, b"\xff\xfe\x00", 400, "not valid JSON"),
        (CHAT, [], 400, "JSON object"),
        (CHAT, {"messages": HELLO}, 404, "no model id"),
        (CHAT, {"model": "A", "messages": HELLO}, 404, "'A'"),
        (CHAT, {"model": "a", "messages": ["Hello"]}, 400, "messages[0]: expected an object"),
        ("/v1/messages", {"model": "a", "messages": wrong_block}, 400, "content[0].text: expected"),
    ]:
        answer = await launcher.post(path, body)
        assert (answer.status, words in answer.error) == (status, True), answer.text
    assert (await launcher.post(CHAT, b"not gzip", {"Content-Encoding": "gzip"})).status == 400
    assert "starting" not in launcher.log


def test_a_slow_reader_slows_the_server(launch):
    launcher = launch({"models": {"a": standin("a")}})
    stream = launcher.begin_chat("a", stream=True, chunks=2000, size=50_000).getresponse()

    def stalled_at():
        before = launcher.get("/upstream/a/").json["written"]
        time.sleep(0.3)
        return before if launcher.get("/upstream/a/").json["written"] == before else 0

    assert eventually(stalled_at) < 1000
    assert len(finish(stream).events) == 2001


async def test_the_model_list_and_running(serve):
    shown = standin("a", name="A", aliases=["first"], metadata={"size": 1.5, "port": "${PORT}"})
    models = {"a": shown, "hidden": standin("hidden", unlisted=True)}
    launcher = await serve({"startPort": 29000, "includeAliasesInList": True, "models": models})
    model, alias = (await launcher.get("/v1/models")).json["data"]
    assert (model["id"], model["name"], model["status"]) == ("a", "A", {"value": "unloaded"})
    extras = {"size": 1.5, "port": 29000}
    assert model["meta"]["llamaswap"] == {"type": "model", "aliases": ["first"], **extras}
    assert alias["meta"]["llamaswap"] == {"type": "alias", "modelID": "a", **extras}

    await launcher.chat("first")
    assert (await launcher.get("/models")).json["data"][0]["status"] == {"value": "loaded"}
    (row,) = (await launcher.get("/running")).json["running"]
    assert row["cmd"].endswith(f"--port {row['proxy'].rpartition(':')[2]}")
    assert (row["model"], row["state"], row["ttl"]) == ("a", "ready", 0)
    assert (await launcher.chat("hidden")).status == 200


@pytest.mark.parametrize(
    ("method", "path", "said"),
    [
        ("GET", "/unload", "OK"),
        ("POST", "/api/models/unload", '{"msg":"ok"}'),
        ("POST", "/api/models/unload/org/alias", "OK"),
    ],
)
def test_unload_cuts_requests_and_returns_once_the_server_is_gone(launch, method, path, said):
    launcher = launch({"models": {"a": standin("a", aliases=["org/alias"])}})
    pid = launcher.chat("a").json["pid"]
    stream = launcher.begin_chat("a", stream=True, chunks=999, pause=0.1).getresponse()
    assert launcher.request(method, path).text == said
    assert not is_alive(pid)
    assert "unloaded" in finish(stream).events[-2]["error"]["message"]
    assert launcher.post("/api/models/unload/nope").status == 404


async def test_upstream_takes_the_longest_name_and_keeps_the_escaping(serve):
    launcher = await serve({"models": {"org": standin("short"), "org/a b": standin("long")}})
    assert (await launcher.get("/upstream/org/a%20b/app.js")).status == 409
    seen = (await launcher.get("/upstream/org/a%20b/x%2Fy?q=%26")).json
    assert (seen["name"], seen["path"]) == ("long", "/x%2Fy?q=%26")
    assert (await launcher.get("/upstream/org/a%20b/app.js")).status == 200
    assert len((await launcher.post("/upstream/org/any", {"stream": True})).events) == 4

    moved = await launcher.post("/upstream/org?q=1")
    assert (moved.status, moved.headers["Location"]) == (308, "/upstream/org/?q=1")
    assert (await launcher.get("/upstream/nope/")).status == 404


async def test_a_proxy_path_and_a_check_endpoint_are_used(serve, llama):
    entry = llama("Hi.", flags="--api-prefix /inner", checkEndpoint="/v1/models")
    launcher = await serve({"models": {"a": entry | {"proxy": "http://localhost:${PORT}/inner/"}}})
    assert (await launcher.chat("a", "/v1/messages", max_tokens=9)).json["content"][0][
        "text"
    ] == "Hi."


async def test_api_keys(serve):
    launcher = await serve({"apiKeys": ["first-key", "second-key"], "models": {"a": standin("a")}})
    basic = "Basic " + base64.b64encode(b"anyone:first-key").decode()
    for right in [{"Authorization": "Bearer second-key"}, {"Authorization": basic}]:
        assert (await launcher.chat("a", headers=right)).status == 200
    assert (await launcher.chat("a", headers={"x-api-key": "first-key"})).status == 200

    shadowed = {"Authorization": "Bearer wrong", "x-api-key": "first-key"}
    for wrong in [{}, shadowed, {"Authorization": "Basic !"}, {"x-api-key": "cl\xe9"}]:
        assert (await launcher.chat("a", headers=wrong)).status == 401
    for path in ("/v1/models", "/running", "/unload", "/upstream/a/"):
        assert (await launcher.get(path)).status == 401
    assert (await launcher.get("/health")).text == "OK"


def test_no_key_reaches_the_log_or_running_and_no_client_forges_a_line(launch):
    entry = standin("a", "--api-key", "upstream-secret")
    launcher = launch({"logToStdout": "both", "apiKeys": ["our-secret"], "models": {"a": entry}})
    key = {"x-api-key": "our-secret"}
    launcher.chat("a", f"{CHAT}?key=other-secret", headers=key)
    launcher.get("/x%0A[ERROR]%20forged/our-secret", key)
    eventually(lambda: "forged" in launcher.log)
    assert "--api-key [REDACTED]" in launcher.log
    assert "secret" not in launcher.log + launcher.get("/running", key).text
    assert "\n[ERROR] forged" not in launcher.log


@pytest.mark.parametrize(
    ("host", "keys", "warns"), [("", [], True), ("", ["a-key"], False), ("127.0.0.1", [], False)]
)
def test_an_open_address_without_keys_is_warned_of(launch, host, keys, warns):
    launcher = launch({"apiKeys": keys, "models": {}}, host=host)
    assert ("open to the network" in launcher.log) == warns


def test_with_no_address_the_network_is_served_only_if_there_are_keys(launch):
    if ports.is_answering("127.0.0.1", 8080):
        pytest.skip("another program has the default port")
    for keys, address in (([], "127.0.0.1"), (["a-key"], "0.0.0.0")):
        launcher = launch({"apiKeys": keys, "models": {}}, flags=["-listen="], port=8080)
        sockets = psutil.Process(launcher.process.pid).net_connections("tcp4")
        assert {it.laddr.ip for it in sockets if it.status == "LISTEN"} == {address}
        assert ("-listen :8080" in launcher.log) == (not keys)
        launcher.stop()
