"""ps, load, unload, logs and reload, against a running launcher."""

import json
import subprocess
import sys

import pytest

from tests.support.harness import COMMAND, free_port, run, standin

MODELS = {"models": {"org/a": standin("a", ttl=300), "bad": {"cmd": "false ${PORT}"}}}


@pytest.fixture
def launcher(launch):
    launcher = launch(MODELS | {"apiKeys": ["admin-key", {"key": "guest-key"}]})
    launcher.env = {"LLAMA_LAUNCHER_URL": launcher.url, "LLAMA_LAUNCHER_API_KEY": "admin-key"}
    return launcher


def test_load_ps_and_unload(launcher):
    def say(*words):
        done = run(*words, env=launcher.env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in words else done.stdout

    assert say("ps") == "No model is loaded.\n"
    assert say("load", "org/a").startswith("org/a is ready")
    head, row = (line.split() for line in say("ps").splitlines())
    assert (head[:2], row[:4]) == (["Model", "State"], ["org/a", "ready", "0", "0"])
    (model,) = say("ps", "--json")["models"]
    assert (0 < model["unloads_in"] < 300, model["ram_bytes"] > 1 << 20) == (True, True)
    assert say("unload", "org/a", "--json") == {"unloaded": ["org/a"]}
    assert say("load", "org/a", "--json")["model"] == "org/a"
    assert [say("unload"), say("unload")] == [
        "Unloaded org/a.\n",
        "Nothing was loaded to unload.\n",
    ]


def test_each_failure_exits_1_and_names_its_cause(launcher):
    for words, env, cause in [
        (["load", "org/b"], {}, "did you mean org/a?"),
        (["load", "bad"], {}, "exited with status 1"),
        (["unload", "nope"], {}, "no router for requested model"),
        (["logs", "nope"], {}, "no such log"),
        (["unload"], {"LLAMA_LAUNCHER_API_KEY": "guest-key"}, "admin: true"),
        (["ps"], {"LLAMA_LAUNCHER_API_KEY": ""}, "set LLAMA_LAUNCHER_API_KEY"),
        (["ps", "-url", f"127.0.0.1:{free_port()}"], {}, "no launcher answers"),
        (["ps", "-url", "ftp://["], {}, "no launcher answers"),
        (["ps", "-url", f"{launcher.url}/elsewhere"], {}, "is not llama-launcher"),
    ]:
        done = run(*words, env=launcher.env | env)
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
        assert "Traceback" not in done.stderr


def test_logs_shows_the_past_and_follows(launcher):
    run("load", "org/a", env=launcher.env)
    assert "org/a: ready" in run("logs", env=launcher.env).stdout
    line = json.loads(run("logs", "org/a", "--json", env=launcher.env).stdout)["line"]
    assert line[20:].startswith("started with")
    with subprocess.Popen(
        [*COMMAND, "logs", "-f"], env=launcher.env, stdout=subprocess.PIPE
    ) as tail:
        assert b"listening on" in tail.stdout.readline()
        run("unload", env=launcher.env)
        assert any(b"org/a: stopping" in line for line in tail.stdout)
        launcher.stop()
        assert tail.wait(20) == 0


def test_reload_tells_how_it_went(launcher):
    launcher.write_config("models: [")
    refused = run("reload", env=launcher.env)
    assert (refused.returncode, ".yaml:2: invalid YAML" in refused.stderr) == (1, True), (
        refused.stderr
    )
    launcher.write_config(MODELS | {"apiKeys": ["admin-key"], "maxWiat": 1})
    done = run("reload", env=launcher.env)
    assert (done.stdout, "did you mean maxWait?" in done.stderr) == (
        "Reloaded, with 2 models.\n",
        True,
    )


@pytest.mark.parametrize("words", [["--help"], ["serve", "--help"], ["ps", "-url", "ftp://x"]])
def test_help_and_the_everyday_commands_do_not_import_aiohttp(words):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *words]
    imported = subprocess.run(command, capture_output=True, text=True).stderr
    assert ("argparse" in imported, "aiohttp" in imported, "pydantic" in imported) == (
        True,
        False,
        False,
    )
