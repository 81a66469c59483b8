"""Real coding agents, with the settings that `connect` prints. Run it as `make test-clients`."""

import json
import re

import pytest

from launcher.clients import AGENTS
from tests.clients import script
from tests.clients.running import headless, run_agent
from tests.support import run_cases, taps
from tests.support.harness import run

pytestmark = pytest.mark.clients
TASK, SECRET = "Read notes.txt and say what it holds.", "The heron stands in the reeds."
TEMPLATES = ("openai-gpt-oss-120b", "Qwen3.5-4B", "Mistral-Small-3.2-24B-Instruct-2506")
TEXT_KEYS = (
    "system",
    "instructions",
    "content",
    "text",
    "thinking",
    "reasoning_content",
    "output",
    "description",
)


def texts(value, key=""):
    """All that the client wrote for the model to read, hosted tools aside."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from texts(inner, name)
    elif isinstance(value, list):
        for item in value:
            yield from texts(item, key)
    elif (
        isinstance(value, str) and key in TEXT_KEYS and not value.startswith("x-anthropic-billing")
    ):
        yield value


def letters(text):
    """Without whatever JSON escaping, once or twice, would change."""
    return re.sub(r"\\+u[0-9a-f]{4}|\\+[nrt]|[^A-Za-z0-9]", "", text)


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("client", AGENTS)
def test_an_agent_finishes_its_work(client, template, corpus, server, launch, tmp_path):
    home, work = tmp_path / "home", tmp_path / "work"
    work.mkdir()
    (notes := work / "notes.txt").write_text(f"{SECRET}\n")
    with (
        run_cases.serve(server, None, corpus / "templates" / f"{template}.jinja") as real,
        taps.serving(script.ScriptedModel, real.port, notes=notes) as model,
    ):
        launcher = launch({"models": {"local": {"cmd": "sleep 600", "proxy": model.url}}})
        with taps.serving(taps.Tap, launcher.port) as front:
            printed = run("connect", client, "-url", front.url, "-context", 131072, "-json")
            done = run_agent(json.loads(printed.stdout), headless(client, TASK), home, work)

    assert (done.returncode, script.FINAL in done.stdout) == (0, True), done.stdout + done.stderr
    assert [it.status for it in model.seen] == [200] * len(front.seen)
    prompts = [it.json["prompt"] for it in model.seen]
    for request in front.seen:
        wanted = [letters(text) for text in texts(request)]
        lost = min(
            ([it for it in wanted if it not in seen] for seen in map(letters, prompts)), key=len
        )
        assert not lost
    if client == "aider":
        assert notes.read_text() == f"{script.EDITED}\n"
    else:
        assert any(
            all(it in prompt for it in (TASK, script.THOUGHT, script.WORDS, SECRET))
            for prompt in prompts
        )
    rows = launcher.get("/api/metrics/activity").json["data"]
    print("fixups:", client, template, {row.get("metadata", {}).get("fixups") for row in rows})
