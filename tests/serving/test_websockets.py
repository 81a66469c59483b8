import asyncio
import contextlib
import sys

import aiohttp
import pytest

from tests.support.harness import ROOT, standin

SOCKETS = {"cmd": f"{sys.executable} {ROOT}/tests/support/socket_standin.py ${{PORT}}"}


def talk(launcher, path, dialogue, **options):
    async def connected():
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(launcher.url + path, max_msg_size=0, **options) as socket,
        ):
            return await dialogue(socket)

    return asyncio.run(connected())


def refusal(launcher, path):
    with pytest.raises(aiohttp.WSServerHandshakeError) as caught:
        talk(launcher, path, None)
    return caught.value.status


def test_messages_protocols_and_the_close_code_pass_through(launch):
    async def dialogue(socket):
        assert (await socket.receive_str(), socket.protocol) == ("/ws?id=%26", "second")
        await socket.send_bytes(b"\0" * 1_000_000)
        assert await socket.receive_bytes() == b"\0" * 1_000_000
        await socket.send_str("bye")
        return await socket.receive()

    launcher = launch({"models": {"a": SOCKETS}})
    closing = talk(launcher, "/upstream/a/ws?id=%26", dialogue, protocols=["first", "second"])
    assert (closing.data, closing.extra) == (4000, "as you wish")
    assert refusal(launcher, "/upstream/a/forbidden") == 403


@pytest.mark.parametrize("from_the_server", [False, True])
def test_a_message_that_is_too_large_closes_the_socket_and_says_so(launch, from_the_server):
    async def dialogue(socket):
        await socket.receive_str()
        with contextlib.suppress(ConnectionError):
            await (
                socket.send_str("flood")
                if from_the_server
                else socket.send_bytes(bytes((128 << 20) + 1))
            )
        return (await socket.receive()).data

    launcher = launch({"models": {"a": SOCKETS}})
    assert talk(launcher, "/upstream/a/ws", dialogue) == aiohttp.WSCloseCode.MESSAGE_TOO_BIG


def test_a_socket_holds_its_model_until_it_must_yield_and_is_silent(launch):
    launcher = launch({"maxWait": 0.2, "models": {"a": SOCKETS | {"ttl": 0.1}, "b": standin("b")}})

    async def dialogue(socket):
        await socket.receive_str()
        waiting = asyncio.create_task(asyncio.to_thread(launcher.chat, "b"))
        for _ in range(10):
            await socket.send_str("still here")
            assert await socket.receive_str() == "still here"
            await asyncio.sleep(0.1)
        assert not waiting.done()
        return (await socket.receive()).data, (await waiting).status

    assert talk(launcher, "/upstream/a/ws", dialogue) == (1001, 200)


def test_an_ignored_socket_neither_loads_nor_holds_its_model(launch):
    ignoring = SOCKETS | {"compat": {"ignoreWebsockets": True}}
    launcher = launch({"models": {"a": ignoring, "b": standin("b")}})
    assert refusal(launcher, "/upstream/a/ws") == 409
    launcher.get("/upstream/a/")

    async def dialogue(socket):
        await socket.receive_str()
        assert (await asyncio.to_thread(launcher.chat, "b")).status == 200
        return (await socket.receive()).type

    assert talk(launcher, "/upstream/a/ws", dialogue) == aiohttp.WSMsgType.CLOSE


def test_only_its_root_loads_comfyui(launch):
    assert launch({"models": {}}).get("/comfyui/").status == 404
    launcher = launch({"models": {"comfyui_auto": SOCKETS | {"concurrencyLimit": 1}}})
    assert launcher.get("/comfyui/queue").status == refusal(launcher, "/comfyui/") == 409
    moved = launcher.get("/comfyui?x=1")
    assert (moved.status, moved.headers["Location"]) == (301, "/comfyui/?x=1")
    at_once = [launcher.send("GET", "/comfyui/") for _ in range(5)]
    assert [link.getresponse().status for link in at_once] == [200] * 5
    assert launcher.get("/comfyui/a%2Fb").text == "/a%2Fb"
    assert talk(launcher, "/comfyui/ws", lambda socket: socket.receive_str()) == "/ws"
