"""Whatever is restored, the next token's probabilities are those of a cold run."""

import math
import random

import pytest

from demo.models import prepare
from tests.support.conversations import answer, call, result, system, user

EXACT = "-ctk f32 -ctv f32 -fa off"  # Rounding would hide a small fault.
ASKED = {"max_tokens": 2, "logprobs": True, "top_logprobs": 8, "temperature": 0}


def requests(seed, count, scale):
    """Yields conversations that grow, fork and are edited, and None for each swap."""
    rng = random.Random(seed)

    def words(most):
        length = rng.randint(1, max(most // scale, 1))
        return " ".join(rng.choices(["ant", "bee", "cow", "doe", "elk", "fox", "gnu"], k=length))

    def a_turn(talk):
        return [*talk, answer(words(20), reasoning_content=words(30)), user(words(40))]

    def a_step(talk):
        name = f"call{len(talk):05}"
        step = answer("", reasoning_content=words(30), tool_calls=[call(name)])
        return [*talk, step, result(name, words(60))]

    def an_edit(talk):
        at = rng.choice([len(talk) - 1, rng.randrange(1, len(talk))])
        edited = talk[at] | {"content": talk[at]["content"][: -rng.randint(1, 40)] + words(5)}
        return [*talk[:at], edited, *talk[at + 1 :]]

    openings = [system(f"{'Rule. ' * (40 // scale)}{words(80)}") for _ in range(2)]
    talks = [[rng.choice(openings), user(words(80))] for _ in range(4)]
    for _ in range(count):
        if rng.random() < 0.2:
            yield None
        at = rng.randrange(len(talks))
        for change in rng.choices([a_turn, a_step, an_edit, list], [3, 3, 3, 1], k=2):
            talks[at] = change(talks[at])
            yield talks[at]


def check_against_cold_runs(box, launch, flags, conversations, tolerance):
    cold = launch(box.config(flags, promptCache=False, history=False))
    warm = box.start(flags, promptCache={"minTokens": 64})

    def probabilities(launcher, messages, **fields):
        reply = launcher.chat("a", messages=messages, **ASKED, **fields)
        assert reply.status == 200, reply.text
        first = reply.json["choices"][0]["logprobs"]["content"][0]
        return [it["logprob"] for it in first["top_logprobs"]]

    worst = 0
    for messages in conversations:
        if messages is None:
            warm.get("/unload")
            continue
        expected = probabilities(cold, messages, cache_prompt=False)
        found = probabilities(warm, messages)
        worst = max(worst, *(abs(a - b) for a, b in zip(found, expected, strict=True)))
        assert math.isclose(worst, 0, abs_tol=tolerance), box.notes()
    restores = sum("restored" in it.get("metadata", {}) for it in warm.rows("limit=999"))
    print("worst difference:", worst, "restores:", restores)
    assert restores >= 3 and "[WARN]" not in warm.log


@pytest.mark.parametrize(("seed", "flags"), [*enumerate(["", "-np 1", "-np 1 --swa-full"])])
def test_with_random_weights(each_box, launch, kind, seed, flags):
    if "swa" in flags and kind != "window":
        flags = "-np 2"
    each_box.use(kind, pieces=(), seed=seed)
    tolerance = 5e-3 if kind == "window" else 5e-5  # Gemma's GELU comes from a 16-bit table.
    check_against_cold_runs(each_box, launch, f"{EXACT} {flags}", requests(seed, 14, 1), tolerance)


def test_a_restored_slot_never_steps_back_into_another_conversations_checkpoint(
    box, each_recent_server
):
    box.binary = each_recent_server
    box.use("hybrid", pieces=(), seed=0)

    launcher = box.start(f"{EXACT} -np 1", promptCache={"minTokens": 64})

    def best(prompt, **fields):
        body = {"model": "a", "prompt": prompt, "n_predict": 2, "n_probs": 1, "temperature": 0}
        reply = launcher.post("/completion", body | fields).json
        return reply["completion_probabilities"][0]["logprob"], reply["timings"]["cache_n"]

    ours = "ant bee " * 25
    for prompt in (ours, "cow doe " * 24, f"{ours}elk"):
        _, reused = best(prompt)
    assert reused == len(ours)
    assert best(f"{ours}eel")[0] == pytest.approx(
        best(f"{ours}eel", cache_prompt=False)[0], abs=1e-5
    )


@pytest.mark.real_weights
@pytest.mark.timeout(900)
def test_with_smollm2(box, launch, each_recent_server):
    box.binary, box.model = each_recent_server, str(prepare() / "smollm2-135m-f16.gguf")
    check_against_cold_runs(box, launch, f"{EXACT} -np 1 -c 4096 -t 2", requests(0, 8, 4), 0.02)
