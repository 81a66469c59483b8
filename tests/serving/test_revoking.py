"""A key that is taken away stops working at once, and the launcher is never left open."""

import asyncio

import aiohttp
import pytest

from tests.support.harness import CHAT, HELLO, ROOT, STANDIN, eventually, finish, standin

SOCKETS = {"cmd": f"{STANDIN[0]} {ROOT}/tests/support/socket_standin.py ${{PORT}}"}
ENDLESS_STREAM = {"model": "a", "messages": HELLO, "stream": True, "chunks": 9999, "pause": 0.05}
MODELS = {"a": standin("a"), "b": standin("b")}


def key(secret):
    return {"x-api-key": secret}


def status(launcher, secret):
    return launcher.get("/running", key(secret)).status


@pytest.mark.parametrize("keyless", [{}, {"apiKeys": []}, {"apikeys": ["sesame-1"]}])
def test_a_reload_never_goes_from_keys_to_none(launch, keyless):
    launcher = launch({"apiKeys": ["sesame-1"], "models": MODELS})
    launcher.reload({"models": MODELS} | keyless)
    assert [status(launcher, it) for it in ("", "sesame-1")] == [401, 200]
    assert "reload failed" in launcher.log and "sesame-1" not in launcher.log


def test_a_watched_file_that_is_cut_off_before_its_keys_leaves_them_in_force(launch):
    launcher = launch("models: {}\nlogLevel: info\napiKeys: [sesame-1]\n", flags=["-watch-config"])
    launcher.write_config("models: {}\nlogLevel: info\n")
    eventually(lambda: "no API key would be left" in launcher.log)
    assert status(launcher, "") == 401


def test_key_files_are_watched_and_an_emptied_one_revokes_its_keys(launch, tmp_path):
    (file := tmp_path / "keys").write_text("first-key\n")
    launcher = launch({"apiKeysFile": "keys", "models": {}})
    launcher.write_config("models: [")

    file.write_text("second-key\n")
    eventually(lambda: [status(launcher, it) for it in ("first-key", "second-key")] == [401, 200])

    for empty in (
        lambda: file.write_text(""),
        file.unlink,
        lambda: file.write_text("new-key # bob"),
    ):
        empty()
        eventually(lambda: status(launcher, "second-key") == 401)
        assert status(launcher, "") == 401
        file.write_text("second-key\n")
        eventually(lambda: status(launcher, "second-key") == 200)
    assert launcher.log.count("is revoked") == 3


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        (["old-key", "kept-key"], ["kept-key"], "unauthorized"),
        ([], ["kept-key"], "unauthorized"),
        (["old-key", "kept-key"], [{"key": "old-key", "models": ["b"]}, "kept-key"], "forbidden"),
    ],
)
def test_a_reload_ends_the_streams_that_it_would_not_admit(launch, before, after, code):
    launcher = launch({"apiKeys": before, "models": MODELS})

    def open_streams(secret):
        paths = ("/logs/stream", "/api/events")
        links = [launcher.send("GET", path, None, key(secret)) for path in paths]
        links += [
            launcher.send("POST", path, ENDLESS_STREAM, key(secret))
            for path in (CHAT, f"/upstream/a{CHAT}")
        ]
        for link in links:
            link.sock.settimeout(10)
        return [link.getresponse() for link in links]

    ended, kept = open_streams("old-key"), open_streams("kept-key")
    launcher.reload({"apiKeys": after, "models": MODELS})
    launcher.get("/running", key("kept-key") | {"User-Agent": "after-the-reload"})

    log, events, *chats = map(finish, ended)
    assert "after-the-reload" not in log.text + events.text
    assert [chat.events[-2]["error"]["code"] for chat in chats] == [code] * 2
    assert all(any(b"after-the-reload" in line for line in stream) for stream in kept[:2])
    assert len(launcher.get("/api/metrics/activity", key("kept-key")).json["data"]) == 2


def test_a_reload_closes_the_websocket_of_a_removed_key(launch):
    launcher = launch({"apiKeys": ["old-key"], "models": {"a": SOCKETS}})

    async def talk():
        async with (
            aiohttp.ClientSession(headers=key("old-key")) as session,
            session.ws_connect(f"{launcher.url}/upstream/a/ws") as socket,
        ):
            await socket.receive_str()
            launcher.reload({"apiKeys": ["new-key"], "models": {"a": SOCKETS}})
            return await socket.receive(timeout=10)

    assert asyncio.run(talk()).data == aiohttp.WSCloseCode.POLICY_VIOLATION


def test_a_key_that_removes_itself_is_told_that_the_reload_worked(launch):
    launcher = launch({"apiKeys": ["old-key"], "models": {}})
    launcher.write_config({"apiKeys": ["new-key"], "models": {}})
    assert launcher.post("/api/reload", None, key("old-key")).status == 200
    assert status(launcher, "old-key") == 401
