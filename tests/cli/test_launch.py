"""`launch`, with a fake agent on PATH. tests/clients runs the real ones."""

import json
import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

from launcher.clients import AGENTS
from tests.support.harness import COMMAND, free_port, run, standin

KEY = "sk-launcher-key"
FAKE_AGENT = f"""#!{sys.executable} -S
import json, os, sys
print(json.dumps({{"argv": sys.argv[1:], "env": dict(os.environ), "pid": os.getpid()}}))
sys.exit(int(os.environ.get("FAKE_STATUS", 0)))
"""


def sized(name, context, **keys):
    return standin(name, capabilities={"context": context}, **keys)


@pytest.fixture
def models(llama):
    return {
        "an-embedder": llama(flags="--embeddings"),
        "a-reranker": llama(flags="--reranking"),
        "big": sized("big", 131072, aliases=["large", "claude-*"]),
        "medium": sized("medium", 49152),
    }


@pytest.fixture
def user(tmp_path):
    """The environment of a user who has every agent."""
    (programs := tmp_path / "bin").mkdir()
    (home := tmp_path / "home").mkdir()
    for agent in AGENTS.values():
        (programs / agent.program).write_text(FAKE_AGENT)
        (programs / agent.program).chmod(0o755)
    return {"PATH": str(programs), "HOME": str(home), "XDG_STATE_HOME": str(tmp_path / "state")}


@pytest.fixture
def start(user):
    def command(launcher, *words, passed=(), env=None):
        return run("launch", *words, "-url", launcher.url, "--", *passed, env=user | (env or {}))

    return command


def given(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def stored(user):
    return [*Path(user["XDG_STATE_HOME"]).glob("llama-launcher/clients/*")]


@pytest.mark.parametrize("client", AGENTS)
def test_an_agent_gets_the_chat_models_and_a_key_that_others_cannot_read(
    client, launch, models, start, user
):
    launcher = launch({"apiKeys": [KEY], "models": models})
    passed = ["-p", "$(a b); c", "--", "-url"]
    agent = given(start(launcher, client, passed=passed, env={"LLAMA_LAUNCHER_API_KEY": KEY}))

    assert agent["argv"][-len(passed) :] == passed
    assert KEY not in str(agent["argv"])
    assert all(file.stat().st_mode & 0o077 == 0 for file in stored(user))
    assert [*Path(user["HOME"]).iterdir()] == []
    added = dict(agent["env"].items() - os.environ.items() - user.items())
    told = str([agent["argv"], added, *map(Path.read_text, stored(user))])
    assert all(it in told for it in (launcher.url, KEY, "big"))
    assert ("medium" in told) == (client != "kimi-code")
    assert not any(it in told for it in ("an-embedder", "a-reranker"))
    assert launcher.get("/running", {"x-api-key": KEY}).json["running"] == []


def test_each_model_has_its_own_context(launch, models, start):
    launcher = launch({"models": models})
    argv = given(start(launcher, "codex", "medium", "-context", 40000))["argv"]
    config = tomllib.loads("\n".join(argv[1::2]))
    catalog = json.loads(Path(config["model_catalog_json"]).read_text())["models"]
    assert config["model"] == "medium"
    assert {it["slug"]: it["context_window"] for it in catalog} == {"medium": 40000, "big": 131072}

    config = json.loads(given(start(launcher, "opencode"))["env"]["OPENCODE_CONFIG_CONTENT"])
    listed = config["provider"]["llama-launcher"]["models"]
    contexts = {name: it["limit"]["context"] for name, it in listed.items()}
    assert contexts == {"big": 131072, "medium": 49152}


def test_it_picks_the_default_or_else_a_loaded_model_that_is_large_enough(launch, models, start):
    models["a-tiny"] = sized("tiny", 4096)
    launcher = launch({"models": models})
    launcher.chat("a-tiny")
    assert "starting claude with big (131072 tokens)" in start(launcher, "claude-code").stderr
    launcher.chat("medium")
    assert "using medium, which is loaded" in start(launcher, "claude-code").stderr
    launcher.reload({"models": models, "defaultModel": "big"})
    assert "using big, the default" in start(launcher, "claude-code").stderr
    launcher.reload({"models": models, "defaultModel": "an-embedder"})
    assert "using medium" in start(launcher, "claude-code").stderr


def test_a_named_model_must_exist_and_chat(launch, llama, models, start):
    models["hidden"] = llama(flags="--embeddings", unlisted=True)
    peers = {"box": {"proxy": f"http://127.0.0.1:{free_port()}", "models": ["far"]}}
    launcher = launch({"models": models, "peers": peers})
    for name in ("large", "claude-anything", "box/far", "far"):
        assert given(start(launcher, "claude-code", name))["env"]["ANTHROPIC_MODEL"] == name
    errors = {
        "an-embedder": "an-embedder is an embedding model; name a chat model: big, box/far",
        "a-reranker": "a-reranker is a reranker",
        "hidden": "hidden is an embedding model",
        "medum": "did you mean medium?",
    }
    for name, error in errors.items():
        done = start(launcher, "claude-code", name)
        assert (done.returncode, done.stdout, error in done.stderr) == (1, "", True), done.stderr


def test_it_loads_a_model_to_learn_its_context_and_warns_if_that_is_small(
    launch, llama, start, tmp_path
):
    (script := tmp_path / "serve").write_text(f"exec {llama()['cmd'].replace('${PORT}', '$1')}")
    launcher = launch({"models": {"my model": {"cmd": f"sh {script} ${{PORT}}"}}})
    done = start(launcher, "claude-code")
    assert given(done)["env"]["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "16384"
    assert "loading my model" in done.stderr
    assert "llama-launcher set 'my model' context=32768" in done.stderr
    assert "warning" not in start(launcher, "codex").stderr


def test_the_users_variables_cannot_send_claude_code_elsewhere(launch, models, start):
    launcher = launch({"models": models})
    theirs = {"ANTHROPIC_API_KEY": "theirs", "CLAUDE_CODE_USE_VERTEX": "1", "EDITOR": "ed"}
    theirs |= {"http_proxy": "http://127.0.0.1:1", "no_proxy": "", "NO_PROXY": "intranet"}
    agent = given(start(launcher, "claude-code", env=theirs))
    assert [agent["env"][name] for name in theirs] == [
        *("", "", "ed"),
        *("http://127.0.0.1:1", "intranet,127.0.0.1", "intranet,127.0.0.1"),
    ]
    settings = json.loads(Path(agent["argv"][1]).read_text())
    assert settings["env"].items() <= agent["env"].items()
    assert settings["env"]["ANTHROPIC_BASE_URL"] == launcher.url
    refused = start(launcher, "claude-code", passed=["--settings={}"])
    assert (refused.returncode, "would replace" in refused.stderr) == (1, True)


def test_it_waits_for_the_launcher_and_then_becomes_the_agent(launch, user):
    port = free_port()
    command = [*COMMAND, "launch", "pi", "-url", f"127.0.0.1:{port}"]
    environment = os.environ | user | {"FAKE_STATUS": "7"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        time.sleep(0.5)
        launch({"models": {"a": sized("a", 65536)}}, port=port)
        assert json.load(process.stdout)["pid"] == process.pid
    assert process.returncode == 7
    assert f"http://127.0.0.1:{port}/v1" in stored(user)[0].read_text()


def test_the_agent_does_not_inherit_the_signals_that_python_ignores(launch, models, start, user):
    Path(user["PATH"], "kimi").write_text("#!/bin/sh\nkill -PIPE $$\n")
    assert start(launch({"models": models}), "kimi-code").returncode == -signal.SIGPIPE


def test_old_files_are_cleared_away(launch, models, start, user):
    launcher = launch({"models": models})
    old, recent = (given(start(launcher, "pi", name))["argv"][-1] for name in ("big", "medium"))
    os.utime(old, (0, 0))
    latest = given(start(launcher, "claude-code"))["argv"][-1]
    assert {*map(str, stored(user))} == {recent, latest}


def test_each_error_says_what_to_do_next(launch, models, start, user):
    launcher = launch({"models": {"an-embedder": models["an-embedder"]}})
    Path(user["PATH"], "codex").unlink()
    failures = {
        "npm install -g @openai/codex": start(launcher, "codex"),
        "llama-launcher pull ggml-org/gpt-oss-20b-GGUF": start(launcher, "pi"),
        "llama-launcher serve": run("launch", "pi", "-url", f"127.0.0.1:{free_port()}", env=user),
    }
    launcher.reload({"models": models})
    failures["positive number"] = start(launcher, "pi", "-context", 0)
    Path(user["PATH"], "pi").write_bytes(b"\0")
    failures["cannot start pi"] = start(launcher, "pi")
    for hint, done in failures.items():
        assert (done.returncode, hint in done.stderr) == (1, True), done.stderr
        assert "Traceback" not in done.stderr
