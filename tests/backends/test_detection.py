"""`llama serve` is treated as llama-server is. A script stands in for the unified binary."""

import shlex

import pytest
import yaml

from launcher.backends.inspector import Inspector
from launcher.catalog import builder, flag_checks, preflight
from launcher.config.files import Source
from launcher.config.loader import load
from launcher.llama import detection
from launcher.llama.detection import Detection
from launcher.memory import estimates
from launcher.memory.pools import Pools
from launcher.process.command import Command
from launcher.prompt_cache import legacy

UNIFIED = """#!/bin/sh
case "$1 $2" in
"serve --list-devices") echo "  SYCL0: Arc B580 (12000 MiB, 9000 MiB free)";;
"serve --help") printf -- '-m,    --model FNAME     model path\\n--port PORT     port\\n';;
"fit-params -fitp") printf 'SYCL0 100 20 3\\nHost 7 0 0\\n';;
*) exit 1;;
esac
"""


@pytest.fixture
def unified(tmp_path):
    (tmp_path / "llama").write_text(UNIFIED)
    (tmp_path / "llama").chmod(0o755)
    return str(tmp_path / "llama")


@pytest.fixture
def entry(tmp_path):
    def build(**model):
        (tmp_path / "c.yaml").write_text(yaml.safe_dump({"models": {"a": model}}))
        return builder.build(load(Source(tmp_path / "c.yaml"), {}), Inspector()).entries["a"]

    return build


@pytest.mark.parametrize(
    ("command", "script", "expected"),
    [
        ("/opt/llama-server-cuda -m x", "", Detection.DIRECT),
        ("/opt/llama serve -m x", "", Detection.DIRECT),
        ("env A=/opt/llama-server nice llama server -m x", "", Detection.DIRECT),
        ("run -m x", 'exec llama-server "$@"', Detection.SCRIPT),
        ("run -m x", 'exec "$BIN/llama" serve "$@"', Detection.SCRIPT),
        ("docker run image llama-server -m x", "", Detection.INDIRECT),
        ("env -C /opt llama serve -m x", "", Detection.INDIRECT),
        ("sh -c 'llama serve -m x'", "", Detection.INDIRECT),
        ("run", "exec llama serve -m x", Detection.UNKNOWN),
        *((it, "", Detection.UNKNOWN) for it in ("ollama serve", "llama cli", "llama", "")),
    ],
)
def test_each_way_to_run_the_server_is_told_apart(command, script, expected):
    argv = shlex.split(command)
    assert detection.detect(argv, script) is expected
    assert detection.server_flags(argv) == (("-m", "x") if expected is Detection.DIRECT else ())


def test_the_catalog_checks_its_files_and_health_and_keeps_its_prompts(entry, unified, tmp_path):
    cmd = f"{unified} serve -m {tmp_path}/gone.gguf --port ${{PORT}}"
    found = entry(cmd=cmd, checkEndpoint="none", promptCache=True)
    assert (found.spec.runs_llama_server, found.spec.check_endpoint) == (True, "/health")
    assert found.spec.slot_folder.name == "exchange"
    assert preflight.obstacle(found) == f"{tmp_path}/gone.gguf does not exist"
    assert not entry(cmd="ollama serve ${PORT}").spec.runs_llama_server


def test_its_flags_are_checked_against_the_subcommands_help(unified, entry):
    (fault,) = flag_checks.of_entry(entry(cmd=f"{unified} serve -m x --prot ${{PORT}}"))
    assert fault == (f"{unified} has no flag --prot", "Did you mean --port?")


def test_its_memory_is_estimated_by_its_own_subcommands(unified, scripted):
    pools = Pools()
    amounts = estimates.estimate(Command((unified, "serve", "-m", scripted("Hi."))), pools)
    assert amounts == {
        "SYCL0": (123 << 20) + estimates.DRIVER_OVERHEAD,
        "host": (7 << 20) + estimates.PROCESS_OVERHEAD,
    }


def test_a_format_1_key_still_names_the_wrapper(unified):
    command = Command(("env", unified, "serve"))
    assert legacy._key_and_files(command, "b1", "m.gguf")[1] == {command.executable(), "m.gguf"}
