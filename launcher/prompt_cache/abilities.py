"""Finds out, by trying, what a build and a model can do with a saved slot.

A plain model can go on from any prefix of a restored slot. A hybrid one can only extend it, unless
the build saves its checkpoints too. With a sliding window, the file may lack all but the last
window. Some builds then reuse nothing, and with --swa-full they step back into positions that they
no longer have, which silently changes the answer. A file's size shows whether it lacks any.
"""

import asyncio
import contextlib
import math
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path

from launcher.llama.slots import SlotError, Slots
from launcher.prompt_cache import files
from launcher.prompt_cache.prompts import as_tokens

_SHORT = (8, 16)  # Both of these lengths lie within any window.
_STRIDE = 64
MARGIN = 3 * _STRIDE  # The probe's prompt is at most this much longer than the window.


class StepBack(StrEnum):
    """Says what is reused of a restored slot that a prompt leaves before its end."""

    NOTHING = auto()
    ALL_IN_COMMON = auto()
    TO_A_CHECKPOINT = auto()


@dataclass(frozen=True)
class Abilities:
    extends: bool = False  # A prompt that extends a restored slot reuses it.
    step_back: StepBack = StepBack.NOTHING
    drops_positions: bool = False  # A file keeps only the last window of some layers.
    shows_tokens: bool = False  # A file begins with its tokens.
    fixed_bytes: float = 0
    bytes_for_a_token: float = 0  # This counts every layer.
    bytes_past_the_window: float = 0  # This counts the layers that keep every token.
    window: int = 0
    tokens_per_second: float = 1
    refusal: str = ""  # The server said this when it was asked to save.

    @property
    def has_window(self) -> bool:
        return self.window > 0 or self.drops_positions

    @property
    def steps_back_unsoundly(self) -> bool:
        return self.drops_positions and self.step_back is StepBack.ALL_IN_COMMON

    def can_step_back(self, cells: int, size: float) -> bool:
        """Tells whether any prefix of a file of that many tokens and bytes can be used."""
        if self.step_back is StepBack.ALL_IN_COMMON:
            is_whole = size > self.fixed_bytes + self.bytes_for_a_token * (cells - 0.5)
            return is_whole and not self.drops_positions
        return self.step_back is StepBack.TO_A_CHECKPOINT

    def size_of(self, cells: int) -> int:
        within = min(cells, self.window)
        past = self.bytes_past_the_window * (cells - within)
        return round(self.fixed_bytes + self.bytes_for_a_token * within + past)


async def probe(slots: Slots, exchange: Path, window: int, timeout: float) -> Abilities:
    """Uses slot 0. It raises SlotError, ClientError or OSError on a fault that may pass."""
    with contextlib.ExitStack() as stack:
        file = files.fresh_name(exchange)
        stack.callback(file.unlink, missing_ok=True)
        file.touch(mode=0o600)
        try:
            return await _try_out(slots, file, window, timeout)
        except SlotError as error:
            if not error.is_unsupported:
                raise
            return Abilities(refusal=str(error))


async def _try_out(slots: Slots, file: Path, window: int, timeout: float) -> Abilities:
    tokens = await slots.client.tokenize(" ".join(map(str, range(window + MARGIN))))
    first, second = window + _STRIDE, window + 2 * _STRIDE
    speeds = []

    async def reused(prompt: list[int]) -> int:
        prefill = await slots.prefill(0, prompt, math.inf)
        assert prefill
        speeds.append(prefill.computed / max(prefill.seconds, 1e-6))
        return prefill.reused

    async def size_at(length: int) -> int:
        await reused(tokens[:length])
        async with asyncio.timeout(timeout):
            _, size = await slots.save(0, file.name)
        if not 0 < size <= file.stat().st_size:
            raise OSError(f"the server did not write a whole file to {file.parent}")
        return size

    async def reused_after_restore(prompt: list[int]) -> int:
        async with asyncio.timeout(timeout):
            await slots.reset(0)
            await slots.restore(0, file.name)
        return await reused(prompt)

    sizes = {length: await size_at(length) for length in (*_SHORT, first, second)}
    each = (sizes[_SHORT[1]] - sizes[_SHORT[0]]) / (_SHORT[1] - _SHORT[0])
    fixed = sizes[_SHORT[0]] - each * _SHORT[0]
    extends = await reused_after_restore(tokens[: second + 8]) > first
    fork = (first + second) // 2
    other = next(it for it in reversed(tokens) if it != tokens[fork])
    kept = await reused_after_restore([*tokens[:fork], other, other]) if extends else 0
    async with asyncio.timeout(timeout):
        await slots.reset(0)
    by_amount = {0: StepBack.NOTHING, fork: StepBack.ALL_IN_COMMON}
    return Abilities(
        extends,
        by_amount.get(kept, StepBack.TO_A_CHECKPOINT),
        drops_positions=sizes[second] < fixed + each * (second - 0.5),
        shows_tokens=files.begins_with(file, as_tokens(tokens[:second])),
        fixed_bytes=fixed,
        bytes_for_a_token=each,
        bytes_past_the_window=(sizes[second] - sizes[first]) / _STRIDE,
        window=window,
        tokens_per_second=max(speeds),
    )
