"""A model with `hf` in the config is downloaded by the same code as a pull."""

import shutil
import threading
import time

import huggingface_hub

from tests.support.harness import eventually, finish
from tests.support.hub import Repository

ENTRY = {"hf": "org/tiny-GGUF", "flags": "--jinja -c 512"}


def test_a_download_shows_its_progress_and_evicts_nothing(box, hub, scripted, each_server):
    release = threading.Event()
    hub.before_piece = lambda share: share < 0.5 or release.wait(60)
    models = {"a": ENTRY, "b": {"model": scripted("Busy."), "flags": "-c 512"}}
    launcher = box(models=models, backends={"cpu": {"binary": each_server}})
    assert launcher.chat("b").status == 200
    waiting = [launcher.begin_chat("a") for _ in range(2)]
    eventually(lambda: "downloading, 0." in launcher.command("ps").stdout)
    assert (launcher.chat("b").said[1], launcher.running()) == ("Busy.", {"b": "ready"})
    waiting.pop().close()
    release.set()
    assert finish(waiting[0].getresponse()).said[1] == "Pulled."
    assert len(hub.reads) == 1


def test_it_takes_the_file_that_llama_server_would_with_the_models_own_settings(box, hub, tmp_path):
    files = {f"m-{it}.gguf": hub.weights + it.encode() for it in ("F16", "Q4_K_M", "Q8_0")}
    hub.repositories["org/m"] = Repository(files | {"mmproj-F16.gguf": b"x"}, token="hf_ofTheModel")
    env = [f"MODEL_ENDPOINT={hub.url}/", f"LLAMA_CACHE={tmp_path}/own"]
    flags = "-c 512 --no-mmproj --hf-token hf_ofTheModel"
    models = {
        "usual": {"hf": "org/m", "flags": flags, "env": env},
        "by-file": {"hf": "org/m", "flags": f"{flags} -hff m-F16.gguf", "env": env},
    }
    launcher = box(models=models, env={"HF_ENDPOINT": "http://127.0.0.1:1"})
    assert [launcher.chat(name).said[1] for name in models] == ["Pulled."] * 2
    assert hub.reads == [("m-Q4_K_M.gguf", 0), ("m-F16.gguf", 0)]
    assert launcher.shown("usual")["path"].startswith(f"{tmp_path}/own/models--org--m/")


def test_a_failed_or_stalled_download_is_the_requests_error(box, hub):
    hub.before_piece = lambda share: share < 0.5 or time.sleep(2)
    models = {"a": ENTRY, "absent": {"hf": "org/absent"}}
    launcher = box(models=models, env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"})
    assert f"absent could not start: {hub.url}/org/absent does not" in launcher.chat("absent").error
    assert "timed out. tiny-Q4_K_M.gguf stopped at" in launcher.chat("a").error


def test_an_unload_ends_the_download(box, hub):
    release = threading.Event()
    hub.before_piece = lambda share: share < 0.5 or release.wait(60)
    launcher = box(models={"a": ENTRY})
    waiting = launcher.begin_chat("a")
    eventually(lambda: hub.reads)
    launcher.post("/api/models/unload/a")
    assert (finish(waiting.getresponse()).status, launcher.tree()) == (503, [])
    release.set()


def test_a_cached_model_needs_no_hub_and_a_deleted_one_comes_again(box, hub):
    snapshot = hub.cache / "models--org--tiny-GGUF/snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "tiny-Q4_K_M.gguf").write_bytes(hub.weights)
    launcher, hub.status = box(models={"a": ENTRY}), 503
    assert launcher.chat("a").said[1] == "Pulled."
    launcher.post("/api/models/unload")
    hub.status = 0
    shutil.rmtree(hub.cache)
    eventually(lambda: not launcher.shown("a")["path"])
    assert launcher.chat("a").said[1] == "Pulled."
    assert huggingface_hub.scan_cache_dir(hub.cache).size_on_disk == len(hub.weights)
