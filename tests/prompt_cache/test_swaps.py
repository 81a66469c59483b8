"""The prompt cache across swaps, on a real llama-server."""

import contextlib
import os
import resource
import sys
from pathlib import Path

import pytest

from tests.support.conversations import answer, user
from tests.support.harness import ENDLESS, ROOT, eventually, standin

LONG = [user("word " * 300)]  # a token to a byte
OTHER = [user("different " * 200)]


def going_on(messages):
    return [*messages, answer("One two"), user("More")]


@pytest.fixture
def fault(box, tmp_path, server):
    file, script = tmp_path / "fault", tmp_path / "llama-server"
    file.write_text("")
    tap = f'{sys.executable} {ROOT}/tests/support/faulty_slots.py {file} {server} "$@"'
    script.write_text(f'#!/bin/sh\n[ "$1" = --list-devices ] || exec {tap}\n')
    script.chmod(0o755)
    box.binary = str(script)
    return file


def calls(fault):
    return Path(f"{fault}.calls").read_text().split()


def start_probed(box, fault, *flags, **settings):
    """Starts a launcher whose probe has ended, and forgets the probe's calls."""
    box.start(*flags, **settings).chat("a")
    Path(f"{fault}.calls").write_text("")
    return box.launcher


def test_a_folder_that_goes_as_the_server_starts_fails_no_request(box, tmp_path, server):
    script = tmp_path / "llama-server"
    spoil = f'[ "$1" = --list-devices ] || {{ rm -r {box.folder}; touch {box.folder}; }}'
    script.write_text(f'#!/bin/sh\n{spoil}\nexec {server} "$@"\n')
    script.chmod(0o755)
    box.binary = str(script)
    assert box.start().chat("a").status == 200
    assert "runs with no saved prompt cache" in box.launcher.log


def test_a_sleeping_server_is_not_woken_to_be_saved(box):
    launcher = box.start("--sleep-idle-seconds 1")
    box.reused(LONG)
    eventually(lambda: launcher.get("/upstream/a/props").json["is_sleeping"])
    box.swap()
    said = launcher.get("/logs/history/a").text
    assert ("entering sleeping" in said, "exiting sleeping" in said) == (True, False)


def test_a_prompt_survives_a_swap_a_ttl_and_a_restart(box, each_server):
    box.binary = each_server
    launcher = box.start(keys={"ttl": 2})
    assert box.reused(LONG) == 0
    box.swap()
    assert box.reused(messages := going_on(LONG)) > 0.95
    eventually(lambda: not launcher.running())
    assert box.reused(messages := [*going_on(messages), answer("x" * 900), user("More")]) > 0.6
    launcher.stop()
    box.start()
    assert box.reused(going_on(messages)) > 0.95

    (file,) = box.files()
    modes = [path.stat().st_mode & 0o777 for path in (file, file.parent, box.folder)]
    assert (modes, [*(box.folder / "exchange").iterdir()]) == ([0o600, 0o700, 0o700], [])


@pytest.mark.parametrize("flags", ["", "-np 2"])
def test_every_conversation_survives(box, each_server, flags):
    box.binary = each_server
    box.start(flags)
    assert box.reused(LONG) == 0 and box.reused(OTHER) < 0.1
    box.swap()
    assert box.reused(going_on(LONG)) > 0.95 and box.reused(going_on(OTHER)) > 0.95


def test_a_restore_counts_as_load_and_another_conversations_save_does_not(box):
    launcher = box.start("-np 1")
    for messages in (LONG, OTHER, going_on(LONG)):
        box.reused(messages)
    restored, displacing, _ = (it["times"] for it in launcher.rows())
    assert (restored["load_ms"] > 0, displacing["load_ms"]) == (True, 0)


@pytest.mark.parametrize("flags", ["", "-np 1"])
def test_a_short_request_after_a_long_one_does_not_cost_it(box, flags):
    box.start(flags)
    box.reused(LONG)
    box.reused([user("A title, please")])
    box.swap()
    assert box.reused(going_on(LONG)) > 0.95


@pytest.mark.parametrize("flags", ["", "-np 2"])
def test_conversations_that_take_turns_across_swaps_each_keep_one_file(box, flags):
    box.start(flags)
    talks = [LONG, OTHER]
    for turn in range(6):
        talks[turn % 2] = going_on(talks[turn % 2])
        assert (box.reused(talks[turn % 2]) > 0.9) == (turn > 1)
        box.swap()
    box.launcher.stop()
    assert len(box.files()) == 2


def test_a_conversation_that_grows_past_another_does_not_displace_it(box):
    box.start()
    box.reused(OTHER)
    messages = LONG
    for _ in range(8):
        box.reused(messages := going_on(messages))
    box.swap()
    assert box.reused(going_on(OTHER)) > 0.95


@pytest.mark.parametrize("is_short_of", ["context", "disk"])
@pytest.mark.parametrize("words", [(900, 850, 800), (800, 801, 800), (801, 800, 801)])
def test_when_not_all_conversations_fit_the_latest_is_kept(box, is_short_of, words):
    talks = [[user(letter * 2 * count)] for letter, count in zip("abc", words, strict=True)]
    if is_short_of == "context":
        box.start("-c 4096")
    else:
        box.start()
        box.reused([user("x" * 2000)])
        box.launcher.stop()
        (file,) = box.files()
        box.start(promptCache={"maxSize": file.stat().st_size})
    assert all(box.reused(talk) < 0.1 for talk in talks)
    box.swap()
    assert box.reused(going_on(talks[-1])) > 0.95


def test_conversations_of_nearly_the_same_length_are_told_apart(box):
    box.start()
    talks = [user("a" * 1500)], [user("b" * 1501)]
    assert all(box.reused(talk) < 0.1 for talk in talks)
    box.swap()
    assert all(box.reused(going_on(talk)) > 0.95 for talk in talks)


@pytest.mark.parametrize("others_length", [2100, 1100])
def test_replies_that_are_not_sent_back_do_not_displace_another_conversation(box, others_length):
    """As a long thought is not."""
    launcher = box.start()
    first, second = [user("a" * 2000)], [user("b" * others_length)]
    launcher.chat("a", messages=first, max_tokens=500, **ENDLESS)
    for _ in range(5):
        launcher.chat("a", messages=(second := going_on(second)), max_tokens=500, **ENDLESS)
    box.swap()
    assert box.reused(going_on(first)) > 0.95 and box.reused(going_on(second)) > 0.9


def interrupt(launcher, messages):
    with contextlib.closing(
        launcher.begin_chat("a", messages=messages, stream=True, **ENDLESS)
    ) as link:
        link.getresponse().readline()
    eventually(lambda: not launcher.in_flight())


def test_an_interrupted_turn_does_not_displace_another_conversation(box):
    launcher = box.start("-np 2")
    box.reused(LONG)
    box.reused(OTHER)
    box.swap()
    interrupt(launcher, going_on(OTHER))
    box.swap()
    assert box.reused(going_on(LONG)) > 0.95 and box.reused(going_on(OTHER)) > 0.95


def test_an_interrupted_turn_is_brought_back_too(box):
    interrupt(box.start(), LONG)
    box.reused([user("A title, please")])
    box.swap()
    assert box.reused(LONG) > 0.95


def test_refused_requests_do_not_displace_a_conversation(box):
    launcher = box.start("-np 1")
    box.reused(LONG)
    for letter in "abcdef":
        body = {"model": "a", "input_prefix": letter * 2000, "input_suffix": ""}
        assert launcher.post("/infill", body).status == 501
    box.reused([user("A title, please")])
    box.swap()
    assert box.reused(going_on(LONG)) > 0.95


def test_a_conversation_is_kept_after_sessions_that_shared_an_opening(box):
    box.start()
    for letter in "abc":
        box.reused([{"role": "system", "content": "Rules. " * 200}, user(letter * 700)])
    box.swap()
    box.reused(OTHER)
    box.reused([user("A title, please")])
    box.swap()
    assert box.reused(going_on(OTHER)) > 0.95


def test_unloading_a_busy_model_saves_what_it_was_doing(box):
    launcher = box.start("-np 1")
    stream = launcher.begin_chat("a", messages=LONG, stream=True, **ENDLESS).getresponse()
    stream.readline()
    launcher.get("/unload")
    assert box.reused(LONG) > 0.95


def test_a_request_that_declines_the_cache_still_fills_it(box):
    launcher = box.start()
    for _ in range(3):
        launcher.chat("a", messages=LONG, cache_prompt=False)
        box.swap()
    assert box.reused(LONG) > 0.95


def test_short_and_unchanged_slots_are_not_saved(box, fault):
    launcher = start_probed(box, fault, "-np 1")
    box.reused([user("Short")])
    box.swap()
    assert box.files() == []
    box.reused(LONG)
    box.swap()
    launcher.post("/models/load", {"model": "a"})
    box.swap()
    assert box.reused(going_on(LONG)) > 0.95
    assert calls(fault) == ["save", "restore"]


def test_only_the_weights_and_the_flags_that_matter_void_it(box):
    launcher = box.start()
    box.reused(LONG)
    launcher.reload(box.config("--temp 0.1 -c 8192"))
    assert box.reused(LONG) > 0.95
    launcher.reload(box.config("--rope-freq-base 5000"))
    assert box.reused(LONG) == 0
    box.swap()
    os.utime(box.model, (1, 1))
    assert box.reused(LONG) == 0


def test_a_cmd_keeps_its_prompts_unless_told_not_to(box, llama, launch, tmp_path):
    (own := tmp_path / "own").mkdir()
    models = {
        "plain": llama("One"),
        "declined": llama("One", promptCache=False),
        "own-folder": llama("One", flags=f"--slot-save-path {own}", promptCache={"enabled": True}),
        "other": standin("other", promptCache=True),
    }
    launcher = launch({"models": models})

    def reused():
        replies = (launcher.chat(name, messages=LONG).json for name in list(models)[:3])
        return [reply["timings"]["cache_n"] > 1000 for reply in replies]

    assert (reused(), reused()) == ([False] * 3, [True, False, True])
    assert "models.other.promptCache: has no effect" in launcher.log
    launcher.reload({"models": models, "promptCache": False})
    assert reused() == [False, False, True]
    launcher.stop()
    assert list(own.iterdir()) == []


def test_it_can_be_turned_off(box):
    box.start(promptCache={"enabled": False})
    box.reused(LONG)
    box.swap()
    assert (box.reused(LONG), box.folder.exists()) == (0, False)


def test_a_damaged_file_is_never_given_to_the_server(box):
    launcher = box.start()
    box.reused(LONG)
    box.swap()
    (file,) = eventually(box.files)
    data = file.read_bytes()
    file.write_bytes(data[:-100] + b"\xff" + data[-99:])
    assert (box.reused(LONG), box.files()) == (0, [])
    assert "is damaged" in launcher.log


def test_a_folder_that_cannot_be_made_costs_only_the_cache(box, tmp_path):
    (tmp_path / "file").write_text("")
    launcher = box.start(promptCache={"path": "file/prompts"})
    assert box.reused(LONG) == 0
    box.swap()
    assert "runs with no saved prompt cache" in launcher.log


def test_a_prompt_over_max_size_is_not_kept(box):
    launcher = box.start(promptCache={"maxSize": "10KiB"})
    box.reused(LONG)
    box.swap()
    assert ("is over maxSize" in launcher.log, box.files()) == (True, [])


@pytest.mark.parametrize("action", ["save", "restore"])
@pytest.mark.parametrize("kind", ["hangs", "dies", "400", "pretends"])
def test_a_fault_never_fails_a_swap_and_the_next_one_works(box, fault, action, kind):
    start_probed(box, fault, promptCache={"timeout": 1})
    fault.write_text(f"{action} {kind}")
    box.reused(LONG)
    box.swap()
    assert (box.reused(LONG), action in calls(fault)) == (0, True)
    fault.write_text("")
    box.swap()
    assert box.reused(LONG) > 0.95
    assert list((box.folder / "exchange").iterdir()) == []


@pytest.mark.parametrize("text", ["save hangs", "save dies", "restore 500", "save pretends"])
def test_nor_does_a_fault_in_the_probe_which_is_tried_again(box, fault, text):
    box.start(promptCache={"timeout": 1})
    fault.write_text(text)
    assert box.reused(LONG) == 0 and "runs with no saved prompt cache" in box.launcher.log
    fault.write_text("")
    for _ in range(2):
        box.swap()
        share = box.reused(LONG)
    assert share > 0.95


def test_a_server_that_cannot_save_is_asked_only_once(box, fault):
    launcher = box.start()
    fault.write_text("save 501")
    for _ in range(3):
        box.reused(LONG)
        box.swap()
    assert (calls(fault), box.files()) == (["save"], [])
    assert "--no-mmproj" in launcher.log


def test_a_full_disk_costs_only_a_prefill(box):
    launcher = box.start()
    box.reused(LONG)
    (server,) = (it for it in launcher.tree() if it.name() == "llama-server")
    server.rlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    box.swap()
    assert (box.reused(LONG), box.files(), box.notes()["miss"]) == (0, [], "evicted")
    box.swap()
    assert box.reused(LONG) > 0.95


def test_misses_in_a_row_do_not_turn_it_off(box):
    box.start("-np 1")
    for word in ("one", "two", "three", "four"):
        assert box.reused(messages := [user(f"{word} " * 400)]) < 0.1
        box.swap()
    assert box.reused(going_on(messages)) > 0.95


def test_a_prompt_too_large_to_keep_does_not_cost_the_others(box):
    box.start()
    box.reused(LONG)
    box.launcher.stop()
    (file,) = box.files()
    box.start(promptCache={"maxSize": file.stat().st_size * 2})
    huge, small = [user("x" * 6000)], LONG
    for _ in range(4):
        assert box.reused(huge := going_on(huge)) < 0.1
        assert box.reused(small := going_on(small)) > 0.9
        box.swap()


def test_a_second_signal_cuts_a_save_short(box, fault):
    launcher = start_probed(box, fault, promptCache={"timeout": 600})
    fault.write_text("save hangs")
    box.reused(LONG)
    launcher.process.terminate()
    eventually(lambda: calls(fault))
    launcher.process.terminate()
    assert launcher.process.wait(60) == 0


def test_a_prompt_that_was_read_with_other_adapter_scales_is_not_saved(box):
    launcher, scales = box.start(), [{"id": 0, "scale": 0.5}]
    assert launcher.chat("a", messages=LONG, lora=scales).status == 200
    assert box.reused(going_on(LONG)) == 0
    assert launcher.post("/upstream/a/lora-adapters", scales).status == 200
    assert box.reused(going_on(LONG)) == 0
    box.reused(OTHER)
    box.swap()
    assert box.reused(going_on(OTHER)) == 0
