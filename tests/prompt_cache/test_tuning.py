"""`--swa-full` is added only where the probe shows a need for it, and the model still fits."""

from dataclasses import replace

import pytest

from launcher.prompt_cache import tuning
from launcher.prompt_cache.abilities import Abilities, StepBack
from launcher.prompt_cache.tuning import Findings, Observation, Tuning
from tests.support.conversations import user
from tests.support.harness import run

GIB = 1 << 30
SIZES = {"bytes_for_a_token": 6 << 10, "bytes_past_the_window": 2 << 10, "window": 128}
NEEDS_IT = Abilities(drops_positions=True, **SIZES)
HAS_IT = replace(NEEDS_IT, extends=True, step_back=StepBack.ALL_IN_COMMON)
ROOMY = Observation(context=1 << 18, free_bytes=GIB, has_ram_cache=False)  # The flag takes 1 GiB.


def first_launch(abilities, seen=ROOMY):
    return tuning.decide(Findings(probed="a server", abilities=abilities), seen)


@pytest.mark.parametrize("step_back", StepBack)
def test_a_build_that_restores_a_window_is_left_alone(step_back):
    found = first_launch(replace(HAS_IT, step_back=step_back))
    assert (found.tuning, tuning.loss(found)) == (Tuning(), None)


def test_the_flag_stays_if_it_helps_and_costs_no_context():
    found = first_launch(NEEDS_IT)
    assert found.tuning == Tuning(adds_full_window=True)
    assert tuning.decide(replace(found, abilities=HAS_IT), ROOMY).tuning == found.tuning


@pytest.mark.parametrize(("abilities", "context"), [(NEEDS_IT, 1 << 18), (HAS_IT, 4096)])
def test_it_is_put_off_if_it_does_not_help_or_shrinks_the_context(abilities, context):
    tried = replace(first_launch(NEEDS_IT), abilities=abilities)
    after = tuning.decide(tried, replace(ROOMY, context=context))
    again = tuning.decide(replace(after, abilities=NEEDS_IT), ROOMY)
    assert after.tuning == again.tuning == Tuning(uses_the_store=False)
    later = tuning.decide(again, replace(ROOMY, launched_at=again.full_window.until))
    assert later.tuning.adds_full_window


def test_without_the_memory_the_server_keeps_its_own_cache_until_there_is_room():
    short = first_launch(NEEDS_IT, replace(ROOMY, free_bytes=GIB - 1))
    assert short.tuning == Tuning(uses_the_store=False)
    assert "--swa-full, which takes 1.0 GiB more" in tuning.loss(short)[0]
    assert tuning.decide(short, ROOMY).tuning == Tuning(adds_full_window=True)


def test_a_ram_cache_is_overridden_only_where_it_would_change_answers():
    seen = replace(ROOMY, has_ram_cache=True)
    assert first_launch(HAS_IT, seen).tuning.overrides_ram_cache
    assert first_launch(replace(HAS_IT, drops_positions=False), seen).tuning == Tuning()


def test_batches_are_limited_only_for_a_small_window_cache():
    seen = replace(ROOMY, micro_batch=256)
    assert first_launch(HAS_IT, seen).tuning.flags == ["--batch-size", "256"]
    assert first_launch(HAS_IT, replace(seen, has_full_window=True)).tuning == Tuning()
    assert first_launch(Abilities(extends=True), seen).tuning == Tuning()


def has_full_window(launcher):
    (server,) = (it for it in launcher.tree() if it.name() == "llama-server")
    return "LLAMA_ARG_SWA_FULL" in server.environ()


def test_a_real_server_starts_twice_at_most_once(each_box, kind):
    launcher = each_box.start()
    for _ in range(2):
        each_box.swap()
        launcher.chat("a")
    assert launcher.log.count("starts again") == (kind == "window") >= has_full_window(launcher)


def test_doctor_says_what_is_lost_if_a_server_cannot_have_the_flag(
    box, each_recent_server, tmp_path
):
    box.use("window")
    script = tmp_path / "wrapper"
    refuse = '[ -z "$LLAMA_ARG_SWA_FULL" ] || { echo out of memory; exit 1; }'
    script.write_text(f'#!/bin/sh\n{refuse}\nexec {each_recent_server} "$@"\n')
    script.chmod(0o755)
    box.binary = str(script)
    launcher = box.start()
    box.reused(messages := [user("word " * 400)])
    box.swap()
    is_lost = box.reused(messages) == 0
    assert (box.notes().get("miss") == "not possible on this build") == is_lost
    env = {"XDG_CACHE_HOME": str(tmp_path / "CACHE")}
    report = run("doctor", "-config", launcher.config_file, env=env).stdout
    assert ("--swa-full" in report) == is_lost
    for _ in range(2):
        box.swap()
        box.reused(messages)
    assert launcher.log.count("did not start with --swa-full") == 2 * is_lost


def test_a_server_that_cannot_use_the_store_keeps_its_cache_in_ram(box, launch, tmp_path):
    (models := tmp_path / "models").mkdir()
    command = f"{box.binary} --port ${{PORT}} --models-dir {models}"
    launcher = launch({"models": {"a": {"cmd": command}}})
    for _ in range(2):
        launcher.get("/unload")
        assert launcher.get("/upstream/a/health").status == 200
    (server,) = (it for it in launcher.tree() if it.name() == "llama-server")
    assert "LLAMA_ARG_CACHE_RAM" not in server.environ()


def test_doctor_names_a_server_that_reuses_nothing(box, tmp_path):
    launcher = box.start("--no-cache-prompt")
    launcher.chat("a")
    env = {"XDG_CACHE_HOME": str(tmp_path / "CACHE")}
    assert "--no-cache-prompt" in run("doctor", "-config", launcher.config_file, env=env).stdout
