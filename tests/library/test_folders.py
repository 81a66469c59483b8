"""`modelDirs`, with files that come and go under a running launcher."""

import asyncio
import os
import shutil
import threading
from pathlib import Path

import pytest

from launcher.library.folders import ModelFolders
from launcher.library.headers import Headers
from launcher.llama import gguf
from launcher.runtime import watchers
from tests.support.harness import eventually
from tests.support.headers import header


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "my models").mkdir()
    return folder


@pytest.fixture
def scans(folder, tmp_path, monkeypatch):
    """Returns the names after one more scan."""
    for kind in ("CACHE", "STATE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind))
    scanned = ModelFolders(Headers(), remembers=True)
    assert scanned.scan([folder]) == {}
    return lambda: scanned.scan([folder])


def test_files_come_and_go_and_no_other_model_is_disturbed(box, folder, scripted, hub):
    shutil.move(scripted("First."), folder / "m.gguf")
    launcher = box(modelDirs=[str(folder)], routing={"router": {"use": "memory"}})
    assert launcher.chat("m").said[1] == "First."
    launcher.write_config("an edit: [that nobody has asked to load")
    (folder / "sub").mkdir()
    shutil.move(scripted("Second."), folder / "sub/m.gguf")
    eventually(lambda: list(launcher.library()) == ["m", "sub-m"])
    assert launcher.chat("sub-m").said[1] == "Second."
    (folder / "sub/m.gguf").unlink()
    os.utime(folder / "m.gguf")
    eventually(lambda: launcher.running() == {"m": "ready"})
    assert (launcher.chat("sub-m").status, launcher.log.count(" m: starting")) == (404, 1)


def test_the_config_wins_by_name_and_by_file_and_may_name_found_models(box, folder, scripted):
    for name in ("a", "b", "alias", "c"):
        shutil.move(scripted(f"Found {name}."), folder / f"{name}.gguf")
    models = {
        "a": {"model": scripted("Mine.")},
        "own": {"model": f"{folder}/b.gguf", "aliases": ["alias"]},
    }
    matrix = {"sets": {"all": "c & away & own"}, "evict_costs": {"away": 2}}
    launcher = box(modelDirs=[str(folder)], models=models, defaultModel="away", matrix=matrix)
    assert (list(launcher.library()), launcher.chat("a").said[1]) == (["a", "c", "own"], "Mine.")
    assert "defaultModel: no model 'away'" in launcher.log
    shutil.move(scripted("Back."), folder / "away.gguf")
    eventually(lambda: "away" in launcher.library())
    assert (launcher.chat("c").status, launcher.chat("anything").said[1]) == (200, "Back.")
    assert launcher.running().keys() == {"away", "c"}


def test_a_file_that_is_being_copied_is_not_served(scans, folder, scripted):
    data, file = Path(scripted("Whole.")).read_bytes(), folder / "m.gguf"
    for size in (0, 100, len(data) // 2, len(data) - 1):  # The copier has stalled, or has died.
        file.write_bytes(data[:size])
        assert (scans(), scans()) == ({}, {})
    with file.open("wb") as out:  # This one claims the whole size first.
        out.write(data[: len(data) // 2])
        out.truncate(len(data))
        out.flush()
        assert (scans(), scans()) == ({}, {})
        out.write(data[len(data) // 2 :])
    assert (list(scans()), list(scans())) == ([], ["m"])


def test_shards_are_served_once_all_are_there(scans, folder):
    header(folder / "big-00001-of-00002.gguf")
    header(folder / ".Trash-1000/files/old.gguf")
    assert (scans(), scans()) == ({}, {})
    header(folder / "big-00002-of-00002.gguf")
    scans()
    assert list(scans()) == ["big"]


def test_names_and_projectors_outlast_newcomers_and_restarts(scans, folder):
    first, projector = header(folder / "a/m.gguf"), header(folder / "a/mmproj-F16.gguf", "clip")
    scans()
    assert scans()["m"].projector == projector
    header(folder / "0/m.gguf")
    header(folder / "a/other.gguf")
    scans()
    for models in (scans(), ModelFolders(Headers()).scan([folder])):
        assert list(models) == ["0-m", "m", "other"]
        assert (models["m"].file.path, models["m"].projector) == (first, projector)


def test_a_projector_that_comes_before_its_model_is_not_given_to_another(scans, folder):
    header(folder / "old.gguf", embedding_length=8)
    header(folder / "other.gguf", embedding_length=4)
    scans()
    scans()
    header(folder / "mmproj-F16.gguf", "clip", vision__projection_dim=8)
    scans()
    assert [it.projector for it in scans().values()] == [None, None]


def test_a_header_is_read_once_even_across_restarts(scans, folder, monkeypatch):
    header(folder / "m.gguf", context_length=4096)
    scans()
    scans()
    monkeypatch.delattr(gguf, "header")
    assert ModelFolders(Headers()).scan([folder])["m"].file.trained_context == 4096


async def test_a_scan_of_500_models_holds_up_no_request(serve, folder, llama, monkeypatch):
    """The scan is stopped in the middle, where no request could pass if it were in their way."""
    launcher = await serve({"modelDirs": [str(folder)], "models": {"a": llama("Served.")}})
    reached, release, read = threading.Event(), threading.Event(), gguf.header

    def slowly(path):
        if path.name == "m250.gguf":
            reached.set()
            release.wait(60)
        return read(path)

    monkeypatch.setattr(gguf, "header", slowly)
    for number in range(500):
        header(folder / f"m{number}.gguf")
    watching = asyncio.create_task(watchers.watch_library(launcher.runtime))
    try:
        assert await asyncio.to_thread(reached.wait, 30)
        assert (await launcher.chat("a")).said[1] == "Served."
        assert (await launcher.get("/api/library")).status == 200
        release.set()
        async with asyncio.timeout(60):
            while len((await launcher.get("/v1/models")).json["data"]) < 501:
                await asyncio.sleep(0.2)
    finally:
        release.set()
        watching.cancel()
