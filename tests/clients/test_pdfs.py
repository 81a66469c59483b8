"""Real Claude Code reads a PDF. Run it as `make test-clients`."""

import json

import pytest

from tests.clients import script
from tests.clients.running import run_agent
from tests.support import documents, run_cases, taps
from tests.support.harness import run

pytestmark = pytest.mark.clients
SECRET = "The heron stands in the reeds."


def test_claude_code_reads_a_pdf(corpus, server, launch, tmp_path):
    home, work = tmp_path / "home", tmp_path / "work"
    work.mkdir()
    written = documents.pdf(documents.words(SECRET))
    (notes := work / "notes.pdf").write_bytes(written)
    with (
        run_cases.serve(server, None, corpus / "templates" / "Qwen3.5-4B.jinja") as real,
        taps.serving(script.ScriptedModel, real.port, notes=notes) as model,
    ):
        launcher = launch({"models": {"local": {"cmd": "sleep 600", "proxy": model.url}}})
        with taps.serving(taps.Tap, launcher.port) as front:
            printed = run("connect", "claude-code", "-url", front.url, "-context", 131072, "-json")
            done = run_agent(json.loads(printed.stdout), ["-p", "Read notes.pdf."], home, work)

    assert (done.returncode, script.FINAL in done.stdout) == (0, True), done.stdout + done.stderr
    assert documents.encoded(written) in json.dumps(front.seen[-1])
    assert f"[page 1]\n{SECRET}" in model.seen[-1].json["prompt"]
    assert "pdf-content" in launcher.rows()[0]["metadata"]["fixups"]
