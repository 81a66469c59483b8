"""The log's reader may stop, or go away."""

import os
import pty
import socket
import subprocess

import pytest

from tests.support.harness import COMMAND, Client, eventually, free_port

LONG_LINE = {"User-Agent": "x" * 4000}
CHANNELS = {
    "pipe": os.pipe,
    "journal": lambda: [it.detach() for it in socket.socketpair()],
    "terminal": pty.openpty,
}


@pytest.fixture(params=CHANNELS)
def unread(request, tmp_path):
    (tmp_path / "config.yaml").write_text("models: {}")
    (reading, writing), client = CHANNELS[request.param](), Client(free_port())
    process = subprocess.Popen(
        [*COMMAND, "serve", "-config", "config.yaml", "-listen", f"127.0.0.1:{client.port}"],
        cwd=tmp_path,
        env=os.environ | {"XDG_STATE_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)},
        stdout=writing,
    )
    os.close(writing)
    try:
        with os.fdopen(reading, "rb") as log:
            eventually(client.is_up)
            for _ in range(500):
                assert client.get("/running", headers=LONG_LINE).status == 200
            yield process, client, log
    finally:
        process.kill()
        process.wait()


def test_requests_go_on_and_the_lines_that_were_lost_are_counted(unread):
    _, _, log = unread
    printed = 0
    while b"lines were lost" not in (line := log.readline()):
        assert line
        printed += b"/running" in line
    assert printed > 250
    assert printed + int(line.split()[1]) == 500


def test_it_stops_when_told_though_nothing_reads(unread):
    process, _, _ = unread
    process.terminate()
    assert process.wait(20) == 0


def test_it_serves_on_once_its_reader_has_gone(unread):
    _, client, log = unread
    log.close()
    for _ in range(20):
        assert client.get("/running", headers=LONG_LINE).status == 200
