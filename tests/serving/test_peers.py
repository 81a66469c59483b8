"""One launcher in front of others, all real and all on loopback."""

import base64
import json
import signal

import anthropic
import ollama
import openai
import pytest

from tests.support import taps
from tests.support.harness import CHAT, HELLO, eventually, finish, free_port, run, standin


def peer(launcher, *models, **keys):
    return {"proxy": launcher.url, "models": list(models), **keys}


def first_of(*targets):
    return {"any": {"strategy": "pin", "targets": list(targets)}}


def ids(launcher):
    return [it["id"] for it in launcher.get("/v1/models").json["data"]]


def test_a_peer_gets_its_own_key_and_the_bare_name(launch):
    far = launch({"apiKeys": ["peers-own-key"], "models": {"m": standin("m"), "n": standin("n")}})
    filters = {"stripParams": "top_k", "setParams": {"seed": 1}, "setParamsByID": {"m": {"n": 2}}}
    peers = {"far": peer(far, "m", "n", apiKey="peers-own-key", filters=filters)}
    near = launch({"apiKeys": ["clients-key"], "peers": peers, "models": {"n": standin("local")}})
    key = {"Authorization": "Bearer clients-key"}

    answer = near.chat("far/m", headers=key, top_k=5)
    assert answer.sent == {"model": "m", "messages": HELLO, "seed": 1, "n": 2}
    seen = {name.lower(): value for name, value in answer.json["headers"].items()}
    assert seen["host"] == f"127.0.0.1:{far.port}"
    assert [near.chat(it, headers=key).json["name"] for it in ("m", "n")] == ["m", "local"]
    assert near.post(f"/upstream/far/m{CHAT}", {"model": "m"}, key).json["name"] == "m"

    item = near.get("/v1/models", key).json["data"][0]
    assert (item["id"], item["name"], item["status"]) == ("far/m", "far: m", {"value": "unloaded"})
    assert item["meta"] == {"llamaswap": {"type": "peer", "peerID": "far"}}
    assert "peers-own-key" not in near.log

    far.stop()
    keyless = launch({"models": {"m": standin("m")}}, port=far.port)
    seen = near.chat("far/m", headers=key).json["headers"]
    assert (seen["Authorization"], seen["x-api-key"]) == ("Bearer peers-own-key", "peers-own-key")
    assert "peers-own-key" not in keyless.log


def test_a_clients_key_never_reaches_a_peer(launch):
    far = launch({"models": {"m": standin("m")}})
    near = launch({"peers": {"far": peer(far, "m")}})
    carriers = ("x-api-key", "api-key", "X-Goog-Api-Key", "Cookie", "X-Unheard-Of")
    headers = {"Authorization": "Bearer clients-key", **dict.fromkeys(carriers, "clients-key")}
    headers |= {"Referer": f"{near.url}/?k=clients-key", "X-Foo": "k=clients-key"}
    headers |= {"Sec-WebSocket-Protocol": "realtime, openai-insecure-api-key.clients-key"}
    query = "key=clients-key&keyword=1&k=clients%2Dkey&api%5Fke%79=another"
    for path in (CHAT, f"/upstream/far/m{CHAT}"):
        seen = near.chat("m", f"{path}?{query}", headers | {"X-Title": "t"}).json
        assert "clients-key" not in json.dumps(seen)
        assert (seen["path"], seen["headers"]["X-Title"]) == (f"{CHAT}?keyword=1", "t")


def test_a_name_that_two_peers_have_must_be_spelled_out(launch):
    nowhere = {"proxy": f"http://127.0.0.1:{free_port()}", "models": ["m"]}
    near = launch({"peers": {"p": nowhere, "q": nowhere}})
    assert "use p/m or q/m" in near.chat("m").error
    down = near.chat("p/m")
    assert (down.status, down.error.startswith("peer proxy error: ")) == (502, True)


def test_failover_between_two_launchers_in_every_dialect(launch, llama):
    one, two = (launch({"models": {"m": llama(word)}}) for word in ("One.", "Two."))
    peers = {"one": peer(one, "m", checkInterval=0.1), "two": peer(two, "m")}
    near = launch({"peers": peers, "selectors": first_of("one/m", "two/m")})

    def answers():
        client = openai.OpenAI(base_url=f"{near.url}/v1", api_key="none", max_retries=0)
        stream = client.chat.completions.create(model="any", messages=HELLO, stream=True)
        claude = anthropic.Anthropic(base_url=near.url, api_key="none", max_retries=0)
        return {
            "".join(chunk.choices[0].delta.content or "" for chunk in stream),
            client.responses.create(model="any", input="Hello").output_text,
            claude.messages.create(model="any", messages=HELLO, max_tokens=9).content[0].text,
            ollama.Client(near.url).chat("any", HELLO).message.content,
        }

    assert answers() == {"One."}
    one.process.kill()
    one.process.wait()
    assert answers() == {"Two."}
    assert near.rows()[0]["model"] == "two/m"

    launch({"models": {"m": llama("One.")}}, port=one.port)
    eventually(lambda: "peer one: is back" in near.log)
    assert answers() == {"One."}


def test_a_frozen_peer_is_timed_out_once_and_then_tried_last(launch):
    far = launch({"models": {"m": standin("far")}})
    peers = {"far": peer(far, "m", timeouts={"responseHeader": 0.5}, checkInterval=0)}
    near = launch({"peers": peers, "models": {"a": standin("a")}, "selectors": first_of("m", "a")})
    far.process.send_signal(signal.SIGSTOP)
    answers = [near.chat("any") for _ in range(2)]
    assert [it.json["name"] for it in answers] == ["a", "a"]
    assert [it.headers["X-Llama-Launcher-Failover"] for it in answers] == ["far%2Fm", None]
    assert [row["metadata"].get("failover") for row in near.rows()] == [None, "far/m"]
    far.process.send_signal(signal.SIGCONT)


def test_a_health_check_finds_a_dead_peer_before_any_request_does(launch):
    nowhere = {"proxy": f"http://127.0.0.1:{free_port()}", "models": ["m"]}
    config = {"peers": {"dead": nowhere, "unwatched": nowhere}, "models": {"a": standin("a")}}
    near = launch(config | {"selectors": first_of("dead/m", "a")})
    eventually(lambda: "peer dead: is down" in near.log)
    assert near.chat("any").json["name"] == "a"
    assert "failover" not in near.rows()[0]["metadata"]
    assert "unwatched" not in near.log


@pytest.mark.parametrize("pings", ["", ":\n\n" * 40, 'event: ping\ndata: {"type": "ping"}\n\n'])
def test_an_error_as_a_streams_first_event_is_failed_over(launch, pings):
    far = launch({"models": {"m": standin("far")}})
    config = {"peers": {"far": peer(far, "m")}, "models": {"a": standin("a")}}
    near = launch(config | {"selectors": first_of("m", "a")})
    stream = pings + 'data: {"error": {"message": "Oh"}}\n\n'
    script = {"X-Script": json.dumps(stream), "X-Piece": "30"}
    of_one_target = [{"type": "ping"}] * pings.count("data:") + [{"error": {"message": "Oh"}}]
    assert near.chat("any", headers=script, stream=True).events == of_one_target
    (row,) = near.rows()
    assert (row["model"], row["metadata"]["failover"], row["error_msg"]) == ("a", "far/m", "Oh")


def test_there_is_no_failover_after_the_first_byte(launch):
    far = launch({"models": {"m": standin("far")}})
    config = {"peers": {"far": peer(far, "m")}, "models": {"a": standin("a")}}
    near = launch(config | {"selectors": first_of("m", "a")})
    stream = near.begin_chat("any", stream=True, chunks=999, pause=0.05).getresponse()
    assert b"far" in stream.readline()
    far.process.kill()
    assert "peer proxy error" in finish(stream).events[-2]["error"]["message"]
    assert near.running() == {}


def test_a_failed_targets_headers_do_not_reach_the_client(launch, llama):
    broken = standin("broken", "--content-type=text/event-stream")  # with no event in it
    far = launch({"models": {"m": broken}})
    assert far.chat("m").headers["Set-Cookie"]
    config = {"peers": {"far": peer(far, "m")}, "models": {"a": llama("Hi.")}}
    near = launch(config | {"selectors": first_of("m", "a")})
    answer = near.chat("any", "/api/chat", stream=False)
    assert (answer.json["message"]["content"], answer.headers["Set-Cookie"]) == ("Hi.", None)


@pytest.mark.parametrize("signals", [1, 2])
def test_a_shutdown_waits_for_a_peers_reply_unless_it_is_hurried(launch, signals):
    near = launch({"peers": {"far": peer(launch({"models": {"m": standin("m")}}), "m")}})
    stream = near.begin_chat("m", stream=True, chunks=16, pause=0.25).getresponse()
    for _ in range(signals):
        near.process.terminate()
        eventually(lambda: "shutting down" in near.log)
    *_, last, done = finish(stream).events
    assert ("error" in last, done, near.process.wait(30)) == (signals == 2, "[DONE]", 0)


def test_a_discovered_model_keeps_its_kind_and_gives_it_to_a_selector(launch, scripted, server):
    models = {
        "embedder": {"model": scripted("Hi."), "kind": "embedding"},
        "ranker": standin("ranker") | {"capabilities": {"reranker": True}},
        "talker": {"model": scripted("Hi.")},
        "unknown": standin("unknown"),
    }
    far = launch({"backend": "cpu", "backends": {"cpu": {"binary": server}}, "models": models})
    near = launch(
        {"peers": {"far": peer(far, discover=True)}, "selectors": first_of("far/embedder")}
    )
    eventually(lambda: "far/talker" in ids(near))
    kinds = [it["meta"].get("kind") for it in near.get("/v1/models").json["data"]]
    assert kinds == ["embedding", "embedding", "rerank", "chat", None]
    settings = run("connect", "opencode", "-url", near.url).stdout
    assert [it for it in models if it in settings] == ["talker", "unknown"]


def test_two_launchers_discover_each_other_and_a_loop_is_cut(launch):
    port = free_port()
    looking = {"discover": True, "checkInterval": 0.1}
    left = launch(
        {
            "models": {"l": standin("l")},
            "peers": {"right": {"proxy": f"http://127.0.0.1:{port}", **looking}},
            "selectors": {
                "round": {"strategy": "pin", "targets": ["right/round"], "unlisted": True}
            },
        }
    )
    right = launch(
        {
            "models": {"r": standin("r")},
            "peers": {"left": {"proxy": left.url, **looking}},
            "selectors": {
                "round": {"strategy": "pin", "targets": ["left/round"], "unlisted": True}
            },
        },
        port=port,
    )
    eventually(lambda: ids(left) == ["l", "right/r"] and ids(right) == ["left/l", "r"])
    assert left.chat("r").json["name"] == "r"
    assert [it["name"] for it in left.get("/api/tags").json["models"]] == [
        "l:latest",
        "right/r:latest",
    ]
    assert left.chat("round").status == 508

    peers = {"finds": {"proxy": right.url, **looking}, "has": peer(right, "r")}
    third = launch({"peers": peers})
    eventually(lambda: "finds/r" in ids(third))
    assert (third.chat("r").status, third.rows()[0]["model"]) == (200, "has/r")


def test_a_peer_is_reached_through_the_environments_proxy_and_a_local_server_is_not(launch):
    class Proxy(taps.Tap):
        def forward(self, raw):
            self.server.asked.append((self.path, self.headers))
            self.begin(200, "application/json")
            self.wfile.write(b"{}")

    far = launch({"models": {"m": standin("m")}})
    peers = {
        "named": {"proxy": "http://me:pass%40word@far.invalid/api", "models": ["x"]},
        "loopback": peer(far, "m"),
    }
    with taps.serving(Proxy, 0, asked=[]) as proxy:
        env = dict.fromkeys(("HTTP_PROXY", "http_proxy"), proxy.url)
        env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "")
        near = launch({"peers": peers, "models": {"a": standin("a")}}, env=env)
        assert [near.chat(it).json.get("name") for it in ("a", "m", "x")] == ["a", "m", None]
    ((url, headers),) = proxy.asked
    assert url == f"http://far.invalid/api{CHAT}"
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")) == b"me:pass@word"


@pytest.mark.parametrize(
    ("password", "cause"),
    [
        ("open-sesame", "its proxy refused the connection (HTTP 407)"),
        ("open#sesame", "HTTPS_PROXY is not a valid URL"),
    ],
)
def test_a_failing_proxy_marks_its_peer_down_and_shows_no_password(launch, password, cause):
    class Proxy(taps.Tap):
        def do_CONNECT(self):  # noqa: N802
            self.begin(407, "text/plain")

    far = {"proxy": "https://far.invalid", "models": ["x"], "discover": True}
    talker = {"cmd": "sh -c 'echo via $https_proxy; exit 1' ${PORT}"}
    with taps.serving(Proxy, 0) as proxy:
        url = proxy.url.replace("//", f"//bob:{password}@")
        env = {"https_proxy": url, "no_proxy": ""}
        near = launch({"peers": {"far": far}, "models": {"talker": talker}}, env=env)
        assert cause in near.chat("far/x").error
        eventually(lambda: f"cannot list its models: {cause}" in near.log)
    eventually(lambda: f"peer far: is down: {cause}" in near.log)
    assert "via http://bob:[REDACTED]@" in near.chat("talker").error
    assert "sesame" not in near.log
