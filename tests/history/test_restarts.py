"""What a launcher has kept is there for the next one, within its limits and for its user alone."""

import base64
import contextlib
import json
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from tests.serving.test_activity import sql
from tests.support.conversations import user
from tests.support.harness import eventually, standin

RELEASED = Path(__file__).parents[1] / "released"
MODELS = {"models": {"a": standin("a"), "b": standin("b")}}
DAY = 86400


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "STATE/llama-launcher/history"


def on_disk(folder):
    return b"".join(it.read_bytes() for it in folder.iterdir())


def kill_once_written(launcher, folder):
    """The log is written last, so everything before this line is then on the disk."""
    launcher.rows()
    launcher.get(f"/{(mark := str(time.time()))}")
    eventually(lambda: mark.encode() in on_disk(folder))
    time.sleep(0.5)
    launcher.process.kill()
    launcher.process.wait()


def make_older(folder, seconds):
    arrival = """'$."launcher.arrived_us"'"""
    earlier = f"'' || (json_extract(metadata_json, {arrival}) - :by * 1000000)"
    moved = f"metadata_json = json_set(metadata_json, {arrival}, {earlier})"
    changes = {"activity": f"UPDATE activity SET ts_created = ts_created - :by, {moved}"}
    changes |= dict.fromkeys(("logs", "timeline"), "UPDATE entries SET time = time - :by")
    for name, change in changes.items():
        with contextlib.closing(sqlite3.connect(folder / f"{name}.sqlite")) as db, db:
            db.execute(change, {"by": seconds})


def states(launcher, model):
    changes = launcher.get("/api/metrics/timeline").json["changes"]
    return [it["state"] for it in changes if it["model"] == model]


def test_rows_logs_and_states_outlast_a_kill(launch, folder):
    first = launch(MODELS)
    first.chat("b", stream=True, die_after=1)
    first.chat("a")
    rows = [row | {"has_capture": False} for row in first.rows()]
    kill_once_written(first, folder)

    second = launch({"models": {"a": standin("a")}})
    assert second.rows() == rows
    assert states(second, "a") == ["starting", "warming", "ready", "killed"]
    assert states(second, "b")[2:] == ["ready", "crashed", "stopping", "stopped"]
    runs = second.get("/api/metrics/timeline").json["launcher"]
    assert [it["state"] for it in runs] == ["started", "killed", "started"]
    assert "out of cheese" in second.get("/logs/history/b").text
    assert " b: fatal error" in second.get("/logs/history/upstream").text
    assert second.get("/logs").text.count("listening") == 2
    second.chat("a")
    assert second.get("/logs/history/a").text.count("started with") == 2
    assert [row["id"] for row in second.rows()] == [3, 2, 1]
    second.stop()
    assert states(launch(MODELS), "a").count("killed") == 1


def test_the_files_are_private_and_hold_no_body_and_no_key(launch, folder):
    launcher = launch(MODELS | {"apiKeys": ["the-only-key"]})
    key = {"x-api-key": "the-only-key", "User-Agent": "the-only-key"}
    launcher.chat("a", "/v1/chat/completions?key=the-only-key", key, messages=[user("my diary")])
    launcher.chat("the-only-key", headers=key)
    eventually(lambda: b"404" in on_disk(folder) and b"[REDACTED]" in on_disk(folder))
    assert {it.stat().st_mode & 0o777 for it in folder.iterdir()} == {0o600}
    assert folder.stat().st_mode & 0o777 == 0o700
    launcher.stop()
    assert sorted(it.stem for it in folder.iterdir()) == ["activity", "logs", "timeline"]
    assert not any(words in on_disk(folder) for words in (b"diary", b"the-only-key"))


def test_bodies_outlast_a_restart_if_the_owner_asks(launch, folder):
    models = {"a": standin("a", filters={"setParams": {"top_k": 7}})}
    config = {"models": models, "history": {"bodies": True}, "apiKeys": ["the-only-key"]}
    key = {"x-api-key": "the-only-key"}
    first = launch(config)
    first.chat("a", headers=key, messages=[user("my diary " * 999 + "the-only-key")])
    first.stop()
    second = launch(config | {"apiKeys": []})  # It could not mask the old key itself.
    capture = second.get("/api/captures/1").json
    assert base64.b64decode(capture["req_body"]).endswith(b'diary [REDACTED]"}]}')
    (step,) = second.get("/api/captures/1/changes").json["steps"]
    assert (step["name"], '+  "top_k": 7' in step["diff"]) == ("all changes", True)
    second.reload({"models": models, "history": {"maxAge": "1ms"}})
    assert not (folder / "bodies.sqlite").exists()


def test_age_bounds_everything_but_the_owners_own_file(launch, folder, tmp_path):
    first = launch(MODELS)
    first.chat("a")
    first.stop()
    make_older(folder, 29 * DAY)
    second = launch(MODELS)
    second.chat("b")
    assert (len(second.rows()), bool(states(second, "a"))) == (2, True)
    second.stop()
    make_older(folder, 2 * DAY)
    shutil.copy(folder / "activity.sqlite", tmp_path / "own")
    third = launch(MODELS)
    assert ([row["model"] for row in third.rows()], states(third, "a")) == (["b"], [])
    assert third.get("/logs/history/a").text == ""
    third.chat("a")
    assert "rows are gone" not in third.log
    third.reload(MODELS | {"store": {"path": str(tmp_path / "own")}, "history": {"maxAge": "1ms"}})
    assert len(third.rows()) == 2


def test_size_bounds_the_files_and_a_noisy_model_loses_only_its_own_lines(launch, folder):
    noisy = {"cmd": "sh -c 'seq -f %0200.0f 4000; sleep 1; exit 1' ${PORT}"}
    launcher = launch(
        {"models": {"a": standin("a"), "noisy": noisy}, "history": {"maxSize": "1MiB"}}
    )
    launcher.chat("a")
    launcher.chat("noisy")
    for _ in range(600):
        launcher.chat("nobody", headers={"User-Agent": "x" * 200})
    launcher.stop()
    assert (folder / "logs.sqlite").stat().st_size <= 1.1 * 2**20 / 8
    assert (folder / "activity.sqlite").stat().st_size <= 1.1 * 2**20 / 4
    kept = [it for (it,) in sql(folder / "activity.sqlite", "SELECT id FROM activity")]
    assert (100 < len(kept) < 600, max(kept)) == (True, 602)
    again = launch(MODELS)
    assert "started with" in again.get("/logs/history/a").text
    assert again.get("/logs/history/noisy").text.endswith("04000\n")


def test_a_second_launcher_keeps_to_memory_until_the_first_has_gone(launch, folder):
    first, second = launch(MODELS), launch(MODELS)
    first.chat("a")
    second.chat("b")
    assert "in use by another launcher" in second.log
    assert [row["model"] for row in (*first.rows(), *second.rows())] == ["a", "b"]
    assert states(second, "a") == []
    first.stop()
    eventually(lambda: [row["model"] for row in second.rows()] == ["b", "a"])
    assert second.rows()[0]["has_capture"]
    second.stop()
    assert b"started with --name b" in on_disk(folder)


def runs(launcher):
    return [it["state"] for it in launcher.get("/api/metrics/timeline").json["launcher"]]


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_the_timeline_stays_true_when_a_second_launcher_takes_over(launch, folder, ending):
    first = launch(MODELS)
    second = launch(MODELS)
    second.chat("a")
    first.chat("a")
    first.stop() if ending == "stopped" else kill_once_written(first, folder)
    eventually(lambda: len(runs(second)) > 3)
    assert runs(second) == ["started", "started", ending, "started"]
    assert states(second, "a")[-2:] == [ending, "ready"]


def test_a_model_that_is_loaded_for_longer_than_max_age_stays_on_the_timeline(launch, folder):
    launcher = launch(MODELS)
    launcher.chat("a")
    launcher.reload(MODELS | {"history": {"maxAge": "1ms"}})
    eventually(lambda: b"ready" in (folder / "timeline.sqlite-wal").read_bytes())
    launcher.reload(MODELS | {"history": {"maxAge": "2ms"}})
    assert (states(launcher, "a"), runs(launcher)) == (["ready"], ["started"])


def test_a_deleted_folder_is_made_again_private_and_locked(launch, folder):
    launcher = launch(MODELS)
    launcher.chat("a")
    eventually(lambda: b"ready" in (folder / "timeline.sqlite-wal").read_bytes())
    assert len(launcher.rows()) == 1
    folder.parent.rename(folder.parent.with_name("gone"))
    launcher.chat("a")
    assert len(launcher.rows()) == 1
    assert [it.stat().st_mode & 0o777 for it in (folder, folder.parent)] == [0o700, 0o700]
    assert (states(launcher, "a")[-1], runs(launcher)) == ("ready", ["started"])
    eventually(lambda: "history is now kept" in launcher.log)
    assert "in use by another launcher" in launch(MODELS).log


def test_with_history_off_nothing_is_written(launch, folder):
    launcher = launch(MODELS | {"history": False})
    launcher.chat("a")
    assert states(launcher, "a")[-1] == "ready"
    assert "started with" in launcher.get("/logs/history/a?start=2020-01-01T00:00:00Z").text
    launcher.stop()
    assert not folder.exists()


def test_a_launcher_that_turns_history_off_is_not_taken_for_killed(launch):
    first = launch(MODELS)
    first.chat("a")
    first.reload(MODELS | {"history": False})
    assert states(first, "a")[-1] == "ready"
    first.stop()
    assert states(launch(MODELS), "a")[-2:] == ["ready", "stopped"]


@pytest.mark.parametrize("name", ["logs", "timeline", "bodies"])
@pytest.mark.parametrize("trouble", ["damaged", "later"])
def test_a_file_that_cannot_be_used_stops_nothing(launch, folder, name, trouble):
    folder.mkdir(parents=True)
    file = folder / f"{name}.sqlite"
    file.write_text("not a database" * 99) if trouble == "damaged" else sql(
        file, "PRAGMA user_version = 2"
    )
    before = file.read_bytes()
    launcher = launch(MODELS | {"history": {"bodies": True}})
    assert launcher.chat("a").status == 200
    assert (len(launcher.rows()), states(launcher, "a")[-1]) == (1, "ready")
    assert "started with" in launcher.get("/logs/history/a?start=2020-01-01T00:00:00Z").text
    launcher.stop()
    assert launcher.log.count(f"{name}.sqlite {'is' if trouble == 'damaged' else 'cannot'}") == 1
    assert Path(f"{file}.damaged" if trouble == "damaged" else file).read_bytes() == before


def test_a_file_that_52293be_wrote_opens_whole(launch, tmp_path):
    """The JSON file holds the rows as that release itself listed them."""
    file = shutil.copy(RELEASED / "activity.sqlite", tmp_path)
    launcher = launch(MODELS | {"store": {"path": file}, "history": {"maxAge": "1ms"}})
    launcher.chat("a")
    *old, new = launcher.rows("order=asc")
    listed = json.loads((RELEASED / "activity.json").read_text())
    assert (old, new["id"]) == ([row | {"has_capture": False} for row in listed], 9)
    stats = launcher.get("/api/metrics/stats").json
    assert (stats["total_requests"], stats["gen_histogram"]["max"] < 1e6) == (9, True)
    assert launcher.get("/api/metrics/sessions").json == {"data": []}
    launcher.stop()
    assert sql(file, "PRAGMA user_version") == [(1,)]
