"""Every request has a row, which says whose it was and holds nothing of its prompt."""

import contextlib
import sqlite3
import threading

import pytest

from launcher.activity import quotes
from launcher.chat import codec
from launcher.server.refusals import MOST_AT_ONCE
from tests.history.test_restarts import on_disk
from tests.support.conversations import answer, user
from tests.support.harness import CHAT, ENDLESS, eventually, finish, standin

MODELS = {"models": {"a": standin("a")}}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {}}}]


def test_a_refused_request_has_a_row(launch):
    keys = ["the-admins-key", {"key": "a-guests-key", "name": "guest", "models": ["b"]}]
    launcher = launch({"models": {"a": standin("a"), "b": standin("b")}, "apiKeys": keys})
    admin, guest = ({"x-api-key": it} for it in ("the-admins-key", "a-guests-key"))
    launcher.chat("nobody", headers=admin | {"User-Agent": "pi/1.0", "X-Session-ID": "s"})
    launcher.post(CHAT, b'{"model": "a", ', admin)
    launcher.chat("a", "/v1/messages")
    launcher.chat("a", headers=guest)
    launcher.chat("a", f"/upstream/nobody{CHAT}", admin)
    launcher.post(f"/upstream/a{CHAT}", b"{", admin)
    launcher.post(CHAT, b"{}", admin | {"Content-Encoding": "br"})
    launcher.get("/api/status")
    rows = launcher.get("/api/metrics/activity?order=asc", admin).json["data"]
    assert [(it["resp_status_code"], it["model"], it["has_capture"]) for it in rows] == [
        *((404, "nobody", True), (400, "", True), (401, "", False), (403, "a", True)),
        *((404, "", True), (400, "", True), (415, "", False)),
    ]
    assert [rows[0][it] for it in ("client", "remote_ip", "session")] == [
        "pi/1.0",
        "127.0.0.1",
        "s",
    ]
    assert "not valid JSON" in rows[1]["error_msg"]
    assert (rows[2]["dialect"], rows[3]["metadata"]) == ("anthropic", {"key": "guest"})
    assert "nobody" not in launcher.get("/metrics", admin).text


def test_callers_with_no_key_add_few_rows_and_no_kept_lines(launch, tmp_path):
    launcher, admin = launch(MODELS | {"apiKeys": ["a-key"]}), {"x-api-key": "a-key"}
    for _ in range(MOST_AT_ONCE + 30):
        assert launcher.chat("a", headers={"User-Agent": "stranger" * 900}).status == 401
    launcher.chat("nobody", headers=admin)
    page = launcher.get("/api/metrics/activity", admin).json
    assert (page["total"], len(page["data"][1]["client"])) == (MOST_AT_ONCE + 1, 200)
    launcher.stop()
    assert b"stranger" not in (tmp_path / "STATE/llama-launcher/history/logs.sqlite").read_bytes()


@pytest.mark.parametrize("path", [CHAT, "/v1/messages", "/completion", f"/upstream/a{CHAT}"])
@pytest.mark.parametrize("words", [3, 900])
def test_a_cancelled_request_keeps_its_tokens_and_times(launch, llama, path, words):
    launcher, text = launch({"models": {"a": llama("One")}}), "word " * words
    fields = {"messages": [user(text)], "prompt": text, "stream": True, **ENDLESS}
    launcher.chat("a", path, max_tokens=1, **fields)
    whole = launcher.rows()[0]
    assert whole["tokens"]["tokens_per_second"] == -1
    link = launcher.begin_chat("a", path, max_tokens=9000, **fields)
    with contextlib.closing(link), link.getresponse() as reply:
        seen = sum(reply.readline().startswith(b"data:") for _ in range(150))
    row = eventually(lambda: launcher.rows("min_id=2"))[0]
    assert (row["resp_status_code"], row["prompt_tokens"]) == (499, whole["prompt_tokens"])
    assert row["tokens"]["output_tokens"] >= seen - 3
    assert {"prefill_ms", "generation_ms"} < row["times"].keys()


def test_a_reply_that_breaks_keeps_its_tokens_and_a_failed_start_its_wait(launch):
    bad = {"cmd": "sh -c 'sleep 0.4; exit 1' ${PORT}"}
    launcher = launch({"models": {"a": standin("a"), "bad": bad}})
    launcher.chat("a", stream=True, chunks=9, die_after=5)
    launcher.chat("bad")
    failed, broken = launcher.rows()
    assert (broken["tokens"]["output_tokens"], broken["resp_status_code"]) == (5, 502)
    assert broken["metadata"] == {"estimated": "tokens, times"}
    assert failed["times"]["load_ms"] >= 400
    assert launcher.rows("min_wait_ms=400")[0] == failed


def test_a_request_that_waits_for_a_slot_is_queued(launch, llama):
    launcher = launch({"models": {"a": llama("One", flags="-c 131072")}})
    first = launcher.begin_chat("a", stream=True, **ENDLESS)
    reply = first.getresponse()
    second = launcher.begin_chat("a")

    def states():
        return [(it["state"], it["waited_ms"] > 300) for it in launcher.in_flight()][1:]

    eventually(lambda: states() == [("queued", True)])
    assert launcher.in_flight()[0]["state"] == "generating"
    reply.close()
    first.close()
    assert finish(second.getresponse()).status == 200
    assert (
        launcher.rows("min_status=200&sort=resp_status_code&order=asc")[0]["times"]["queue_ms"]
        > 300
    )


@pytest.mark.parametrize("path", [CHAT, f"/upstream/a{CHAT}"])
def test_a_servers_error_leaves_no_prompt_text_on_the_disk(
    launch, llama, tmp_path, each_server, path
):
    launcher = launch({"models": {"a": llama("One", binary=each_server)}, "fixups": False})
    secret = "zanzibar is where the money is"
    call = {"type": "function", "id": "1", "function": {"name": "read", "arguments": secret}}
    bad_requests = [
        {"messages": [{"content": secret}]},
        {"messages": [secret]},
        {"messages": [user("Hi")], "tools": [{"type": "function", "description": secret}]},
        {"messages": [user("Hi"), answer("") | {"tool_calls": [call | {"type": 1}]}, user("Go")]},
        {"messages": [user("Hi")], "tool_choice": secret, "tools": TOOLS},
        {"messages": [user("Hi")], "tool_choice": f"it's all in {secret}"},
    ]
    errors = [launcher.chat("a", path, **fields).text for fields in bad_requests]
    launcher.chat("a", path, grammar=f'root ::= (\n"{secret}" |\n"x" ]')
    quoting = [number for number, text in enumerate(errors, 1) if "zanzibar" in text]
    assert quoting or path == CHAT
    for number in quoting:
        assert launcher.rows(f"max_id={number}")[0]["error_msg"].endswith("…")
        assert "zanzibar" in launcher.get(f"/api/captures/{number}").json["error_msg"]
    assert "zanzibar" not in str(launcher.rows())
    launcher.stop()
    assert b"zanzibar" not in on_disk(tmp_path / "STATE/llama-launcher/history")


@pytest.mark.parametrize("path", [CHAT, f"/upstream/a{CHAT}"])
def test_a_reply_that_its_server_cannot_parse_is_not_kept(
    launch, llama, tmp_path, each_recent_server, path
):
    call = "<tool_call>\n<function=zanzibar>\n<parameter=p>\nzanzibar\n</parameter>\n</function>"
    model = llama("Hm.\n</think>\n\n", call, template="xml_calls", binary=each_recent_server)
    launcher = launch({"models": {"a": model}})
    launcher.chat("a", path, tools=TOOLS)
    eventually(lambda: "zanzibar" in launcher.get("/logs/history/a").text)
    launcher.stop()
    assert b"zanzibar" not in on_disk(tmp_path / "STATE/llama-launcher/history")


def test_a_crash_does_not_repeat_what_the_log_quoted(launch, tmp_path):
    said = (
        "0.00.100.320 W common_chat_peg_parse: unparsed peg-native output: zanzibar",
        "an error in zanzibar",
        '0.00.100.321 W srv  f: got exception: {"error":{"code":500,"message":"Bad: zanzibar"}}',
        "fatal error: out of cheese",
    )
    (log := tmp_path / "said").write_text("\n".join(said) + "\n")
    launcher = launch({"models": {"a": {"cmd": f"sh -c 'cat {log}; exit 1' ${{PORT}}"}}})
    assert launcher.chat("a").error.count("zanzibar") == 2
    assert launcher.rows()[0]["error_msg"].endswith("Bad: …\nfatal error: out of cheese")
    launcher.stop()
    kept = on_disk(tmp_path / "STATE/llama-launcher/history")
    assert (b"zanzibar" in kept, kept.count(b"out of cheese")) == (False, 3)


def test_a_refused_request_has_a_row_under_each_of_a_servers_routes(launch):
    launcher = launch(MODELS)
    for path in ("/chat/completions", "/v1/tasks/run", "/no-route"):
        launcher.chat("a", f"/upstream/no/body{path}")
    assert [it["req_path"][17:] for it in launcher.rows()] == ["/v1/tasks/run", "/chat/completions"]


def test_a_key_in_a_dropped_field_is_masked(launch, llama):
    key = {"x-api-key": "the-admins-key"}
    launcher = launch({"models": {"a": llama("One")}, "apiKeys": ["the-admins-key"]})
    body = {"model": "a", "input": "Hi", "tools": [{"type": "the-admins-key"}]}
    launcher.post("/v1/responses", body, key)
    (row,) = launcher.get("/api/metrics/activity", key).json["data"]
    assert row["metadata"]["dropped"] == "tools[].type=[REDACTED]"


LONG = "Please check that the model can load, and is not out of memory. " * 50


@pytest.mark.parametrize(
    ("prompt", "message", "kept"),
    [
        (LONG, "the model is not loaded", "the model is not loaded"),
        ("Hello", "error: out of memory", "error: out of memory"),
        (LONG + "hunter2", "bad value: hunter2", "bad value: "),
        (LONG + "my pin is 4711", "cannot take 4711", "cannot take "),
        ("swordfish", "cannot take swordfish here", "cannot take "),
        (LONG, "cannot take Please check that the", "cannot take "),
        ("我的密码是一二三", "last read: '密码是'", "last read: '"),
        ("Grüße aus Köln und so weiter", r'got "\u00fc\u00dfe"', 'got "'),
        ("one\ntwo words here now", r'in {"content":"one\ntwo', 'in {"content":"'),
        ("Hello", "Failed to parse input at pos 6: a reply", "Failed to parse input at pos 6: "),
    ],
    ids=range(10),
)
def test_a_quote_is_found_however_the_server_words_it(prompt, message, kept):
    body = codec.dumps({"model": "model", "messages": [user(prompt)]})
    assert message[: quotes.start(message, [body], is_a_servers=True)] == kept


def test_a_request_that_is_too_large_to_search_keeps_little_of_a_servers_error():
    body, message = codec.dumps({"messages": [user("secret")] * 200_000}), "bad value: secret"
    assert message[: quotes.start(message, [body], is_a_servers=True)] == "bad value:"
    assert quotes.start(own := "a could not start: no file", [body], is_a_servers=False) == len(own)


def test_sessions_are_told_apart_and_summed_up(launch, llama):
    launcher = launch({"models": {"a": llama("One")}})
    talk = [user("word " * 400), answer("One"), user("more " * 200)]
    claude = {"X-Claude-Code-Session-Id": "s-1", "User-Agent": "claude-cli/2"}
    for messages in (talk[:1], talk, [talk[0], answer("Edited"), talk[2]]):
        launcher.chat("a", "/v1/messages", claude, messages=messages, max_tokens=9)
    launcher.post("/v1/responses", {"model": "a", "input": "Hi", "prompt_cache_key": "thread-7"})
    for messages in ([user("Fix it")], [user("Fix it"), answer("One"), user("Again")]):
        launcher.chat("a", messages=messages, tools=TOOLS)
    launcher.chat("a")
    sessions = {it["session"]: it for it in launcher.get("/api/metrics/sessions").json["data"]}
    own, rows = sessions.pop("s-1"), launcher.rows("session=s-1")
    assert (sessions.pop("thread-7")["requests"], len(rows)) == (1, 3)
    assert [it["requests"] for it in sessions.values()] == [2]
    assert (own["client"], own["models"], own["failures"]) == ("claude-cli/2", ["a"], 0)
    assert own["prompt_tokens"] == sum(it["prompt_tokens"] for it in rows)
    assert own["cache_tokens"] == sum(it["tokens"]["cache_tokens"] for it in rows) > 0
    assert sorted(it[:17] for it in own["misses"]) == ["changed at turn 2", "new"]


def test_other_requests_finish_while_totals_are_worked_out(launch, tmp_path):
    launcher = launch(MODELS | {"store": {"path": str(tmp_path / "rows")}})
    with contextlib.closing(sqlite3.connect(tmp_path / "rows")) as db, db:
        db.execute("""
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 400000)
            INSERT INTO activity (ts_created, model_id, tokens_per_second, prompt_per_second)
            SELECT i, 'old', i * 7919 % 400000 + 1, i * 104729 % 1000 + 1 FROM n""")
    launcher.rows()
    link, totals, finished = launcher.send("GET", "/api/metrics/stats"), [], 0
    (reader := threading.Thread(target=lambda: totals.append(finish(link.getresponse())))).start()
    while reader.is_alive():
        finished += len(launcher.rows("min_id=5&max_id=5"))
    speeds = totals[0].json["gen_histogram"]
    assert (speeds["p50"], speeds["p99"], sum(speeds["bins"])) == (200_000, 396_000, 400_000)
    assert finished > 3  # Behind the totals, only one could.
