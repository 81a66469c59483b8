"""Runs the real command as a process, and talks to it as a client would."""

import contextlib
import itertools
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection, HTTPMessage, HTTPSConnection
from pathlib import Path

import psutil
import yaml

from tests.support.fork_server import ForkedProcess

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "launcher"]
STANDIN = [sys.executable, "-S", str(Path(__file__).with_name("standin.py"))]
HELLO = [{"role": "user", "content": "Hello"}]
CHAT = "/v1/chat/completions"
ENDLESS = {"ignore_eos": True, "logit_bias": [[100, 100]]}
OFFLINE_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def _own_ports():
    """Below the kernel's own range, and apart for each test process, so that none can clash."""
    for first in range(20000, 32000, 1000):
        with socket.socket() as claim:  # held for as long as this process gives ports out
            try:
                claim.bind(("127.0.0.1", first))
            except OSError:
                continue
            yield from (first + 5 + step * 5 % 990 for step in itertools.count(os.getpid() * 97))


_PORTS = _own_ports()


def installed_build(number):
    binary = ROOT / f".cache/data/llama-launcher/backends/cpu-{number}/bin/llama-server"
    assert binary.exists(), "run 'make builds' first"
    return str(binary)


def free_port():
    for port in _PORTS:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("there are ports for 12 test processes at once")


def eventually(condition, within=20):
    deadline = time.monotonic() + within
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def standin(name, /, *flags, port="${PORT}", **keys):
    return {"cmd": f"{shlex.join([*STANDIN, '--name', name, *flags])} --port {port}", **keys}


def run(*arguments, env=None, input=""):
    environment = os.environ | (env or {})
    command = [*COMMAND, *map(str, arguments)]
    options = {"capture_output": True, "text": True, "timeout": 120}
    return subprocess.run(command, input=input, env=environment, **options)


@dataclass
class Answer:
    status: int
    headers: HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def error(self):
        return self.json["error"]["message"]

    @property
    def sent(self):
        """The body that a stand-in got."""
        return json.loads(self.json["raw"].encode("latin-1"))

    @property
    def events(self):
        lines = [line[6:] for line in self.text.splitlines() if line.startswith("data: ")]
        return [line if line == "[DONE]" else json.loads(line) for line in lines]

    @property
    def said(self):
        """A chat reply, streamed or not, as (reasoning, content, calls, finish reason)."""
        assert self.status == 200, self.text
        streamed = self.text.startswith(("data:", ":"))
        chunks = self.events[:-1] if streamed else [self.json]
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        deltas = [choice.get("delta", choice.get("message")) for choice in choices]
        texts = (
            "".join(it.get(key) or "" for it in deltas) for key in ("reasoning_content", "content")
        )
        functions = [call["function"] for it in deltas for call in it.get("tool_calls", [])]
        calls = [(it["name"], json.loads(it["arguments"])) for it in functions]
        return (*(text.strip() for text in texts), calls, choices[-1]["finish_reason"])

    @property
    def fixups(self):
        return [*filter(None, self.headers.get("X-Llama-Launcher-Fixups", "").split(", "))]


class Client:
    def __init__(self, port, tls=None):
        self.port = port
        self.tls = tls
        self.url = f"http://127.0.0.1:{port}"

    def send(self, method, path, body=None, headers=None):
        """Returns the connection without waiting for an answer."""
        kind = partial(HTTPSConnection, context=self.tls) if self.tls else HTTPConnection
        connection = kind("127.0.0.1", self.port, timeout=120)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(method, path, data, headers or {})
        return connection

    def request(self, method, path, body=None, headers=None):
        with contextlib.closing(self.send(method, path, body, headers)) as connection:
            return finish(connection.getresponse())

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, body, headers)

    def chat(self, model, path=CHAT, headers=None, **fields):
        return self.post(path, {"model": model, "messages": HELLO, **fields}, headers)

    def begin_chat(self, model, path=CHAT, **fields):
        return self.send("POST", path, {"model": model, "messages": HELLO, **fields})

    def is_up(self):
        with contextlib.suppress(OSError):
            return self.get("/health").status == 200
        return False


def finish(response):
    return Answer(response.status, response.headers, response.read().decode())


def private_environment(folder):
    """Keeps a launcher's files in `folder` and off the real hub, and shows prompts in /slots."""
    homes = {f"XDG_{kind}_HOME": str(folder / kind) for kind in ("CACHE", "STATE", "DATA")}
    return homes | {"LLAMA_SERVER_SLOTS_DEBUG": "1", "HF_ENDPOINT": "http://127.0.0.1:1"}


def _execute(arguments, **options):
    return subprocess.Popen([*COMMAND, *arguments], **options)


class Launcher(Client):
    def __init__(
        self, folder, config, flags=(), env=None, host="127.0.0.1", port=None, tls=None, **how
    ):
        super().__init__(port or free_port(), tls)
        self.config_file = folder / f"{self.port}.yaml"
        self._start_port = free_port()
        self._log_file = folder / f"{self.port}.log"
        self.write_config(config)
        start = ForkedProcess if how.get("forked") else _execute
        with self._open_log(how.get("piped")) as log:
            self.process = start(
                ["-config", self.config_file, "-listen", f"{host}:{self.port}", *flags],
                env=os.environ | private_environment(folder) | (env or {}),
                stdout=log,
                stderr=log,
            )
        if how.get("awaited", True):
            eventually(lambda: self.process.poll() is not None or self.is_up())
            assert self.process.poll() is None, self.log

    def _open_log(self, piped):
        """Through a pipe, it outlasts a limit on the size of the launcher's files."""
        file = self._log_file.open("wb")
        if not piped:
            return file
        with file:
            return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file).stdin

    @property
    def log(self):
        return self._log_file.read_text()

    def write_config(self, config):
        if isinstance(config, dict):
            config = yaml.safe_dump({"startPort": self._start_port, "logLevel": "debug", **config})
        self.config_file.write_text(config)

    def reload(self, config):
        def reloads():
            return self.log.count("config reloaded") + self.log.count("reload failed")

        before = reloads()
        self.write_config(config)
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: reloads() > before)

    def running(self):
        return {row["model"]: row["state"] for row in self.get("/running").json["running"]}

    def rows(self, query=""):
        return self.get(f"/api/metrics/activity?{query}").json["data"]

    def events(self):
        """Each message of /api/events, as (type, payload)."""
        with contextlib.closing(self.send("GET", "/api/events")) as link:
            stream = link.getresponse()
            while stream.readline() == b"event:message\n":
                message = json.loads(stream.readline().removeprefix(b"data:"))
                stream.readline()
                yield message["type"], json.loads(message["data"])

    def in_flight(self):
        with contextlib.closing(self.events()) as events:
            return next(it for kind, it in events if kind == "inflight").get("requests", [])

    def tree(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def prompt(self, model):
        """What last reached a real llama-server's model."""
        slots = self.get(f"/upstream/{model}/slots").json
        return max(slots, key=lambda slot: slot.get("id_task", -1))["prompt"]

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
