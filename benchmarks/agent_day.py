"""What a day of agent work prefills, through the launcher and through llama-server's router.

    agent_day.py [TEMPLATES] [--seed N]

The yardstick is the least possible prefill: each prompt's tokens, less the longest prefix that it
shares with any earlier prompt to its model. The launcher has no part in working that out.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from rapidfuzz.distance import Prefix

from benchmarks.rig import Program, Rig
from benchmarks.workload import MODELS, Day, Request
from tests.support.harness import CHAT, ROOT
from tests.support.scripted_gguf import write_scripted_gguf

FLAGS = ["--jinja", "-c", "32768", "-t", "1"]
GOAL = 1.2
SHAPES: dict[str, dict[str, Any]] = {"window": {"sliding_window": 128}, "hybrid": {"hybrid": True}}
OWN_TEMPLATES = {"plain": "tools", "window": "forgets_thoughts", "hybrid": "forgets_thoughts"}
PUBLISHED = {"plain": "Qwen3.5-4B", "window": "openai-gpt-oss-120b", "hybrid": "Qwen3.5-4B"}


@dataclass
class Cost:
    """Holds what one request came to, in tokens."""

    request: Request
    length: int = 0
    least: int = 0
    router: int = 0
    launcher: int = 0
    rewound: int = 0  # The launcher computed these for saves, while the request waited.
    notes: dict[str, str] = field(default_factory=dict)  # These are from its activity row.


@dataclass
class Totals:
    """Holds the launcher's counters for each model, over all its starts."""

    rewound: Counter[str] = field(default_factory=Counter)
    written: Counter[str] = field(default_factory=Counter)
    bytes_for_a_token: dict[str, float] = field(default_factory=dict)


def write_models(folder: Path, templates: Path | None) -> dict[str, Path]:
    """Their replies are empty, so a slot holds nothing that the client does not send back."""
    files = {name: folder / f"{name}.gguf" for name in MODELS}
    names = PUBLISHED if templates else OWN_TEMPLATES
    for name, file in files.items():
        template = (templates or ROOT / "tests/templates") / f"{names[name]}.jinja"
        write_scripted_gguf(file, (), template.read_text(), **SHAPES.get(name, {}))
    return files


def post(program: Program, path: str, body: dict[str, Any]) -> Any:
    reply = program.client.post(path, body)
    assert reply.status == 200, reply.text
    return reply.json


def prefilled(program: Program, cost: Cost) -> int:
    timings = post(program, CHAT, cost.request.body())["timings"]
    length = timings["cache_n"] + timings["prompt_n"]
    assert length == cost.length, f"the model read {length} tokens, and not {cost.length}"
    return int(timings["prompt_n"])


def counter(launcher: Program, name: str, **labels: str) -> Counter[str]:
    families = text_string_to_metric_families(launcher.client.get("/metrics").text)
    samples = (it for family in families for it in family.samples if it.name.endswith(name))
    wanted = (it for it in samples if labels.items() <= it.labels.items())
    return Counter({it.labels["model"]: int(it.value) for it in wanted})


def rewound(launcher: Program) -> Counter[str]:
    return counter(launcher, "tokens_total", kind="rewound")


def through_router(rig: Rig, files: dict[str, Path], halves: list[list[Cost]]) -> None:
    """Works out the least possible too, since the router has each request's model at hand."""
    earlier: dict[str, list[list[int]]] = defaultdict(list)
    for costs in halves:
        router = rig.llama_router(files, *FLAGS)
        for cost in costs:
            model = cost.request.model
            text = post(router, "/apply-template", cost.request.body())["prompt"]
            asked = {"model": model, "content": text, "add_special": True}
            prompt = post(router, "/tokenize", asked)["tokens"]
            shared = (Prefix.similarity(prompt, it) for it in earlier[model])
            cost.length, cost.least = len(prompt), max(len(prompt) - max(shared, default=0), 1)
            earlier[model].append(prompt)
            cost.router = prefilled(router, cost)
        router.stop()


def through_launcher(rig: Rig, files: dict[str, Path], halves: list[list[Cost]]) -> Totals:
    totals = Totals()
    for costs in halves:
        launcher = rig.launcher({k: {"model": str(v), "flags": FLAGS} for k, v in files.items()})
        before = 0
        for cost in costs:
            cost.launcher = prefilled(launcher, cost)
            cost.rewound = rewound(launcher).total() - before
            before += cost.rewound
            row = launcher.client.get("/api/metrics/activity?limit=1").json["data"][0]
            cost.notes = row.get("metadata", {})
        # A shutdown would make the same saves, but the counters would go with it.
        assert launcher.client.get("/unload").status == 200
        totals.rewound += rewound(launcher)
        totals.written += counter(launcher, "prompt_cache_bytes_total", direction="written")
        saved = launcher.client.get("/api/cache").json["prompts"]
        for model in {it["model"] for it in saved}:
            own = [it for it in saved if it["model"] == model]
            size, tokens = (sum(it[key] for it in own) for key in ("bytes", "tokens"))
            totals.bytes_for_a_token[model] = size / tokens
        launcher.stop()
    return totals


def grouped(costs: Iterable[Cost], key: Callable[[Request], str]) -> dict[str, list[Cost]]:
    groups = defaultdict(list)
    for cost in costs:
        groups[key(cost.request)].append(cost)
    return groups


def report_models(costs: list[Cost], totals: Totals) -> None:
    by_model = grouped(costs, lambda it: it.model)
    print(f"{'model':8}  least   router  launcher  with rewinds  rewound  written")
    for label, models in (*((it, [it]) for it in MODELS), ("all", MODELS)):
        own = [cost for model in models for cost in by_model[model]]
        least, ours = sum(it.least for it in own), sum(it.launcher for it in own)
        again, written = (sum(it[m] for m in models) for it in (totals.rewound, totals.written))
        once = sum(it.least * totals.bytes_for_a_token.get(it.request.model, 0) for it in own)
        print(
            f"{label:8} {least:6} {sum(it.router for it in own) / least:7.2f}x "
            f"{ours / least:8.2f}x {(ours + again) / least:12.2f}x {again:8} "
            f"{written / (1 << 20):4.0f} MiB, {written / once if once else 0:.1f}x"
        )
    print("Bytes written are set against those that the least possible tokens take in a file.")


def report_purposes(costs: list[Cost]) -> None:
    print(f"{'request':18} count   least  over that  rewinds waited for")
    for purpose, own in sorted(grouped(costs, lambda it: it.purpose).items()):
        print(
            f"{purpose:18} {len(own):5} {sum(it.least for it in own):7} "
            f"{sum(it.launcher - it.least for it in own):10} {sum(it.rewound for it in own):19}"
        )


def report_worst(costs: list[Cost]) -> None:
    print("These requests waited longest for tokens that had been computed before:")
    ranked = sorted(enumerate(costs), key=lambda it: it[1].least - it[1].launcher - it[1].rewound)
    for number, cost in ranked[:3]:
        why = "".join(f"; {k}: {v}" for k, v in cost.notes.items() if k in ("miss", "restored"))
        print(
            f"  {number}, {cost.request.model}, {cost.request.purpose}: "
            f"{cost.launcher - cost.least} of its own and {cost.rewound} rewound{why}"
        )


def report_wait(costs: list[Cost]) -> None:
    least, own = sum(it.least for it in costs), sum(it.launcher for it in costs)
    waited = (own + sum(it.rewound for it in costs)) / least
    print(
        f"Clients' own requests prefilled {own / least:.2f}x the least possible. A slot is saved "
        "only when it is displaced or its model is swapped out,\nso a client waits for that "
        f"rewind too: {waited:.2f}x in all, {'within' if waited <= GOAL else 'OVER'} the goal of "
        f"{GOAL}x."
    )


def replay(templates: Path | None, seed: int) -> tuple[list[Cost], Totals]:
    costs = [Cost(it) for it in Day(seed).requests()]
    halves = [costs[: len(costs) // 2], costs[len(costs) // 2 :]]  # A restart lies between them.
    with Rig() as rig:
        files = write_models(rig.folder, templates)
        through_router(rig, files, halves)
        return costs, through_launcher(rig, files, halves)


def main() -> None:
    parser = argparse.ArgumentParser(description="Replay a day of agent work.")
    parser.add_argument("templates", nargs="?", type=Path, help="a folder of published templates")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    costs, totals = replay(args.templates, args.seed)
    swaps = sum(a.request.model != b.request.model for a, b in pairwise(costs))
    print(
        f"A day of agent work, seed {args.seed}: {len(costs)} requests of up to "
        f"{max(it.length for it in costs)} tokens, {swaps} swaps and a restart"
    )
    report_models(costs, totals)
    report_purposes(costs)
    report_worst(costs)
    report_wait(costs)


if __name__ == "__main__":
    main()
