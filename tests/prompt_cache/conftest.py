import pytest

from tests.support.harness import standin


class Box:
    """Model a keeps its prompts. Model b only pushes it out."""

    def __init__(self, launch, model, folder, binary):
        self.launch, self.model, self.folder, self.binary = launch, model, folder, binary

    def config(self, flags="", keys=None, **settings):
        a = {"model": self.model, "flags": f"--jinja -c 16384 -t 1 {flags}"} | (keys or {})
        backend = {"backend": "cpu", "backends": {"cpu": {"binary": self.binary}}}
        return {"models": {"a": a, "b": standin("b")}, **backend, **settings}

    def start(self, *arguments, **settings):
        self.launcher = self.launch(self.config(*arguments, **settings))
        return self.launcher

    def reused(self, messages):
        timings = self.launcher.chat("a", messages=messages).json["timings"]
        return timings["cache_n"] / (timings["cache_n"] + timings["prompt_n"])

    def swap(self):
        assert self.launcher.chat("b").status == 200

    def files(self):
        return sorted(self.folder.rglob("*.slot"))


@pytest.fixture
def box(launch, scripted, tmp_path, server):
    return Box(launch, scripted("One", " two"), tmp_path / "CACHE/llama-launcher/prompts", server)
