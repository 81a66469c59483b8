import contextlib
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import in_process
from tests.support.harness import ROOT, Launcher, installed_build, private_environment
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


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in ("cli", "limits"):
            item.add_marker("executed")
    # The soak is the longest test. Begun last, it would leave the other workers with nothing to do.
    items.sort(key=lambda item: item.path.parent.name != "soak")


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    """The models that the developer has pulled would otherwise join every config."""
    with pytest.MonkeyPatch.context() as patch:
        for kind in ("STATE", "CACHE"):
            patch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.mktemp(kind)))
        patch.setenv("LLAMA_LAUNCHER_GITHUB_API", "http://127.0.0.1:1")
        yield


@pytest.fixture(scope="session")
def builds():
    return {number: installed_build(number) for number in (9222, 7880)} | EXTRA_BUILD


@pytest.fixture(scope="session")
def server(builds):
    return builds[9222]


@pytest.fixture(scope="session", params=[9222, 7880, *EXTRA_BUILD])
def each_server(request, builds):
    return builds[request.param]


@pytest.fixture(scope="session", params=[9222, *EXTRA_BUILD])
def each_recent_server(request, builds):
    """For the tests that are not run on 7880."""
    return builds[request.param]


@pytest.fixture(scope="session")
def corpus():
    folder = Path(os.environ.get("LLAMA_LAUNCHER_CORPUS", ""))
    assert (folder / "templates").is_dir(), "run 'make test-corpus CORPUS=DIR'"
    return folder


@pytest.fixture(scope="session")
def needs():
    """Skips for want of a system package, except in CI, which installs them."""

    def check(present, package):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {package}")

    return check


@pytest.fixture(scope="session")
def shared_verdicts(tmp_path_factory, worker_id):
    """One folder for the whole run, whose workers each have a temporary folder inside the run's."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "verdicts"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def launcher_home(request, tmp_path, shared_verdicts):
    """The folder for a test's launchers. A template is probed once in a run, not in each test."""
    if not request.node.get_closest_marker("own_verdicts"):
        cache = tmp_path / "CACHE/llama-launcher"
        cache.mkdir(parents=True, mode=0o700)
        (cache / "verdicts").symlink_to(shared_verdicts)
    return tmp_path


@pytest.fixture
def launch(request, launcher_home):
    """Starts a launcher as a process, which is forked unless the test is marked `executed`."""
    started, forked = [], not request.node.get_closest_marker("executed")

    def start(config, **options):
        started.append(Launcher(launcher_home, config, forked=forked, **options))
        return started[-1]

    yield start
    for launcher in started:
        launcher.stop()
        print(launcher.log)
        assert "Traceback" not in launcher.log


@pytest.fixture
async def serve(launcher_home, aiohttp_client, monkeypatch):
    """Starts a launcher's application in this process. Only the latest one keeps a log."""
    for name, value in private_environment(launcher_home).items():
        monkeypatch.setenv(name, value)
    started = []

    async def start(config):
        file = launcher_home / f"in-process-{len(started)}.yaml"
        serving = in_process.serving(file, config, aiohttp_client)
        started.append(await stack.enter_async_context(serving))
        return started[-1]

    async with contextlib.AsyncExitStack() as stack:
        yield start
    assert not any("Traceback" in launcher.log for launcher in started)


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
