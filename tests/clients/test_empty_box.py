"""The README's three commands, with no config, end with real Claude Code finishing a tool loop."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from demo import models
from tests.clients.running import run_agent
from tests.support import hub as stand_in
from tests.support.harness import COMMAND, ROOT, Client
from tests.support.scripted_gguf import write_scripted_gguf

pytestmark = pytest.mark.clients
SECRET, FINAL = "The heron stands in the reeds.", "The loop is closed."
# The model reads the notes, and gives its other reply once their text is in the conversation.
CHOICE = '{%- if add_generation_prompt and "heron" in (messages | tojson) %}{{ "\\t" }}{% endif %}'


@pytest.mark.timeout(600)
def test_serve_pull_and_launch(server, tmp_path):
    home, work = tmp_path / "home", tmp_path / "work"
    work.mkdir()
    (notes := work / "notes.txt").write_text(SECRET)
    call = json.dumps({"name": "Read", "arguments": {"file_path": str(notes)}})
    template = (ROOT / "tests/templates/tools.jinja").read_text() + CHOICE
    pieces = ["<tool_call>\n", call, "\n</tool_call>"]
    write_scripted_gguf(agent := tmp_path / "agent.gguf", pieces, template, after_a_tab=FINAL)
    (builds := home / ".local/share/llama-launcher/backends").mkdir(parents=True)
    (builds / "cpu-9222").symlink_to(Path(server).parents[1])

    with stand_in.serving() as hub:
        smol = {it.name: it.read_bytes() for it in models.prepare().glob("smollm2-*.gguf")}
        hub.repositories["org/SmolLM2-135M-GGUF"] = stand_in.Repository(smol)
        hub.repositories["org/agent-GGUF"] = stand_in.Repository({"agent.gguf": agent.read_bytes()})
        env = {"HOME": str(home), "PATH": os.defpath, "LLAMA_SERVER_SLOTS_DEBUG": "1", **hub.env}

        def do(*arguments):
            settings = {"command": COMMAND, "env": hub.env, "files": {}}
            done = run_agent(settings, arguments, home, work, timeout=400)
            assert done.returncode == 0, done.stdout + done.stderr
            return done

        with subprocess.Popen([*COMMAND, "serve"], env=env, cwd=work) as serving:
            try:
                assert "Q8_0 (138" in do("pull", "org/SmolLM2-135M-GGUF").stderr
                assert "Paris" in do("run", "SmolLM2-135M", "What is the capital of France?").stdout
                do("pull", "org/agent-GGUF")
                assert FINAL in do("launch", "claude-code", "--", "-p", "Read notes.txt.").stdout
                slots = Client(8080).get("/upstream/agent/slots").json
                assert any(SECRET in slot.get("prompt", "") for slot in slots)
            finally:
                serving.terminate()
    assert not (home / ".config/llama-launcher").exists()
