"""Real templates and real llama-swap configs, which are other people's and are kept elsewhere."""

import json
import re
import shlex
from random import Random

import pytest

from tests.support import run_cases
from tests.support.harness import COMMAND, ROOT, run

pytestmark = [pytest.mark.corpus, pytest.mark.timeout(1200)]
LAUNCHER = shlex.join(COMMAND)
CASES = [
    json.loads(line)
    for name in ("requests", "reported-requests", "controls")
    for line in (ROOT / f"tests/cases/{name}.jsonl").read_text().splitlines()
]
SHARES = 8  # The sweep is cut into this many tests, so that every worker has some of it.
SAMPLE = 10  # This many of the requests go to each template, except under `make sweep`.


def test_the_first_cases_do_fail_without_the_launcher(corpus, each_server):
    cases = [it for it in CASES if re.match("content-and-thinking|user-user-list", it["id"])]
    assert len(run_cases.run(cases, corpus / "templates", each_server, None)) == len(cases) == 3


@pytest.mark.parametrize("template", sorted({case["template"] for case in CASES}))
def test_every_case_passes_through_the_launcher(corpus, each_server, template):
    cases = [case for case in CASES if case["template"] == template]
    assert run_cases.run(cases, corpus / "templates", each_server, LAUNCHER) == {}


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("extent", ["sample", pytest.param("whole", marks=pytest.mark.sweep)])
def test_every_request_keeps_its_markers_on_every_template(
    corpus, each_recent_server, extent, share
):
    templates = sorted(path.name for path in corpus.glob("templates/*.jinja"))[share::SHARES]
    # One kind asks for words that only its own template writes.
    portable = (it for it in CASES if it["kind"] != "reasoning-control-ignored")
    # A template that shows one call to a turn gets call, result, call, result.
    portable = (
        it | {"ordered": False} if it["kind"] == "tool-results-out-of-order" else it
        for it in portable
    )
    distinct = [*{json.dumps(it["body"]): it for it in portable}.values()]
    pairs = [
        case | {"id": f"{case['id']} on {name}", "template": name, "must_not_appear": []}
        for name in templates
        for case in (distinct if extent == "whole" else Random(name).sample(distinct, SAMPLE))
    ]
    faults = run_cases.run(pairs, corpus / "templates", each_recent_server, LAUNCHER)
    print(f"{len(pairs) - len(faults)} of {len(pairs)} pairs")
    assert pairs
    assert faults == {}


def test_real_configs_give_the_commands_that_llama_swap_gives(corpus):
    env = {"HOME": "/home/user", "USERHOME": "/home/user", "OPENROUTER_API_KEY": "key"}
    files = sorted(corpus.glob("configs/*.yaml"))
    assert len(files) >= 9
    for file in files:
        expected = json.loads(file.with_suffix(".expected.json").read_text())["models"]
        checked = run("check", "-config", file, "--json", env=env)
        assert checked.returncode == 0, checked.stderr
        models = json.loads(checked.stdout)["models"]
        for model in (*models.values(), *expected.values()):
            model["aliases"].sort()
        assert models.keys() == expected.keys()
        for field in ("argv", "proxy", "env", "aliases", "ttl"):
            assert {k: v[field] for k, v in models.items()} == {
                k: v[field] for k, v in expected.items()
            }, file.name
