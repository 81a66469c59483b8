"""Requests that share one context wait for their room, on a real llama-server."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.conversations import system, user
from tests.support.harness import ENDLESS, eventually, finish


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
