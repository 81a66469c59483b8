"""Servers that stop answering, and servers that only seem to."""

import asyncio
import contextlib
import json
import os
import shutil
import time

import aiohttp
import psutil
import pytest
from yarl import URL

from launcher.catalog.entries import LaunchSpec
from launcher.llama.client import LlamaClient
from launcher.process.command import Command
from launcher.supervisor import hang_detector
from launcher.system.http_client import ServerClient
from tests.support import taps
from tests.support.conversations import user
from tests.support.harness import eventually, finish, is_alive, standin

QUICK = {"hangTimeout": 1, "unloadTimeout": 0.5}


def test_a_frozen_llama_server_is_replaced_though_no_request_has_met_it(launch, llama):
    launcher = launch({"models": {"a": llama("Hi.")}, **QUICK})
    launcher.chat("a")
    server = launcher.tree()[-1]
    server.suspend()
    eventually(lambda: not is_alive(server.pid))
    assert "its server stopped answering" in launcher.log
    assert launcher.chat("a").said[1] == "Hi."


def test_a_freeze_ends_a_running_stream_and_a_request_that_was_never_read_is_served(launch):
    launcher = launch({"models": {"a": standin("a")}, **QUICK})
    pid = launcher.chat("a").json["pid"]
    stream = launcher.begin_chat("a", stream=True, chunks=9999, pause=0.05).getresponse()
    psutil.Process(pid).suspend()
    assert launcher.chat("a").json["pid"] != pid
    assert "stopped answering" in finish(stream).events[-2]["error"]["message"]


def test_a_server_that_blocks_without_being_suspended_is_replaced_after_longer(launch):
    launcher = launch({"models": {"a": standin("a", "--one-at-a-time", hangTimeout=0.4)}})
    assert launcher.chat("a", pause=1.5).status == 200
    assert "no reply for 4" in launcher.chat("a", pause=600).error
    assert launcher.chat("a").status == 200


@pytest.mark.parametrize(
    ("entry", "slow"),
    [
        (standin("a", hangTimeout=0.3), {"pause": 4}),  # it answers its health check
        (standin("a", "--one-at-a-time", hangTimeout=0.3), {"work": 4}),
        (standin("a", "--one-at-a-time", hangTimeout=0), {"pause": 4}),
    ],
)
def test_a_slow_server_is_left_alone(launch, entry, slow):
    launcher = launch({"models": {"a": entry}, "hangTimeout": 0.1})
    assert launcher.chat("a", **slow).status == 200


def test_a_server_that_waits_for_a_slow_client_is_left_alone(launch):
    launcher = launch({"models": {"a": standin("a", "--one-at-a-time", hangTimeout=0.2)}})
    stream = launcher.begin_chat("a", stream=True, chunks=600, size=50_000).getresponse()
    time.sleep(4)
    assert "error" not in finish(stream).text


def test_a_container_that_a_shell_script_starts_is_left_alone(launch, tmp_path):
    docker, script = tmp_path / "docker", tmp_path / "start.sh"
    docker.symlink_to(shutil.which("sleep"))
    server = standin("a", "--one-at-a-time", port="$1")["cmd"]
    script.write_text(f"{docker} 600 & exec {server}")
    launcher = launch({"models": {"a": {"cmd": f"sh {script} ${{PORT}}", "hangTimeout": 0.2}}})
    assert launcher.chat("a", pause=4).status == 200


def test_a_real_prefill_that_outlasts_the_timeout_is_left_alone(launch, llama):
    launcher = launch({"models": {"a": llama("Hi.")}, "hangTimeout": 0.5})
    answer = launcher.chat("a", messages=[user("word " * 3200)])
    assert answer.said[1] == "Hi."
    assert answer.json["timings"]["prompt_n"] > 16_000
    assert "stopped answering" not in launcher.log


class LaterBuild(taps.Tap):
    """It answers /slots in the middle of a batch, and pings a stream that is waiting."""

    def do_POST(self):  # noqa: N802
        self.begin(200, "text/event-stream")
        with contextlib.suppress(OSError):
            while self.wfile.write(b":\n\n"):
                time.sleep(0.005)

    def do_GET(self):  # noqa: N802
        self.server.processed += self.server.pace
        slot = {"is_processing": True, "n_prompt_tokens_processed": self.server.processed}
        self.begin(200, "application/json")
        if self.path == "/slots":
            self.wfile.write(json.dumps([slot], separators=(",", ":")).encode())


class NoThreadLeft(taps.Tap):
    """An older build, whose every thread is taken. It streams `word` meanwhile."""

    def do_POST(self):  # noqa: N802
        self.begin(200, "text/plain")
        with contextlib.suppress(OSError):
            while self.wfile.write(self.server.word):
                time.sleep(0.005)

    def do_GET(self):  # noqa: N802
        self.rfile.read()


def verdict(handler, command, timeout, within, **attributes):
    """On a llama-server with one request running. Empty if there is none `within` seconds."""

    async def read_on(server, response):  # A server whose reply is not being read is excused.
        while await server.read(response):
            pass

    async def judge(url):
        spec = LaunchSpec(Command((command,)), url, "/health")
        async with aiohttp.ClientSession() as session:
            server, llama = ServerClient(session, URL(url)), LlamaClient(session, url, None)
            detector = hang_detector.HangDetector(
                session, spec, server, llama, os.getpid(), lambda: timeout
            )
            async with server.request("POST", "/", {}, b"{}", 0) as response:
                reading = asyncio.create_task(read_on(server, response))
                try:
                    return await asyncio.wait_for(detector.until_hung(), within)
                except TimeoutError:
                    return ""
                finally:
                    reading.cancel()

    with taps.serving(handler, 0, **attributes) as server:
        return asyncio.run(judge(server.url))


@pytest.fixture
def hard_at_work(monkeypatch):
    monkeypatch.setattr(hang_detector, "BATCH_TIMEOUT_FACTOR", 2)
    monkeypatch.setattr(
        hang_detector, "_work_under", lambda _: hang_detector._ResourceUse(time.monotonic())
    )


@pytest.mark.usefixtures("hard_at_work")
def test_a_main_loop_is_judged_by_its_progress_where_the_build_tells_it():
    assert "/slots" in verdict(LaterBuild, "docker", 1, within=30, processed=0, pace=0)
    assert not verdict(LaterBuild, "docker", 1, within=4, processed=0, pace=1)


@pytest.mark.usefixtures("hard_at_work")
def test_a_main_loop_is_not_judged_while_no_thread_is_free_to_tell_of_it():
    assert not verdict(NoThreadLeft, "llama-server", 0.5, within=3, word=b":\n\n")


def test_a_busy_llama_server_whose_work_cannot_be_seen_gets_longer():
    said = verdict(NoThreadLeft, "docker", 0.25, within=30, word=b":\n\n")
    assert "/health had no reply for 2.5 s" in said


def test_the_shortest_words_are_a_sign_of_life():
    assert not verdict(NoThreadLeft, "docker", 0.1, within=3, word=b"a")
