"""Requests that share one context wait for their room, on a real llama-server."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.conversations import system, user
from tests.support.harness import CHAT, ENDLESS, ROOT, eventually, finish


def at_once(launcher, talks, **fields):
    with ThreadPoolExecutor(len(talks)) as threads:
        return [*threads.map(lambda it: launcher.chat("a", messages=it, **fields), talks)]


@pytest.mark.parametrize("is_cached", [True, False])
def test_prompts_that_each_fit_alone_all_get_their_answer(each_box, is_cached):
    launcher = each_box.start("-c 4096", promptCache=is_cached)
    replies = at_once(launcher, [[user(letter * 2600)] for letter in "abcde"], stream=True)
    assert [it.said[1] for it in replies] == ["One"] * 5
    assert "Context size has been exceeded" not in launcher.get("/logs/history/a").text


@pytest.mark.parametrize("stream", [True, False])
def test_replies_that_outgrow_their_room_are_finished_whole(box, each_recent_server, stream):
    box.binary = each_recent_server
    launcher = box.start("-c 2048")
    talks = [[user(letter * 200)] for letter in "abcd"]
    replies = at_once(launcher, talks, stream=stream, max_tokens=1000, **ENDLESS)
    assert [it.said[1] for it in replies] == ["a" * 1000] * 4
    assert "Context size has been exceeded" in launcher.get("/logs/history/a").text


@pytest.mark.parametrize("seed", [-1, None])
def test_a_sampled_reply_that_runs_again_is_whole_or_an_error(box, seed):
    box.use("plain", ROOT / "tests/templates/tools.jinja", pieces=(), seed=1)
    launcher = box.start("-c 2048")
    talks = [[user(letter * 200)] for letter in "abcd"]
    fields = {"stream": True, "max_tokens": 800, "seed": seed, "ignore_eos": True}
    replies = at_once(launcher, talks, top_k=3, **fields)
    whole = [it.said[1] for it in replies if "context_shared" not in it.text]
    assert {len(it) for it in whole} == {800}


def test_an_unload_answers_the_requests_that_wait_for_room(box):
    launcher = box.start("-c 4096")
    running = launcher.begin_chat("a", messages=[user("a" * 100)], stream=True, **ENDLESS)
    with contextlib.closing(running):
        running.getresponse().readline()
        waiting = launcher.begin_chat("a", messages=[user("b" * 3500)])
        eventually(lambda: len(launcher.in_flight()) == 2)
        launcher.get("/unload")
        assert finish(waiting.getresponse()).status in (200, 502)


def test_other_routes_under_upstream_leave_the_slots_alone(box):
    box.use("hybrid")
    launcher = box.start("-np 1")
    box.reused([user("a" * 2000)])
    assert (
        launcher.post("/upstream/a/slots/0?action=save", {"filename": "f"}).json["n_saved"] > 2000
    )
    launcher.post("/upstream/a/v1/streams/lookup", {})
    assert box.saved() == []
    malformed = {"messages": [user(["a" * 2000, 3, None])]}
    assert launcher.post(f"/upstream/a{CHAT}", malformed).status in (400, 500)


def test_a_request_runs_beside_another_only_if_both_fit(box):
    launcher = box.start("-c 65536")
    running = launcher.begin_chat("a", messages=[user("a" * 2000)], stream=True, **ENDLESS)
    with contextlib.closing(running):
        running.getresponse().readline()
        assert launcher.chat("a", messages=[user("b" * 2000)]).status == 200
        assert len(launcher.in_flight()) == 1


def test_a_client_that_leaves_the_line_frees_its_place(box):
    launcher = box.start("-c 4096")
    launcher.chat("a")
    links = [launcher.begin_chat("a", messages=[user(it * 3000)], **ENDLESS) for it in "ab"]
    last = launcher.begin_chat("a", messages=[user("c" * 3000)])
    for link in links:
        link.close()
    assert finish(last.getresponse()).status == 200
    eventually(lambda: not launcher.in_flight())


def test_a_prompt_that_cannot_fit_is_refused_at_once_and_displaces_nothing(box):
    launcher = box.start("-c 4096")
    box.reused(messages := [user("a" * 2000)])
    assert launcher.chat("a", messages=[user("b" * 5000)]).status == 400
    assert box.reused(messages) > 0.95


def test_sub_agents_that_start_together_prefill_their_opening_once(each_box):
    launcher, opening = each_box.start(), system("Search the code. " * 250)
    launcher.chat("a")
    replies = at_once(launcher, [[opening, user(f"Task {it}")] for it in range(3)])
    reused = sorted(it.json["timings"]["cache_n"] for it in replies)
    assert reused[0] < 100 and reused[1] > len(opening["content"]) * 0.9
