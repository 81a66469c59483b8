import base64
import contextlib
import json
import os
import sqlite3

import pytest

from tests.support.harness import CHAT, eventually, standin

MODELS = {"models": {"a": standin("a"), "b": standin("b", "--status", "418")}}
# A file as llama-swap leaves it, with a column that a later release of it might add.
LLAMA_SWAPS = """
PRAGMA journal_mode = WAL;
CREATE TABLE goose_db_version (id INTEGER PRIMARY KEY, version_id, is_applied, tstamp);
INSERT INTO goose_db_version VALUES (1, 0, 1, ''), (2, 1, 1, '');
CREATE TABLE activity (
    id INTEGER PRIMARY KEY AUTOINCREMENT, ts_created INTEGER NOT NULL, model_id TEXT NOT NULL,
    req_path TEXT DEFAULT '', resp_content_type TEXT DEFAULT '', resp_status_code INTEGER DEFAULT 0,
    cache_tokens INTEGER DEFAULT 0, draft_tokens INTEGER DEFAULT 0,
    draft_acc_tokens INTEGER DEFAULT 0, input_tokens INTEGER DEFAULT 0,
    output_tokens INTEGER DEFAULT 0, prompt_per_second REAL DEFAULT 0,
    tokens_per_second REAL DEFAULT 0, duration_ms INTEGER DEFAULT 0, error_msg TEXT DEFAULT '',
    metadata_json TEXT DEFAULT '', later TEXT NOT NULL DEFAULT ''
);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1500)
INSERT INTO activity
    (ts_created, model_id, output_tokens, cache_tokens, tokens_per_second, metadata_json)
SELECT 1700000000 + i, 'old' || (i % 2), 2, -1, i, '{"k":"v"}' FROM n;
"""


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute(statement).fetchall()


@pytest.fixture
def old_file(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.sqlite")) as db:
        db.executescript(LLAMA_SWAPS)
    return str(tmp_path / "old.sqlite")


def test_llama_swaps_file_opens_whole_and_keeps_its_shape(launch, old_file):
    shape = sql(old_file, "SELECT sql FROM sqlite_master")
    launcher = launch(MODELS | {"store": {"path": old_file}, "metricsMaxInMemory": 5})
    launcher.chat("a")
    page = launcher.get("/api/metrics/activity?limit=2").json
    assert (page["total"], page["total_pages"], page["data"][0]["id"]) == (1501, 751, 1501)
    old = page["data"][1]
    assert (old["timestamp"], old["model"]) == ("2023-11-14T22:38:20Z", "old0")
    assert (old["metadata"], old["has_capture"]) == ({"k": "v"}, False)

    launcher.chat("a")
    launcher.stop()
    assert sql(old_file, "SELECT count(*) FROM activity") == [(1502,)]
    assert sql(old_file, "SELECT sql FROM sqlite_master") == shape


def test_queries_and_totals(launch, old_file):
    launcher = launch(MODELS | {"store": {"path": old_file}})

    def ids(query):
        return [row["id"] for row in launcher.rows(query)]

    assert ids("model=old1&model=none&limit=2&page=2") == [1495, 1493]
    assert ids("min_id=3&max_id=5&order=asc") == [3, 4, 5]
    assert ids("start=2023-11-14T22:13:22Z&end=2023-11-14T23:13:23%2B01:00") == [3, 2]
    assert ids("sort=model&order=asc&limit=2") == [2, 4]
    assert ids("model=x'%20OR%20'1'='1") == []
    sorts = "time req_path resp_status_code resp_content_type cached prompt generated drafted"
    for sort in (*sorts.split(), "prompt_speed", "gen_speed", "duration"):
        assert ids(f"sort={sort}&limit=1") == [1500]
    for bad in ("limit=1000", "page=0", "sort=x", "order=up", "start=today", "min_id=-1"):
        assert launcher.get(f"/api/metrics/activity?{bad}").status == 400

    stats = launcher.get("/api/metrics/stats?model=old0").json
    speeds = stats.pop("gen_histogram")
    assert stats == {
        "total_requests": 750,
        "total_input_tokens": 0,
        "total_output_tokens": 1500,
        "total_cache_tokens": 0,
        "prompt_histogram": None,
    }
    assert (sum(speeds["bins"]), speeds["min"], speeds["p50"], speeds["max"]) == (750, 2, 750, 1500)


def test_a_new_file_has_llama_swaps_ledger_and_outlives_the_launcher(launch, tmp_path):
    path = tmp_path / "new" / "activity.sqlite"
    launcher = launch(MODELS | {"store": {"path": str(path)}})
    launcher.chat("a")
    eventually(lambda: sql(path, "SELECT model_id FROM activity") == [("a",)])
    launcher.process.kill()
    assert len(launch(MODELS | {"store": {"path": str(path)}}).rows()) == 1
    assert sql(path, "SELECT max(version_id) FROM goose_db_version") == [(1,)]
    assert sql(path, "PRAGMA user_version") + sql(path, "PRAGMA journal_mode") == [(1,), ("wal",)]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_locked_file_delays_no_request_and_loses_no_row(launch, old_file):
    launcher = launch(MODELS | {"store": {"path": old_file}})
    with contextlib.closing(sqlite3.connect(old_file)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert launcher.chat("a").status == 200
        eventually(lambda: "activity waits in memory" in launcher.log)
        assert launcher.chat("a").status == 200
    eventually(lambda: sql(old_file, "SELECT count(*) FROM activity") == [(1502,)])


def test_memory_keeps_the_latest_rows_of_every_inference_post(launch):
    launcher = launch(config := MODELS | {"metricsMaxInMemory": 2, "history": False})
    launcher.chat("a")
    launcher.chat("a", f"/upstream/a{CHAT}")
    launcher.post("/upstream/a/other", {})
    launcher.chat("b")
    launcher.reload(config)
    failed, through = launcher.rows()
    assert (failed["id"], failed["resp_status_code"], failed["error_msg"]) == (3, 418, "b says no")
    assert through["req_path"] == f"/upstream/a{CHAT}"
    assert through["resp_content_type"] == "application/json"
    assert set(through["tokens"].values()) == {0}


def test_tokens_are_read_from_every_dialect(launch):
    launcher = launch(MODELS)

    def counted(*replies):
        script = "".join(f"data: {json.dumps(it)}\n\n" for it in replies) + "data: [DONE]\n\n"
        headers = {"X-Script": json.dumps(script), "X-Piece": "50"}
        launcher.chat("a", headers=headers, stream=True)
        return list(launcher.rows()[0]["tokens"].values())

    openai = {
        "prompt_tokens": 9,
        "completion_tokens": 2,
        "prompt_tokens_details": {"cached_tokens": 4},
    }
    assert counted({"usage": None}, {"usage": openai}) == [4, -1, -1, 9, 2, -1, -1]
    timings = {"cache_n": 4, "prompt_n": 5, "predicted_n": 2, "draft_n": 3, "draft_n_accepted": 1}
    timings |= {"prompt_per_second": 1.5, "predicted_per_second": 2.5}
    assert counted({"usage": openai, "timings": timings}) == [4, 3, 1, 5, 2, 1.5, 2.5]
    vllm = {"time_to_first_token_ms": 100, "mean_itl_ms": 20}
    assert counted({"usage": openai, "metrics": vllm})[-2:] == [90, 50]
    start = {"message": {"usage": {"input_tokens": 7, "cache_read_input_tokens": 3}}}
    assert counted(start, {"usage": {"output_tokens": 5}}) == [3, -1, -1, 7, 5, -1, -1]
    assert counted({"response": {"usage": {"input_tokens": 6, "output_tokens": 1}}})[3:5] == [6, 1]
    assert counted({"usage": {"prompt_tokens": "many", "completion_tokens": 1e30}})[3:5] == [0, 0]


def test_tokens_are_read_from_json_with_spaces_before_its_colons(launch):
    launcher = launch(MODELS)
    reply = {"usage": {"prompt_tokens": 9, "completion_tokens": 2}, "note": "usage"}
    script = f"data: {json.dumps(reply, separators=(' , ', ' : '))}\n\ndata: [DONE]\n\n"
    launcher.chat("a", headers={"X-Script": json.dumps(script), "X-Piece": "50"}, stream=True)
    tokens = launcher.rows()[0]["tokens"]
    assert (tokens["input_tokens"], tokens["output_tokens"]) == (9, 2)


def test_captures_are_bounded_and_hold_no_credentials(launch):
    launcher = launch(MODELS | {"captureBuffer": 1})
    secrets = {"Authorization": "Bearer a-key", "Cookie": "a=b", "X-Session-ID": "s"}
    answer = launcher.chat("a", headers=secrets, stream=True)
    capture = launcher.get("/api/captures/1").json
    assert json.loads(base64.b64decode(capture["req_body"]))["stream"] is True
    assert base64.b64decode(capture["resp_body"]).decode() == answer.text
    assert [capture["req_headers"][name] for name in secrets] == ["[REDACTED]", "[REDACTED]", "s"]

    for size in (190_000, 190_000, 190_000, 600_000):  # the stand-in says each again
        launcher.chat("a", padding=base64.b85encode(os.urandom(size)).decode())
    assert [row["has_capture"] for row in launcher.rows()] == [False, True, True, False, False]
    assert launcher.get("/api/captures/4").json["resp_headers"]["Set-Cookie"] == "[REDACTED]"
    assert [launcher.get(f"/api/captures/{it}").status for it in ("1", "x")] == [404, 400]

    launcher.reload(MODELS | {"captureBuffer": 0})
    launcher.chat("a")
    assert not any(row["has_capture"] for row in launcher.rows())
