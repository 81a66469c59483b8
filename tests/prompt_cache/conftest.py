import pytest

from tests.support.harness import ROOT, standin
from tests.support.scripted_gguf import write_scripted_gguf

KINDS = {"plain": {}, "window": {"sliding_window": 128}, "hybrid": {"hybrid": True}}
FORGETS_THOUGHTS = ROOT / "tests/templates/forgets_thoughts.jinja"


class Box:
    """Model a keeps its prompts. Model b only pushes it out."""

    def __init__(self, launch, model, folder, binary):
        self.launch, self.model, self.folder, self.binary = launch, model, folder, binary

    def use(self, kind, template=FORGETS_THOUGHTS, pieces=("Hmm.", "</think>", "One"), **options):
        """Makes model a one of that kind, whose template drops earlier reasoning."""
        write_scripted_gguf(self.model, pieces, template.read_text(), **KINDS[kind], **options)

    def config(self, flags="", keys=None, **settings):
        a = {"model": self.model, "flags": f"--jinja -c 16384 -t 1 {flags}"} | (keys or {})
        backend = {"backend": "cpu", "backends": {"cpu": {"binary": self.binary}}}
        return {"models": {"a": a, "b": standin("b")}, **backend, **settings}

    def start(self, *arguments, **settings):
        self.launcher = self.launch(self.config(*arguments, **settings))
        return self.launcher

    def reused(self, messages, **fields):
        answer = self.launcher.chat("a", messages=messages, **fields)
        assert answer.status == 200, answer.text
        timings = answer.json["timings"]
        return timings["cache_n"] / (timings["cache_n"] + timings["prompt_n"])

    def notes(self):
        """What the latest request's row says of it."""
        return self.launcher.rows()[0].get("metadata", {})

    def swap(self):
        assert self.launcher.chat("b").status == 200

    def files(self):
        return sorted(self.folder.rglob("*.slot"))

    def saved(self):
        return self.launcher.get("/api/cache").json["prompts"]

    def metric(self, series):
        lines = self.launcher.get("/metrics").text.splitlines()
        return sum(float(it.split()[-1]) for it in lines if series in it and it[0] != "#")


@pytest.fixture
def box(launch, scripted, tmp_path, server):
    return Box(launch, scripted("One", " two"), tmp_path / "CACHE/llama-launcher/prompts", server)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def each_box(box, kind, each_recent_server):
    """A box for each kind of model on each build."""
    box.binary = each_recent_server
    box.use(kind)
    return box
