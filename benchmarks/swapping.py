"""What a swap costs the user, with real llama-servers: the wait, the prompt cache, the loads."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.rig import Program, Rig
from demo import models as demo_models

FLAGS = ["--jinja", "-c", "8192", "-t", "2"]
SWAPS = 21
Messages = list[dict[str, str]]
Rival = tuple[str, Callable[[], Program]]


def user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def going_on(messages: Messages, reply: str, question: str = "And then?") -> Messages:
    return [*messages, {"role": "assistant", "content": reply}, user(question)]


def turn(program: Program, model: str, messages: Messages) -> tuple[float, str, float]:
    """Seconds to the first token, the reply, and the share of the prompt that was reused."""
    began, first, text = time.perf_counter(), 0.0, ""
    fields = {"messages": messages, "stream": True, "max_tokens": 8, "temperature": 0}
    timings: dict[str, int] = {}
    for line in program.client.begin_chat(model, **fields).getresponse():
        chunk: dict[str, Any] = json.loads(line[6:]) if line.startswith(b"data: {") else {}
        timings = chunk.get("timings", timings)
        if chunk and (piece := chunk["choices"][0]["delta"].get("content")):
            first, text = first or time.perf_counter() - began, text + piece
    return first, text, timings["cache_n"] / (timings["cache_n"] + timings["prompt_n"])


def rivals(rig: Rig, a: Path, b: Path) -> list[Rival]:
    files = {"a": a, "b": b}
    models = {name: {"model": str(it), "flags": FLAGS} for name, it in files.items()}
    return [
        ("launcher", lambda: rig.launcher(models)),
        ("llama-server's router", lambda: rig.llama_router(files, *FLAGS)),
    ]


def swap_times(rig: Rig) -> None:
    model, hello = rig.scripted(), [user("Hello")]
    programs = {name: start() for name, start in rivals(rig, model, model)}
    bare = rig.llama_server("-m", model, *FLAGS)
    times: dict[str, list[float]] = {name: [] for name in ("bare", *programs)}
    for index in range(SWAPS + 2):
        began = time.perf_counter()
        bare.stop()
        bare = rig.llama_server("-m", model, *FLAGS)
        times["bare"].append(time.perf_counter() - began + turn(bare, "a", hello)[0])
        for name, program in programs.items():
            time.sleep(0.2)
            times[name].append(turn(program, "ab"[index % 2], hello)[0])
        time.sleep(0.2)
    medians = {name: statistics.median(each[2:]) * 1000 for name, each in times.items()}
    for name, taken in medians.items():
        print(f"Swap to first token, {name}: {taken:.0f} ms ({taken - medians['bare']:+.0f})")
    for program in (bare, *programs.values()):
        program.stop()


def loads(rig: Rig) -> None:
    for name, start in rivals(rig, rig.scripted(), rig.scripted()):
        program = start()

        def ten_in_a_row(model: str, program: Program = program) -> int:
            return sum(program.client.chat(model).status != 200 for _ in range(10))

        with ThreadPoolExecutor(2) as clients:
            failed = sum(clients.map(ten_in_a_row, "ab"))
        program.stop()
        log = program.log.read_text()
        count = log.count(
            ": starting" if name == "launcher" else "spawning server instance with name"
        )
        print(f"Two clients on two models, {name}: {count} loads, {failed} of 20 requests failed")


def real_model(rig: Rig) -> None:
    smol = demo_models.prepare() / "smollm2-135m-q8_0.gguf"
    history = [user(" ".join(f"Fact {n}: the lamp in room {n} is on." for n in range(134)))]
    waits = []
    for name, start in rivals(rig, smol, rig.scripted()):
        program = start()
        cold, reply, _ = turn(program, "a", history)
        messages, warm, loading, swapped, shares = history, [], [], [], []
        for _ in range(5 if name == "launcher" else 1):
            taken, reply, _ = turn(program, "a", messages := going_on(messages, reply))
            warm.append(taken)
            turn(program, "b", [user("Hello")])
            time.sleep(0.5)
            taken, reply, share = turn(program, "a", messages := going_on(messages, reply))
            swapped.append(taken)
            shares.append(share)
            bare = rig.llama_server("-m", smol, *FLAGS)
            loading.append(bare.start_seconds)
            bare.stop()
        tokens = program.client.chat("a", messages=messages, max_tokens=1).json["usage"]
        program.stop()
        after, load, same = map(statistics.median, (swapped, loading, warm))
        waits.append(after)
        print(
            f"SmolLM2, {tokens['prompt_tokens']} tokens, {name}: {min(shares):.1%} reused; first "
            f"token in {after:.2f} s, {after / (load + same):.2f}x (load {load:.2f} s + the turn "
            f"{same:.2f} s); the first prefill took {cold:.1f} s"
        )
    print(f"SmolLM2, first token after a swap: {waits[0] / waits[1]:.2f}x the router's time")


for measure in (swap_times, loads, real_model):
    if measure.__name__ in (sys.argv[1:] or [measure.__name__]):
        with Rig() as rig:
            measure(rig)
