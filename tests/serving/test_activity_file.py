"""Trouble with the activity file stops nothing, and loses no row in silence."""

import base64
import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import psutil
import pytest

from tests.serving.test_activity import LLAMA_SWAPS, MODELS, sql
from tests.support.harness import eventually

WAITS = "activity waits in memory"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "store").mkdir()
    return filled(tmp_path / "store" / "activity.sqlite")


def filled(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(LLAMA_SWAPS)
    return path


def config(path):
    return MODELS | {"store": {"path": str(path)}}


def ask(launcher, tag):
    assert launcher.chat("a", tag=tag).status == 200
    launcher.rows()


def tags(launcher):
    """Maps the id of each listed row that has a capture to the tag in that capture."""
    ids = [row["id"] for row in launcher.rows("limit=999") if row["has_capture"]]
    bodies = {it: launcher.get(f"/api/captures/{it}").json["req_body"] for it in ids}
    return {it: json.loads(base64.b64decode(body))["tag"] for it, body in bodies.items()}


def saved(path):
    with contextlib.suppress(sqlite3.OperationalError):
        return [it for (it,) in sql(path, "SELECT id FROM activity WHERE model_id = 'a'")]


def overwrite(path, data, offset=0):
    with path.open("r+b") as stream:
        stream.seek(offset)
        stream.write(data)


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:10_000]),
    "bad header": lambda path: overwrite(path, b"not a database" * 9),
    "bad schema": lambda path: overwrite(path, b"\xff", path.read_bytes().index(b"TABLE activity")),
    "bad page": lambda path: overwrite(path, b"\xff" * 4096, 4096 * 8),
}


@pytest.mark.parametrize("when", ["at the start", "later"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_moved_aside(launch, file, damage, when):
    earlier = Path(f"{file}.damaged-1")
    earlier.write_text("an earlier one")
    launcher = launch(config(file)) if when == "later" else None
    DAMAGE[damage](file)
    damaged = file.read_bytes()
    launcher = launcher or launch(config(file))
    assert launcher.get("/api/metrics/stats").json["total_requests"] == 0
    ask(launcher, "x")
    assert [*tags(launcher)] == saved(file) != []
    assert launcher.get("/logs").text.count(f"moved to {file}.damaged-2") == 1
    assert Path(f"{file}.damaged-2").read_bytes()[100:] == damaged[100:]
    assert earlier.read_text() == "an earlier one"


@pytest.mark.parametrize("remains", [b"", b"not a database"])
def test_the_write_ahead_log_moves_with_its_file(launch, file, remains):
    file.write_bytes(remains)
    Path(f"{file}-wal").write_text("the latest rows")
    Path(f"{file}-shm").write_text("its index")
    launch(config(file))
    assert Path(f"{file}.damaged-1").read_bytes() == remains
    assert Path(f"{file}.damaged-1-wal").read_text() == "the latest rows"
    assert Path(f"{file}.damaged-1-shm").exists()


@pytest.mark.parametrize(
    "remove", [Path.unlink, lambda it: it.write_bytes(b""), lambda it: shutil.rmtree(it.parent)]
)
def test_a_deleted_or_emptied_file_is_made_again(launch, file, remove):
    launcher = launch(config(file))
    ask(launcher, "before")
    remove(file)
    ask(launcher, "after")
    assert (tags(launcher), saved(file)) == ({1502: "after"}, [1502])
    assert launcher.log.count("its earlier rows are gone") == 1


@pytest.mark.parametrize("replace", [shutil.move, shutil.copyfile])
def test_a_replacement_keeps_its_rows_and_gets_no_stray_capture(launch, file, tmp_path, replace):
    file.unlink()
    launcher = launch(config(file))
    ask(launcher, "before")
    replace(filled(tmp_path / "backup"), file)
    ask(launcher, "after")
    assert (tags(launcher), launcher.get("/api/captures/1").status) == ({1501: "after"}, 404)
    launcher.stop()
    assert (saved(file), sql(file, "PRAGMA integrity_check")) == ([1501], [("ok",)])


def test_rows_stay_readable_on_a_full_disk_and_are_written_after(launch, file):
    launcher = launch(config(file), piped=True)
    ask(launcher, "before")
    process = psutil.Process(launcher.process.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    ask(launcher, "x")
    ask(launcher, "y")
    assert tags(launcher) == {1501: "before", 1502: "x", 1503: "y"}
    assert (launcher.get("/api/metrics/stats").json["total_requests"], saved(file)) == (
        1503,
        [1501],
    )
    process.rlimit(psutil.RLIMIT_FSIZE, limits)
    eventually(lambda: "can be written again" in launcher.log)
    assert (saved(file), launcher.log.count(WAITS)) == ([1501, 1502, 1503], 1)


def test_a_reload_onto_a_full_disk_succeeds(launch, tmp_path):
    launcher, file = launch(MODELS | {"history": False}, piped=True), tmp_path / "new.sqlite"
    ask(launcher, "before")
    process = psutil.Process(launcher.process.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    launcher.reload(config(file) | {"history": False})
    ask(launcher, "x")
    process.rlimit(psutil.RLIMIT_FSIZE, limits)
    eventually(lambda: "can be written again" in launcher.log or "reload failed" in launcher.log)
    assert (tags(launcher), sorted(saved(file))) == ({1: "before", 2: "x"}, [1, 2])
    assert not [*tmp_path.glob("*damaged*")]


def test_captures_follow_their_rows_into_a_file_that_was_locked_at_the_start(launch, file):
    with contextlib.closing(sqlite3.connect(file)) as other:
        other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        launcher = launch(config(file))
        ask(launcher, "x")
        ask(launcher, "y")
        assert tags(launcher) == {1: "x", 2: "y"}
    eventually(lambda: "can be written again" in launcher.log)
    assert (tags(launcher), saved(file)) == ({1501: "x", 1502: "y"}, [1501, 1502])
    assert launcher.get("/api/captures/1").status == 404
    assert (launcher.get("/logs").text.count(WAITS), [*file.parent.glob("*damaged*")]) == (1, [])


@pytest.mark.parametrize("obstacle", ["a file for its folder", "a folder for its file"])
def test_a_path_that_cannot_be_opened_is_tried_again(launch, tmp_path, obstacle):
    blocker = tmp_path / "blocker"
    is_folder = obstacle == "a folder for its file"
    file = blocker if is_folder else blocker / "activity.sqlite"
    blocker.mkdir() if is_folder else blocker.touch()
    launcher = launch(config(file))
    ask(launcher, "x")
    assert tags(launcher) == {1: "x"}
    blocker.rename(tmp_path / "elsewhere")
    eventually(lambda: "can be written again" in launcher.log)
    assert saved(file) == [1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("PRAGMA user_version = 2", "format 2"),
        ("ALTER TABLE activity DROP COLUMN error_msg", "has no error_msg"),
        ("ALTER TABLE activity RENAME TO invoices", "another program's tables"),
    ],
)
def test_a_file_that_is_not_ours_is_left_untouched(launch, file, change, cause):
    sql(file, change)
    before = file.read_bytes()
    launcher = launch(config(file))
    ask(launcher, "x")
    assert tags(launcher) == {1: "x"}
    launcher.reload(config(file))
    launcher.stop()
    assert (launcher.log.count(cause), "reload failed" in launcher.log) == (1, False)
    assert "never written are lost (1)" in launcher.log
    assert (file.read_bytes(), [*file.parent.iterdir()]) == (before, [file])
