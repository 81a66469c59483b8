"""Loading 500 models with a matrix of 10 factors of 10, and deciding on it."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from launcher.backends.inspector import Inspector
from launcher.catalog import builder
from launcher.catalog.entries import Catalog
from launcher.config import loader
from launcher.config.files import Source
from launcher.scheduler import effects, events
from launcher.scheduler.machine import Scheduler
from launcher.scheduler.rules import ModelRules, Rules

MODELS = [f"model-{number}" for number in range(500)]
APART = [MODELS[row * 10 : row * 10 + 10] for row in range(10)]
OVERLAPPING = [MODELS[row * 5 : row * 5 + 10] for row in range(10)]


def config_text(factors: list[list[str]]) -> str:
    command = "${server} -m /models/${MODEL_ID}.gguf\n-c 8192 --jinja"
    config = {
        "macros": {"server": "llama-server --port ${PORT} -ngl 99"},
        "models": {name: {"cmd": command, "aliases": [f"{name}-alias"]} for name in MODELS},
        "matrix": {"sets": {"all": " & ".join(f"({' | '.join(names)})" for names in factors)}},
    }
    return yaml.safe_dump(config)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def decisions(catalog: Catalog, wanted: list[str]) -> Iterator[float]:
    """How long the scheduler takes over each request, in a world where all else is instant."""
    scheduler = Scheduler()
    rules = Rules(dict.fromkeys(catalog.entries, ModelRules()), policy=catalog.policy)
    scheduler.step(events.Configured(rules), 0)
    for ticket, model in enumerate(wanted):
        began = time.perf_counter()
        due = scheduler.step(events.Requested(ticket, model), 0)
        yield time.perf_counter() - began
        while due:
            match due.pop():
                case effects.Start(launch):
                    scheduler.step(events.Answered(launch), 0)
                    due += scheduler.step(events.Warmed(launch), 0)
                case effects.Stop(launch):
                    due += scheduler.step(events.Stopped(launch), 0)
        scheduler.step(events.Released(ticket), 0)
        assert model in scheduler.states()


def report(label: str, factors: list[list[str]]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file, text = Path(folder, "config.yaml"), config_text(factors)
        file.write_text(text)

        def load() -> Catalog:
            return builder.build(loader.load(Source(file), {}), Inspector())

        loading, parsing = seconds(load), seconds(lambda: yaml.safe_load(text))
        wanted = random.Random(1).choices([name for names in factors for name in names], k=1000)
        times = [taken * 1000 for taken in decisions(load(), wanted)]
    print(
        f"{label}: loads in {loading:.2f} s ({loading / parsing:.1f}x PyYAML's safe_load); "
        f"a decision takes {statistics.median(times):.2f} ms, and {max(times):.2f} ms at most"
    )


report("10 factors of 10", APART)
report("each sharing 5 with the next", OVERLAPPING)
report("all with the same 10", [MODELS[:10]] * 10)
