"""Logs, events, requests in flight, and the machine's figures."""

import json
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support.harness import CHAT, HELLO, eventually, finish, standin

TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


def read_until(stream, words):
    text = ""
    while words not in text:
        line = stream.readline().decode()
        assert line, text
        text += line
    return text


def test_log_history_and_streams_by_source(launch):
    models = {
        "a": standin("a", "--api-key", "upstream-secret", aliases=["org/a"]),
        "b": standin("b"),
    }
    launcher = launch({"logTimeFormat": "RFC3339", "logLevel": "info", "models": models})
    launcher.chat("a")
    launcher.get("/metrics")
    history = launcher.get("/logs").text
    line = (
        r'^\d{4}-\S+(Z|[+-]\d\d:\d\d) \[INFO\] Request 127.0.0.1 "POST (\S+) HTTP/1.1" 200 \d+ "" '
    )
    assert re.search(line, history, re.MULTILINE)[2] == CHAT
    assert not any(words in history for words in ("started with", "/metrics", "DEBUG"))
    assert launcher.get("/logs", {"Accept": "text/html"}).headers["Location"] == "/ui/"
    assert launcher.get("/logs/stream/nope").status == 400

    paths = ("", "/proxy?no-history", "/upstream", "/org/a", "/b?no-history")
    shown, own, servers, of_a, of_b = (
        launcher.send("GET", f"/logs/stream{path}").getresponse() for path in paths
    )
    launcher.chat("b")
    assert "a: starting" in read_until(shown, "b: starting")
    assert "a: starting" not in read_until(own, "b: starting")
    assert "--name a --api-key [REDACTED]" in read_until(servers, "--name b")
    assert re.match(rb"\d{4}-\S+ started with --name b", of_b.readline())
    launcher.process.terminate()  # which ends every stream cleanly
    assert of_a.read().decode().count("started with") == 1


def test_log_to_stdout_selects_the_history_too(launch):
    launcher = launch(
        config := {"logToStdout": "upstream", "models": {it: standin(it) for it in "ab"}}
    )
    launcher.chat("a")
    assert re.match(rf"{TIME} a: started with", launcher.get("/logs").text)
    assert re.match(rf"{TIME} \[INFO\] a: started with", launcher.log)
    launcher.write_config(config | {"logTimeFormat": "none"})
    assert launcher.post("/api/reload").status == 200
    launcher.chat("b")
    assert launcher.get("/logs/history/b").text.startswith("started with")


def test_events_tell_the_state_and_then_each_change(launch):
    config = {
        "models": {"a": standin("a", aliases=["x"], capabilities={"tools": True, "context": 8})},
        "peers": {"p": {"proxy": "http://127.0.0.1:1", "models": ["m"]}},
        "profiles": {"work": {"pins": {"y": "a"}}},
    }
    launcher = launch(config)
    events = launcher.events()
    first = [next(events) for _ in range(6)]
    kinds = ["logData", "logData", "modelStatus", "uiConfig", "profileChanged", "inflight"]
    assert [kind for kind, _ in first] == kinds
    proxy, upstream, (model, peer), *rest = (payload for _, payload in first)
    assert (proxy["source"], upstream) == ("proxy", {"source": "upstream", "data": ""})
    assert model == {
        "id": "a",
        "name": "",
        "description": "",
        "state": "stopped",
        "unlisted": False,
        "peerID": "",
        "aliases": ["x"],
        "capabilities": {"function_calling": True},
        "context_length": 8,
    }
    assert (peer["id"], peer["state"], peer["peerID"]) == ("p/m", "", "p")
    sessions = {"activity": {"session_id": ["X-Session-ID", "X-Litellm-Session-Id"]}}
    assert rest == [sessions, {"active": None}, {"operation": "snapshot"}]

    launcher.chat("x", headers={"x-api-key": "a-key"}, stream=True, chunks=8, pause=0.1)
    told = {}
    while "activity" not in told:
        kind, payload = next(events)
        told.setdefault(kind, []).append(payload)
    assert [*dict.fromkeys(it[0]["state"] for it in told["modelStatus"])] == ["starting", "ready"]
    assert told["activity"] == [{"id": 1}]
    assert any(" a: started with" in it["data"] for it in told["logData"])
    arrival, *progress, end = told["inflight"]
    assert arrival["request"]["req_headers"]["x-api-key"] == "[REDACTED]"
    assert progress[-1]["request"]["resp_bytes"] > 0
    assert progress[-1]["request"]["resp_headers"]["Content-Type"] == "text/event-stream"
    assert end == {"operation": "remove", "id": arrival["request"]["id"]}

    launcher.request("PUT", "/api/profiles/active", {"name": "work"})
    assert next(it for kind, it in events if kind == "profileChanged") == {"active": "work"}
    launcher.reload(config | {"ui": {"activity": {"session_id": ["X-Mine"]}}})
    assert next(it for kind, it in events if kind == "uiConfig")["activity"]["session_id"] == [
        "X-Mine"
    ]


def test_a_request_is_cancelled_whether_it_runs_or_waits(launch):
    launcher = launch({"models": {"a": standin("a"), "b": standin("b")}})
    running = launcher.begin_chat("a", stream=True, chunks=999, pause=0.05).getresponse()
    waiting = launcher.begin_chat("b")
    eventually(lambda: len(launcher.in_flight()) == 2)
    first, second = launcher.in_flight()
    assert (second["model"], second["req_path"], second["remote_ip"]) == ("b", CHAT, "127.0.0.1")
    assert launcher.post(f"/api/inflight/{second['id']}/cancel").json == {"msg": "ok"}
    assert finish(waiting.getresponse()).status == 499
    launcher.post(f"/api/inflight/{first['id']}/cancel")
    assert finish(running).events[-2]["error"]["code"] == "cancelled"
    eventually(lambda: launcher.get("/upstream/a/").json["cancelled"])
    assert [launcher.post(f"/api/inflight/{it}/cancel").status for it in (first["id"], "x")] == [
        404
    ] * 2


def test_a_listener_that_reads_nothing_holds_up_no_request_and_is_told_the_state_again(launch):
    launcher = launch({"logToStdout": "none", "models": {"a": standin("a")}})
    stalled = launcher.events()
    next(it for kind, it in stalled if kind == "inflight")
    padding = {f"X-Padding-{index}": "x" * 8000 for index in range(10)}
    for _ in range(300):
        assert launcher.post(CHAT, {"model": "a", "messages": HELLO}, padding).status == 200
    assert next(it for _, it in stalled if it == {"operation": "snapshot"})
    stalled.close()


def test_a_client_that_leaves_is_logged_as_499(launch):
    launcher = launch({"models": {"a": standin("a")}})
    link = launcher.begin_chat("a", pause=60)
    eventually(launcher.in_flight)
    link.close()
    eventually(lambda: f'"POST {CHAT} HTTP/1.1" 499' in launcher.log)
    assert launcher.rows()[0]["resp_status_code"] == 499


def test_the_machines_figures(launch):
    launcher = launch({"performance": {"every": "1h"}, "models": {}})
    report = launcher.get("/api/performance").json
    (sample,) = report["sys_stats"]
    assert (report["enabled"], isinstance(report["gpu_stats"], list)) == (True, True)
    assert 0 < sample["mem_used_mb"] < sample["mem_total_mb"]
    assert {"name", "bytes_recv", "bytes_sent"} == sample["net_io"][0].keys()
    assert launcher.get(f"/api/performance?after={sample['timestamp']}").json["sys_stats"] == []
    assert launcher.get("/api/performance?after=yesterday").status == 400

    families = text_string_to_metric_families(launcher.get("/metrics").text)
    figures = {(it.name, *it.labels.values()): it.value for each in families for it in each.samples}
    assert figures["llamaswap_memory_total_bytes",] // 2**20 == sample["mem_total_mb"]
    assert figures["llamaswap_cpu_util_percent", "0"] == sample["cpu_util_per_core"][0]
    assert figures["llamaswap_load_average", "15m"] == sample["load_avg_15"]
    assert ("llamaswap_network_bytes_total", "recv", "lo") in figures

    hardware = launcher.get("/api/hardware").json
    assert hardware["memory"]["capacity_bytes"] >> 20 == sample["mem_total_mb"]
    assert hardware["cpu"]["logical_thread_count"] == len(sample["cpu_util_per_core"])

    launcher.reload({"performance": {"disabled": True}, "models": {}})
    off = launcher.get("/api/performance")
    assert (off.status, json.loads(off.text)) == (503, {"enabled": False})
    assert launcher.get("/metrics").status == 503
