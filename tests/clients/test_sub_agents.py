"""Real Claude Code with parallel sub-agents, on a context that cannot hold them all at once."""

import json
import re

import pytest

from tests.clients import team
from tests.clients.running import run_agent
from tests.support import taps
from tests.support.harness import run, standin
from tests.support.scripted_gguf import write_scripted_gguf

pytestmark = [pytest.mark.clients, pytest.mark.timeout(600)]
CONTEXT = 32768
FAMILIES = {
    "plain": ("Qwen-Qwen3-0.6B", "Well,", {}),
    "window": ("openai-gpt-oss-120b", "<|channel|>final<|message|>", {"sliding_window": 128}),
    "hybrid": ("Qwen3.5-4B", "</think>", {"hybrid": True}),
}
# A reply takes some steps, during which another request's prefill could crowd it out.
WORDS = [f" word{number}" for number in range(40)]
# A byte is a token here, so its other tools would not fit.
ARGUMENTS = ["-p", "Have the pages read.", "--tools", "Agent,Read"]


@pytest.mark.parametrize("family", FAMILIES)
def test_sub_agents_finish_across_swaps(family, each_recent_server, corpus, launch, tmp_path):
    template, start, shape = FAMILIES[family]
    template = (corpus / f"templates/{template}.jinja").read_text()
    write_scripted_gguf(weights := tmp_path / "local.gguf", [start, *WORDS], template, **shape)
    local = {"model": str(weights), "flags": f"--jinja -c {CONTEXT} -t 1"}
    backend = {"backend": "cpu", "backends": {"cpu": {"binary": each_recent_server}}}
    launcher = launch({"models": {"local": local, "other": standin("other")}, **backend})

    (work := tmp_path / "work").mkdir()
    script = team.Team(work, swap=lambda: launcher.chat("other"))
    with taps.serving(team.Prompter, launcher.port, team=script) as front:
        where = "-url", front.url, "-context", 4 * CONTEXT
        settings = json.loads(run("connect", "claude-code", "local", *where, "-json").stdout)
        done = run_agent(settings, ARGUMENTS, tmp_path / "home", work, timeout=500)

    every_row = launcher.rows("limit=200")[::-1]
    rows = [row for row in every_row if row["model"] == "local"]
    for row in rows:
        print(row["resp_status_code"], reused(row), "of", length(row), miss(row))
    assert (done.returncode, team.FINAL in done.stdout) == (0, True), done.stdout + done.stderr
    assert [row["resp_status_code"] for row in every_row] == [200] * len(every_row)
    assert script.failures == []
    assert all(team.report_of(it) in json.dumps(front.seen[-1]) for it in range(team.READERS))

    assert not script.together.broken  # So every sub-agent had a request open at the same time.
    groups = between_swaps(every_row)
    assert [*map(len, groups)] == [1, 1, 2 * team.READERS, 2 * team.READERS, team.READERS, 1]
    assert len(re.findall(r"local: ready in ", launcher.log)) >= len(groups)
    assert team.READERS * min(map(length, rows)) > CONTEXT > max(map(length, rows))

    share = sum(map(reused, rows)) / sum(map(length, rows))
    print(f"{family}: reused {share:.1%} of {sum(map(length, rows))} tokens")
    assert share > 0.8  # Nearly all the rest is text that no earlier request had.
    # The main agent and the first sub-agent start cold. The other sub-agents share its opening.
    assert sum(reused(row) < length(row) / 2 for row in rows) == 2
    assert {*map(miss, rows)} == {"", "new"}


def reused(row):
    return row["tokens"]["cache_tokens"]


def length(row):
    return reused(row) + row["tokens"]["input_tokens"]


def miss(row):
    return row.get("metadata", {}).get("miss", "")


def between_swaps(rows):
    groups = []
    for row in rows:
        if row["model"] == "other":
            groups.append([])
        else:
            groups[-1].append(row)
    return groups
