"""The relay's HTTP client, against servers that answer with given bytes."""

import asyncio
import ssl

import aiohttp
import pytest
import uvloop
from aiohttp import web
from yarl import URL

from launcher.system import http_client
from tests.support import certificates

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 2\r\n\r\nHi"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nH\r\n1\r\ni\r\n"
CLOSE = None


def talk(replies, dialogue, tls=None):
    """Each reply answers one request, a byte at a time. Gives the result, and who got each."""
    replies, asked = list(replies), []

    async def serve(reader, writer):
        while head := await reader.readuntil(b"\r\n\r\n"):
            asked.append((writer.get_extra_info("peername")[1], head))
            reply = replies.pop(0)
            for byte in reply or b"":
                writer.write(bytes([byte]))
                await asyncio.sleep(0)
            if reply is CLOSE or not reply.startswith(SIZED[:30]):
                writer.close()
                return

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # of the server's tasks
        server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
        url = f"http{'s' * bool(tls)}://127.0.0.1:{server.sockets[0].getsockname()[1]}/a b"
        client = http_client.ServerClient(http_client.new_session(), URL(url))
        try:
            return await dialogue(client)
        finally:
            await client.session.close()
            server.close()

    return uvloop.run(main()), asked


async def fetch(client, method="POST", headers=None):
    async with client.request(method, "/x", headers or {}, b"", 5) as response:
        body = b""
        while piece := await client.read(response):
            body += piece
        return response.status, body


async def twice(client):
    return await fetch(client), await fetch(client)


@pytest.mark.parametrize(
    "reply",
    [
        SIZED,
        CHUNKED + b"0\r\nX-Trailer: 1\r\n\r\n",
        b"HTTP/1.1 200 OK\nContent-Length: 2\n\nHi",
        b"HTTP/1.0 200 OK\r\n\r\nHi",
        b"HTTP/1.1 103 Early Hints\r\nContent-Length: 0\r\n\r\n" + SIZED,
    ],
)
def test_every_way_to_frame_a_body(reply):
    result, ((_, head),) = talk([reply], fetch)
    assert (result, head.startswith(b"POST /a%20b/x HTTP/1.1\r\nHost: 127.0.0.1:")) == (
        (200, b"Hi"),
        True,
    )


def test_a_head_request_waits_for_no_body():
    assert talk([SIZED[:-2]], lambda client: fetch(client, "HEAD"))[0] == (200, b"")


@pytest.mark.parametrize(
    "reply", [CLOSE, OK, OK + b"X: y\r\n" + SIZED[17:-1], CHUNKED, b"SSH-2.0\r\n\r\n"]
)
def test_a_reply_that_is_cut_or_is_not_http_is_an_error(reply):
    with pytest.raises(aiohttp.ClientError):
        talk([reply], fetch)


def test_a_connection_is_used_again_until_it_has_been_idle(monkeypatch):
    monkeypatch.setattr(http_client, "KEEP_ALIVE", 0.2)

    async def with_a_pause(client):
        await twice(client)
        await asyncio.sleep(0.5)
        await fetch(client)

    first, second, third = (port for port, _ in talk([SIZED] * 3, with_a_pause)[1])
    assert first == second != third


def test_a_connection_that_is_closed_as_it_is_used_again_costs_no_request(monkeypatch):
    monkeypatch.setattr(http_client, "_STALE_WITHIN", 60)
    assert talk([SIZED, CLOSE, SIZED], twice)[0] == ((200, b"Hi"),) * 2


def test_a_second_reply_is_never_given_to_the_next_request():
    async def with_a_pause(client):
        await fetch(client)
        await asyncio.sleep(0.1)
        return await fetch(client)

    assert talk([SIZED + SIZED.replace(b"Hi", b"No"), SIZED], with_a_pause)[0] == (200, b"Hi")


def test_a_header_cannot_smuggle_in_another():
    with pytest.raises(ValueError):
        talk([], lambda client: fetch(client, headers={"A": "b\r\nC: d"}))


def test_a_certificate_is_checked(tmp_path):
    cert, key = certificates.issue(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with pytest.raises(ssl.SSLCertVerificationError):
        talk([SIZED], fetch, tls)


def test_what_came_before_a_break_is_still_read():
    async def read_late(client):
        async with client.request("POST", "/x", {}, b"", 5) as response:
            while response.content.exception() is None:
                await asyncio.sleep(0.01)
            assert await client.read(response) == b"Hi"
            await client.read(response)

    with pytest.raises(aiohttp.ClientError):
        talk([CHUNKED], read_late)


@pytest.mark.parametrize("has_head", [False, True])
async def test_closing_cuts_a_request_that_is_waiting(aiohttp_raw_server, has_head):
    has_arrived = asyncio.Event()

    async def stall(request):
        if has_head:
            await web.StreamResponse().prepare(request)
        has_arrived.set()
        await asyncio.Event().wait()

    server = await aiohttp_raw_server(stall)
    client = http_client.ServerClient(http_client.new_session(), server.make_url("/"))
    waiting = asyncio.create_task(fetch(client))
    await has_arrived.wait()
    while has_head and not client.received:
        await asyncio.sleep(0)
    await client.close()
    for request in (waiting, fetch(client)):
        with pytest.raises(aiohttp.ClientError):
            await asyncio.wait_for(request, 10)


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
def test_only_a_kept_connection_earns_a_second_try(monkeypatch, method):
    monkeypatch.setattr(http_client, "_STALE_WITHIN", 60)

    async def dialogue(client):
        with pytest.raises(aiohttp.ClientConnectionError):
            await fetch(client, method)
        return [await fetch(client, method) for _ in range(2)]

    assert talk([CLOSE, SIZED, CLOSE, SIZED], dialogue)[0] == [(200, b"Hi")] * 2


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("gpu.lan", "http://me:word@gpu.lan:8080", True),
        ("gpu.lan:80", "http://gpu.lan", True),
        ("gpu.lan:80", "http://gpu.lan:8080", False),
        ("x, 192.168.0.0/16", "http://me:word@192.168.1.5:8080", True),
        ("192.168.0.0/16,fd00::/8", "http://192.169.1.5", False),
        ("10.0.0.0/8,fd00::5", "http://[fd00::5]:8080", True),
    ],
)
def test_no_proxy_takes_names_and_networks(monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setenv("http_proxy", "127.0.0.1:9")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert (http_client.proxy_for(URL(url)) is None) == is_direct
