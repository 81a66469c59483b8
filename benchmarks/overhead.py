"""What the launcher itself costs, against a minimal proxy in front of the same server."""

import asyncio
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import aiohttp
import orjson

from benchmarks.rig import Program, Rig

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
CLIENTS = 4
ROUNDS = 21
CHUNKS = 500
PARAMETER = {"type": "string", "description": "Says what it is for. " * 5}
SCHEMA = {"type": "object", "properties": dict.fromkeys("abcdef", PARAMETER), "required": ["a"]}
RESULT = "    value = compute(first, second)  # a line of a file\n" * 70
Json = dict[str, Any]


def small(**fields: object) -> Json:
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi. " * 225},
    ]
    return {"messages": messages, **fields}


def agents_chat(steps: int) -> Json:
    messages: list[Json] = [{"role": "system", "content": "Follow the rules. " * 800}]
    messages.append({"role": "user", "content": "Fix the bug."})
    for step in range(steps):
        function = {"name": "tool1", "arguments": f'{{"a":"file{step}.py"}}'}
        call = {"id": f"call_{step}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "Looking.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"call_{step}", "content": RESULT})
    declared = ({"name": f"tool{n}", "description": "Acts. " * 100} for n in range(20))
    tools = [{"type": "function", "function": it | {"parameters": SCHEMA}} for it in declared]
    return {"messages": messages, "tools": tools}


def agents_messages(steps: int) -> Json:
    messages: list[Json] = [{"role": "user", "content": "Fix the bug."}]
    for step in range(steps):
        use = {"type": "tool_use", "id": f"id{step}", "name": "tool1", "input": {"a": f"{step}.py"}}
        result = {"type": "tool_result", "tool_use_id": f"id{step}", "content": RESULT}
        messages.append(
            {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, use]}
        )
        messages.append({"role": "user", "content": [result]})
    tools = [
        {"name": f"tool{n}", "description": "Acts. " * 100, "input_schema": SCHEMA}
        for n in range(20)
    ]
    return {
        "system": "Follow the rules. " * 800,
        "messages": messages,
        "tools": tools,
        "max_tokens": 9,
    }


@dataclass(frozen=True)
class Load:
    body: Json
    count: int  # of requests in a round
    path: str = CHAT

    async def send(self, program: Program, model: str, path: str, count: int) -> None:
        data = orjson.dumps({"model": model, **self.body})

        async def client(session: aiohttp.ClientSession) -> None:
            for _ in range(-(-count // CLIENTS)):
                async with session.post(program.url + path, data=data) as reply:
                    text = await reply.read()
                    assert reply.status == 200 and b'"error"' not in text, text[-500:]

        async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
            await asyncio.gather(*(client(session) for _ in range(CLIENTS)))

    def cost(self, program: Program, model: str, path: str) -> float:
        """Microseconds of CPU, for a request or for a chunk."""
        asyncio.run(self.send(program, model, path, 0 if self.body.get("stream") else CLIENTS))
        before = program.cpu_seconds()
        asyncio.run(self.send(program, model, path, self.count))
        units = self.count * (CHUNKS if self.body.get("stream") else 1)
        return (program.cpu_seconds() - before) / units * 1e6


SMALL, STREAM = Load(small(), 600), Load(small(stream=True, max_tokens=CHUNKS), 4)
LARGE = Load(agents_chat(90), 80)
TRANSLATED = Load(agents_messages(90), 60, MESSAGES)
ROWS = (
    ("1 KB request, another server", SMALL, "other"),
    ("1 KB request, llama-server", SMALL, "lenient"),
    ("400 KB request, another server", LARGE, "other"),
    ("400 KB request, llama-server", LARGE, "lenient"),
    ("400 KB, Messages to a strict template", TRANSLATED, "strict"),
    ("Streamed chunk, another server", STREAM, "other"),
    ("Streamed chunk, llama-server", STREAM, "lenient"),
)


def compare_cpu(launcher: Program, baseline: Program, wanted: str) -> None:
    for label, load, model in (row for row in ROWS if wanted in row[0]):
        launcher.client.post("/models/load", {"model": model})
        # In turns, since the machine's speed drifts.
        pairs = [
            (load.cost(launcher, model, load.path), load.cost(baseline, model, CHAT))
            for _ in range(ROUNDS)
        ]
        ours, theirs = (statistics.median(column) for column in zip(*pairs, strict=True))
        low, median, high = statistics.quantiles(a / b for a, b in pairs)
        print(
            f"{label}: {ours:.0f} us of CPU against {theirs:.0f}, "
            f"{median:.2f}x (quartiles {low:.2f} and {high:.2f})"
        )


def compare_sizes(launcher: Program) -> None:
    def seconds(body: Json, model: str, path: str) -> float:
        data, times = orjson.dumps({"model": model, **body}), []
        for _ in range(15):
            began = time.perf_counter()
            assert launcher.client.post(path, data).status == 200
            times.append(time.perf_counter() - began)
        return statistics.median(times)

    for model, path, make in (
        ("lenient", CHAT, agents_chat),
        ("strict", MESSAGES, agents_messages),
    ):
        large, huge = (seconds(make(steps), model, path) for steps in (90, 1010))
        print(f"4 MB against 400 KB, {path}: {huge * 1000:.0f} ms, {huge / large:.1f}x")


def compare_starts(rig: Rig, upstream: Program) -> None:
    model = rig.scripted()
    starters: dict[str, Callable[[], Program]] = {
        "baseline": lambda: rig.script("baseline", upstream.url),
        "launcher": lambda: rig.launcher({"a": {"cmd": "llama-server --port ${PORT}"}}),
        "llama-server's router": lambda: rig.llama_router({"a": model}),
    }
    seen: dict[str, list[tuple[float, float]]] = {name: [] for name in starters}
    for _ in range(5):
        for name, start in starters.items():
            program = start()
            time.sleep(0.5)
            seen[name].append((program.start_seconds, program.resident_mib()))
            program.stop()
    first = statistics.median(seconds for seconds, _ in seen["baseline"])
    for name, runs in seen.items():
        seconds, mib = (statistics.median(column) for column in zip(*runs, strict=True))
        print(f"Start, {name}: {seconds * 1000:.0f} ms, {seconds / first:.2f}x; idle {mib:.0f} MiB")


def llama_routers_cpu(rig: Rig) -> None:
    router = rig.llama_router({"a": rig.scripted()}, "-t", 1, "-c", 8192, "--jinja")
    router.client.chat("a")
    print(
        f"1 KB request, llama-server's router: {Load(small(), 200).cost(router, 'a', CHAT):.0f} us"
    )
    router.stop()


def main(wanted: str = "") -> None:
    """`wanted` picks the CPU rows whose label holds it, and leaves out the rest."""
    with Rig() as rig:
        servers = {"other": rig.script("upstream")}
        for name, template in (("lenient", "tools"), ("strict", "alternating")):
            real = rig.llama_server("-m", rig.scripted(template), "--jinja", "-c", 4096)
            servers[name] = rig.script("upstream", real.url)
        launcher = rig.launcher(
            {k: {"cmd": "sleep 1d", "proxy": v.url} for k, v in servers.items()}
        )
        compare_cpu(launcher, rig.script("baseline", servers["other"].url), wanted)
        if not wanted:
            compare_sizes(launcher)
            llama_routers_cpu(rig)
            compare_starts(rig, servers["other"])


if __name__ == "__main__":
    main(*sys.argv[1:])
