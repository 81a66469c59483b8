"""Measures how fast a served model prefills and generates, by llama-server's own clock."""

import itertools
import json
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from launcher.chat.types import Json
from launcher.errors import LauncherError
from launcher.proxy.raw import READS_NOTHING
from launcher.setup.self_check import Ask

MODEL = "measured"
SHORT, GENERATED = 512, 64  # These are in tokens.
TURN = (2000, 500)  # An agent's turn reads and writes about this many tokens.
_RUNS = 3
_ENOUGH = 20  # A length that has taken this many seconds is not run again.


class Speed(NamedTuple):
    context: int
    prefill: float  # These two are in tokens a second.
    generation: float

    @property
    def turn_seconds(self) -> float:
        return TURN[0] / self.prefill + TURN[1] / self.generation


def measure(ask: Ask, lengths: Sequence[int]) -> list[Speed]:
    tokens = _tokens(ask, max(lengths))
    run = partial(_run, ask, _end_token(ask))
    run(tokens[: min(lengths)])  # This reads the weights in, and compiles a GPU's kernels.
    return [_typical(run, tokens[:length]) for length in lengths]


def _typical(run: Callable[[list[int]], Speed], prompt: list[int]) -> Speed:
    runs: list[Speed] = []
    while len(runs) < _RUNS and sum(map(_seconds, runs)) < _ENOUGH:
        # Each prompt starts elsewhere, so no server can have seen it, or guess its answer.
        start = (len(runs) + 1) * len(prompt) // (_RUNS + 1)
        runs.append(run(prompt[start:] + prompt[:start]))
    prefill = statistics.median_high(it.prefill for it in runs)
    return Speed(len(prompt), prefill, statistics.median_high(it.generation for it in runs))


def _seconds(run: Speed) -> float:
    return run.context / run.prefill + GENERATED / run.generation


def _run(ask: Ask, banned: list[int], prompt: list[int]) -> Speed:
    request: Json = {
        "prompt": prompt,
        "n_predict": GENERATED,
        "ignore_eos": True,
        "cache_prompt": False,
    }
    request |= {"temperature": 0, "chat_parser": READS_NOTHING, "response_fields": ["timings"]}
    request["logit_bias"] = [[token, False] for token in banned]
    timings = _post(ask, "completion", request).get("timings") or {}
    match timings:
        case {"prompt_n": int(read), "predicted_n": int(written)}:
            speeds = timings.get("prompt_per_second"), timings.get("predicted_per_second")
            if read != len(prompt):
                raise LauncherError(f"it computed {read} of the prompt's {len(prompt)} tokens")
            if written < GENERATED // 2 or not (speeds[0] and speeds[1]):
                raise LauncherError(f"it stopped after {written} of {GENERATED} tokens")
            return Speed(read, speeds[0], speeds[1])
    raise LauncherError("its reply has no timings")


def _end_token(ask: Ask) -> list[int]:
    """Some builds take no notice of `ignore_eos`, so this token is banned as well."""
    text = ask(f"/upstream/{MODEL}/props", None).get("eos_token") or ""
    tokens = _post(ask, "tokenize", {"content": text, "parse_special": True}).get("tokens", [])
    return [*tokens] if len(tokens) == 1 else []


def _tokens(ask: Ask, count: int) -> list[int]:
    """Takes our own source as the text. A repeated word would wake only a few of the experts."""
    tokens: list[int] = []
    for file in itertools.cycle(sorted(Path(__file__).parents[1].glob("*/[a-z]*.py"))):
        if not (more := _post(ask, "tokenize", {"content": file.read_text("utf-8")}).get("tokens")):
            raise LauncherError("it cannot tokenise a text")
        if len(tokens := tokens + more) >= count:
            break
    return tokens


def _post(ask: Ask, route: str, request: Json) -> Json:
    return ask(f"/upstream/{MODEL}/{route}", json.dumps(request).encode())
