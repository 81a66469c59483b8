"""The soak's clients. Most check their answer; some leave, stall or send rubbish."""

import asyncio
import json
import re
import socket
from collections import Counter
from pathlib import Path

import aiohttp

from tests.soak import replies
from tests.soak.rig import CLIENT_TIMEOUT, MODELS, REAL, UNTOUCHED
from tests.soak.talks import Talk, Talks
from tests.support.standin_replies import FLOOD, words_for

HUNG_AFTER = 120
# What a request may be told when its server has been killed, frozen or unloaded under it.
_EXCUSED = re.compile(
    r"killed by signal (9|25) |was killed(?! by)|stopped answering|unloaded|health check timed out"
    r"|broke off its reply|closed the connection|cannot be reached"
)


class Clients:
    def __init__(self, port):
        self.port = port
        self.outcomes = Counter()
        self.problems = []
        self._left = 0
        self._stalled = set()

    async def run(self, randoms, count):
        """One client for each of `randoms`. Returns once the launcher has ended every request."""
        self._left, self._stalled = count, set()
        timeout = aiohttp.ClientTimeout(total=HUNG_AFTER)
        # A connection that is closed for being idle, just as it is reused, is no one's fault.
        connector = aiohttp.TCPConnector(keepalive_timeout=CLIENT_TIMEOUT / 3)
        url = f"http://127.0.0.1:{self.port}"
        async with aiohttp.ClientSession(url, timeout=timeout, connector=connector) as session:
            await asyncio.gather(*(self._client(session, random) for random in randoms))
        await asyncio.gather(*self._stalled)

    async def _client(self, session, random):
        kinds = {self._ask: 90, self._leave: 5, self._send_rubbish: 4, self._stall: 0.5}
        model, talks = random.choice(MODELS), Talks(random)
        while self._left > 0:
            self._left -= 1
            model = random.choice(MODELS) if random.random() < 0.1 else model
            routes = [it for it in replies.ROUTES if model != UNTOUCHED or "/v1/" not in it]
            route = random.choice(list(dict.fromkeys([*routes, replies.CHAT])))
            talk = talks.next_with(model) if model in REAL else _one_off(random)
            body = replies.request(route, model, talk.turns, random.random() < 0.5, talk.opening)
            text = talk.turns[-1]
            (kind,) = random.choices(list(kinds), list(kinds.values()))
            try:
                self.outcomes[await kind(session, random, route, body, text)] += 1
            except Exception as error:
                self.problems.append(f"{kind.__name__} {route} {model}: {error!r:.600}")

    async def _ask(self, session, random, route, body, text):
        async with session.post(route, json=body) as response:
            got = await response.text()
        try:
            reply = replies.read(route, response.status, body["stream"], got)
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            raise AssertionError(f"malformed, {response.status}: {got[-400:]}") from error
        if reply.error:
            assert _EXCUSED.search(reply.error), reply.error
            return "well-formed errors"
        model = body["model"]
        wanted = REAL[model].reply if model in REAL else "".join(words_for(model, text))
        assert reply.text == wanted, got
        return "whole answers"

    async def _send_rubbish(self, session, random, route, body, text):
        data, status = random.choice(
            [(json.dumps(body)[:-3], 400), (json.dumps(body | {"model": "nobody"}), 404)]
        )
        async with session.post(route, data=data) as response:
            assert response.status == status
            assert replies.read(route, status, False, await response.text()).error
        return "bad requests refused"

    async def _leave(self, session, random, route, body, text):
        data = _http(route, body)
        _, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(data[: random.choice([len(data) // 2, None, None, None])])
        await asyncio.sleep(random.choice([0, 0.005, 0.02, 0.3]))
        random.choice([writer.close, writer.transport.abort])()
        return "clients that left"

    async def _stall(self, session, random, route, body, text):
        """In its head, in its body, or as a reader."""
        data = _http(replies.CHAT, replies.request(replies.CHAT, UNTOUCHED, [FLOOD], streams=True))
        self._stalled.add(asyncio.create_task(self._hold(data[: random.choice([20, -5, None])])))
        return "clients that stalled"

    async def _hold(self, data):
        loop = asyncio.get_running_loop()
        with socket.socket() as link:
            link.setblocking(False)
            await loop.sock_connect(link, ("127.0.0.1", self.port))
            await loop.sock_sendall(link, data)
            began = loop.time()
            while _is_held_open(self.port, link.getsockname()[1]):
                if loop.time() > began + HUNG_AFTER + CLIENT_TIMEOUT:
                    self.problems.append(f"a stalled client was never dropped: {data[-60:]}")
                    return
                await asyncio.sleep(1)


def _one_off(random):
    padding = "Pay no heed. " * random.choice([0, 20, 20, 4000])
    return Talk(turns=[f"{padding}#{random.getrandbits(48)}"])


def _http(route, body):
    data = json.dumps(body).encode()
    return (
        f"POST {route} HTTP/1.1\r\nHost: box\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
    )


def _is_held_open(port, clients_port):
    """By the launcher's side. The client cannot tell without reading, which would end the stall."""
    ours = f"0100007F:{port:04X} 0100007F:{clients_port:04X} 01"
    return ours in Path("/proc/net/tcp").read_text()
