"""What the probe adds to a model's first load, and to its later ones, for each template."""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import aiohttp

from launcher.llama.client import LlamaClient
from launcher.llama.verdicts import VerdictStore
from launcher.process.command import Command
from launcher.supervisor import warmup
from tests.support.harness import HELLO, ROOT
from tests.support.run_cases import serve

SERVER = ".cache/data/llama-launcher/backends/cpu-{}/bin/llama-server"


async def measure(url: str) -> tuple[float, int, float, int]:
    """The first probe's seconds and renders, a plain render's seconds, a later load's renders."""
    paths: list[str] = []

    async def note(session: Any, context: Any, request: aiohttp.TraceRequestStartParams) -> None:
        paths.append(request.url.path)

    trace = aiohttp.TraceConfig()
    trace.on_request_start.append(note)
    connector = aiohttp.TCPConnector(force_close=True)
    with tempfile.TemporaryDirectory() as folder:
        async with aiohttp.ClientSession(connector=connector, trace_configs=[trace]) as session:
            client = LlamaClient(session, url, None)

            async def load() -> tuple[float, int]:
                paths.clear()
                began = time.perf_counter()
                await warmup.recognise(client, "m", Command(("m",)), VerdictStore(Path(folder)))
                return time.perf_counter() - began, paths.count("/apply-template")

            first, cached = await load(), await load()
            began = time.perf_counter()
            for _ in range(5):
                await client.render({"messages": HELLO})
            return *first, (time.perf_counter() - began) / 5, cached[1]


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "tests/templates"
    for build in (9222, 7880):
        print(f"build {build}\n{'template':44} seconds  renders  in plain renders  when cached")
        times = []
        for template in sorted(folder.glob("*.jinja")):
            name = template.stem[:44]
            with serve(str(ROOT / SERVER.format(build)), None, template) as subject:
                try:
                    seconds, renders, plain, cached = asyncio.run(measure(subject.url))
                except aiohttp.ClientError:
                    print(f"{name:44} this build cannot load it")
                    continue
            times.append(seconds)
            print(f"{name:44} {seconds:7.2f} {renders:8} {seconds / plain:17.0f} {cached:12}")
        print(f"median {statistics.median(times):.2f} s, longest {max(times):.2f} s\n")


main()
