"""Real agents, started by `launch`, on a task that is several times as long as their context."""

import pytest

from tests.clients import long_task
from tests.clients.running import headless, launch_agent
from tests.clients.script import FINAL

pytestmark = [pytest.mark.clients, pytest.mark.timeout(600)]
# Each case has a client, a context, a number of pages and the tokens of a page.
CASES = [
    ("claude-code", 32768, 24, 2000),
    ("claude-code", 32768, 14, 20000),
    ("claude-code", 131072, 26, 8000),
    ("codex", 16384, 14, 2000),
    ("codex", 32768, 24, 2000),
    ("codex", 32768, 14, 20000),
    ("opencode", 24576, 14, 2000),
    ("opencode", 32768, 24, 2000),
    ("pi", 49152, 24, 2000),
    ("kimi-code", 49152, 24, 2000),
    ("kimi-code", 65536, 24, 2000),
]


@pytest.fixture(scope="module")
def counter(server, corpus):
    with long_task.counting(server, corpus / "templates/Qwen3.5-4B.jinja") as client:
        yield client


@pytest.mark.parametrize(("client", "context", "pages", "page_tokens"), CASES)
def test_an_agent_compacts_twice_and_finishes(
    client, context, pages, page_tokens, counter, launch, tmp_path
):
    (work := tmp_path / "work").mkdir()
    with long_task.serving(counter, work, context, pages, page_tokens) as model:
        launcher = launch({"models": {"local": {"cmd": "sleep 600", "proxy": model.url}}})
        arguments = headless(client, long_task.TASK)
        done = launch_agent(client, launcher.url, arguments, tmp_path / "home", work, timeout=500)

    sizes = [step.tokens for step in model.steps if step.kind == "work"]
    compactions = long_task.compactions(model.steps)
    print(client, context, f"opens at {sizes[0]}, reaches {max(sizes)}, compacts {compactions}")
    assert (done.returncode, FINAL in done.stdout) == (0, True), done.stdout + done.stderr[-2000:]
    assert f"with local ({context} tokens)" in done.stderr
    assert "too small" not in done.stderr
    assert model.unread == []
    assert f"This is page {pages - 1}." in str(model.seen)
    assert 2 <= compactions <= pages / 3  # With more, it would be spending its time on summaries.
