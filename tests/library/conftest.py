import json
from pathlib import Path

import pytest

from tests.support import hub as stand_in
from tests.support.harness import run


@pytest.fixture
def hub(tmp_path, scripted):
    """A hub that has org/tiny-GGUF, whose model says "Pulled."."""
    with stand_in.serving() as served:
        served.env["HF_HOME"] = str(tmp_path / "hf")
        served.cache = tmp_path / "hf/hub"
        served.weights = Path(scripted("Pulled.")).read_bytes()
        served.repositories["org/tiny-GGUF"] = stand_in.Repository(
            {"README.md": b"Hello", "tiny-Q4_K_M.gguf": served.weights}
        )
        yield served


@pytest.fixture
def box(launch, hub, server):
    """Starts a launcher that has a build and the hub. `command` runs the CLI against it."""

    def start(env=None, **config):
        backend = {"backend": "cpu", "backends": {"cpu": {"binary": server}}}
        launcher = launch(backend | config, env=hub.env | (env or {}))

        def command(*arguments, env=None, **options):
            return run(*arguments, "-url", launcher.url, env=hub.env | (env or {}), **options)

        def pull(source="org/tiny-GGUF", **fields):
            answer = launcher.post("/api/library", {"model": source, **fields})
            answer.last = json.loads(answer.text.splitlines()[-1])
            return answer

        launcher.command, launcher.pull = command, pull
        launcher.library = lambda: {
            it["name"]: it for it in launcher.get("/api/library").json["models"]
        }
        launcher.shown = lambda name: launcher.get(f"/api/library/{name}").json
        launcher.edit = lambda name, **keys: launcher.request("PATCH", f"/api/library/{name}", keys)
        launcher.remove = lambda name: launcher.request("DELETE", f"/api/library/{name}")
        return launcher

    return start
