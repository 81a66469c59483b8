"""Runs the launcher's application inside the test's own event loop, under pytest-aiohttp.

It suits the tests of auth, CORS, routes and dialects, which need no signal, flag or exit status.
The models' servers are still real processes, and the requests still cross a socket.
"""

import contextlib
import json
import logging

import yaml
from aiohttp import DummyCookieJar
from aiohttp.test_utils import TestServer
from yarl import URL

from launcher.config.files import Source
from launcher.runtime.runtime import started
from launcher.server import listeners
from launcher.server.application import Applications
from tests.support.harness import CHAT, HELLO, Answer, free_port

# What a request says of its sender decides whether it is let in, so each test says it all itself.
_AUTOMATIC_HEADERS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")


class _Server(TestServer):
    async def _make_runner(self, **_):
        return listeners.new_runner(self.app)


@contextlib.asynccontextmanager
async def serving(config_file, config, aiohttp_client):
    config_file.write_text(
        yaml.safe_dump({"startPort": free_port(), "logLevel": "debug", **config})
    )
    with _logging_restored():
        async with started(Source(config_file)) as runtime:
            lines = [runtime.log.history("shown")]
            runtime.log.lines.subscribe(
                lambda line: line.source in runtime.log.shown and lines.append(line.text)
            )
            client = await aiohttp_client(
                _Server(Applications(runtime).new()),
                skip_auto_headers=_AUTOMATIC_HEADERS,
                cookie_jar=DummyCookieJar(),
            )
            async with client:
                yield InProcessLauncher(client, lines, runtime)


@contextlib.contextmanager
def _logging_restored():
    """The launcher takes over the process's logging, which later tests read with `caplog`."""
    handlers, loggers = logging.root.handlers[:], (logging.root, logging.getLogger("launcher"))
    levels = [it.level for it in loggers]
    try:
        yield
    finally:
        logging.root.handlers[:] = handlers
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class InProcessLauncher:
    """Has the methods of `harness.Launcher` that send requests, as coroutines."""

    def __init__(self, client, lines, runtime):
        self.runtime = runtime
        self._client, self._lines = client, lines
        self.port = client.port
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return "".join(self._lines)

    def send(self, method, path, body=None, headers=None):
        """Returns a context manager that gives the response before its body has been read."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        url = URL(self.url + path, encoded=True)
        session = self._client.session
        return session.request(method, url, data=data, headers=headers, allow_redirects=False)

    async def request(self, method, path, body=None, headers=None):
        async with self.send(method, path, body, headers) as response:
            return Answer(response.status, response.headers, (await response.read()).decode())

    async def get(self, path, headers=None):
        return await self.request("GET", path, headers=headers)

    async def post(self, path, body=None, headers=None):
        return await self.request("POST", path, body, headers)

    async def chat(self, model, path=CHAT, headers=None, **fields):
        return await self.post(path, {"model": model, "messages": HELLO, **fields}, headers)

    async def running(self):
        return {row["model"]: row["state"] for row in (await self.get("/running")).json["running"]}

    async def rows(self, query=""):
        return (await self.get(f"/api/metrics/activity?{query}")).json["data"]

    async def prompt(self, model):
        """Returns what last reached a real llama-server's model."""
        slots = (await self.get(f"/upstream/{model}/slots")).json
        return max(slots, key=lambda slot: slot.get("id_task", -1))["prompt"]
