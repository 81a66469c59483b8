import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.harness import ROOT, Launcher, installed_build
from tests.support.scripted_gguf import write_scripted_gguf

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

EXTRA_BUILD = {"extra": path} if (path := os.environ.get("LLAMA_LAUNCHER_TEST_SERVER")) else {}


@pytest.fixture(scope="session")
def builds():
    return {number: installed_build(number) for number in (9222, 7880)} | EXTRA_BUILD


@pytest.fixture(scope="session")
def server(builds):
    return builds[9222]


@pytest.fixture(scope="session", params=[9222, 7880, *EXTRA_BUILD])
def each_server(request, builds):
    return builds[request.param]


@pytest.fixture(scope="session")
def corpus():
    folder = Path(os.environ.get("LLAMA_LAUNCHER_CORPUS", ""))
    assert (folder / "templates").is_dir(), "run 'make test-corpus CORPUS=DIR'"
    return folder


@pytest.fixture
def needs():
    """Skips for want of a system package, except in CI, which installs them."""

    def check(present, package):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {package}")

    return check


@pytest.fixture
def launch(tmp_path):
    started = []

    def start(config, **options):
        started.append(Launcher(tmp_path, config, **options))
        return started[-1]

    yield start
    for launcher in started:
        launcher.stop()
        print(launcher.log)
        assert "Traceback" not in launcher.log


@pytest.fixture
def scripted(tmp_path):
    """Writes a model that says `pieces`, with one of tests/templates or the template at a path."""

    def write(*pieces, template="tools"):
        if not isinstance(template, Path):
            template = ROOT / "tests" / "templates" / f"{template}.jinja"
        path = tmp_path / f"model-{len(list(tmp_path.glob('*.gguf')))}.gguf"
        write_scripted_gguf(path, pieces, template.read_text())
        return str(path)

    return write


@pytest.fixture
def llama(scripted, server):
    """A `cmd` entry for a scripted model on a real llama-server."""

    def entry(*pieces, template="tools", binary=server, flags="", **keys):
        model = scripted(*pieces, template=template)
        command = f"{binary} -m {model} --port ${{PORT}} --jinja -c 16384 -t 1 -np 1 {flags}"
        return {"cmd": command, **keys}

    return entry
