"""Starts the programs that a benchmark compares, all on loopback, and ends them."""

import compileall
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

from tests.support.harness import ROOT, Client, free_port, installed_build
from tests.support.scripted_gguf import write_scripted_gguf

SERVER = os.environ.get("LLAMA_LAUNCHER_TEST_SERVER") or installed_build(9222)
POLL = 0.005


@dataclass
class Program:
    process: "subprocess.Popen[bytes]"
    client: Any
    start_seconds: float  # until it was healthy
    log: Path

    @property
    def url(self) -> str:
        return str(self.client.url)

    def cpu_seconds(self) -> float:
        """From Linux's clock for that process, since psutil counts in steps of 10 ms."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def resident_mib(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / (1 << 20)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


class Rig(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        compileall.compile_dir(ROOT / "launcher", quiet=1)  # as pip does when it installs
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def start(self, command: Sequence[object]) -> Program:
        """PORT in the command stands for a free one."""
        port = free_port()
        argv = [str(word).replace("PORT", str(port)) for word in command]
        homes = {f"XDG_{kind}_HOME": str(self.folder / kind) for kind in ("CACHE", "STATE", "DATA")}
        client, log, began = Client(port), self.folder / f"{port}.log", time.perf_counter()
        with log.open("wb") as out:
            process = subprocess.Popen(
                argv, env=os.environ | homes, stdout=out, stderr=out, cwd=ROOT
            )
        program = Program(process, client, 0, log)
        self.callback(program.stop)
        while not client.is_up():
            assert process.poll() is None, log.read_text()
            time.sleep(POLL)
        program.start_seconds = time.perf_counter() - began
        return program

    def script(self, name: str, *arguments: object) -> Program:
        return self.start([sys.executable, "-m", f"benchmarks.{name}", "PORT", *arguments])

    def launcher(self, models: dict[str, Any], **settings: object) -> Program:
        backend = {"backend": "cpu", "backends": {"cpu": {"binary": SERVER}}}
        file = self.folder / f"{free_port()}.yaml"
        config = {"models": models, "startPort": free_port(), **backend, **settings}
        file.write_text(yaml.safe_dump(config))
        flags = "-config", file, "-listen", "127.0.0.1:PORT"
        return self.start([sys.executable, "-m", "launcher", "serve", *flags])

    def llama_server(self, *flags: object) -> Program:
        return self.start([SERVER, "--port", "PORT", *flags])

    def llama_router(self, models: dict[str, Path], *flags: object) -> Program:
        """llama-server's own router mode, with one model loaded at a time."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        for name, file in models.items():
            (folder / f"{name}.gguf").symlink_to(file)
        return self.llama_server("--models-dir", folder, "--models-max", 1, *flags)

    def scripted(self, template: str = "tools") -> Path:
        file = self.folder / f"{template}.gguf"
        text = (ROOT / f"tests/templates/{template}.jinja").read_text()
        write_scripted_gguf(file, ["One", " two"], text)
        return file
