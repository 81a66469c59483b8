"""Saves what a slot holds, in the states that later requests can go on from.

Where a restored slot can step back, one file serves every prefix. Otherwise the slot is first
rewound to each point that a later request will extend. A live slot can do that cheaply, since it
still has its checkpoints.
"""

from dataclasses import dataclass, field
from typing import Any

from launcher.prompt_cache.prompts import Prompt
from launcher.prompt_cache.reading import PromptReader, SavePoints
from launcher.prompt_cache.store import PromptStore

_LEAST_APART = 64  # Of two points that are closer than this, the earlier one serves both.
_USUAL_REWIND = 1024  # A checkpoint is rarely further than this from the end of a prompt.


@dataclass(eq=False)
class Slot:
    """Holds what the launcher knows of one of the server's slots."""

    number: int
    prompt: Prompt = field(default_factory=Prompt)  # The slot begins with this.
    cells: int = 0  # It holds this many tokens, counting media and the reply.
    floor: float = 0  # It was restored with this many tokens, and cannot step back below them.
    is_saved: bool = True
    used_at: float = 0

    def reusable(self, prompt: Prompt) -> int:
        shared = prompt.shared_with(self.prompt.owner, self.prompt.tokens)
        return shared if self.floor <= shared and self.floor < len(prompt.tokens) else 0

    def is_safe_for(self, prompt: Prompt) -> bool:
        """Tells whether the server may be left to reuse what it finds here."""
        is_own = self.prompt.owner == prompt.owner and not self.floor
        return is_own or not self.cells or self.reusable(prompt) > 0


@dataclass
class SlotSaver:
    store: PromptStore
    reader: PromptReader
    must_rewind: bool
    _out_of_reach: set[int] = field(default_factory=set)  # These openings cost too much to reach.

    async def save(self, slot: Slot, needed: int = 0) -> None:
        """Saves the slot unless that has been done. About `needed` tokens of it stay in place."""
        store, prompt = self.store, slot.prompt
        if slot.is_saved or len(prompt.tokens) < store.archive.settings.min_tokens:
            return
        slot.is_saved = True  # A save that has failed would most likely fail again.
        if not self.must_rewind:
            if await store.holds(prompt) or not await store.has_room_for(slot.cells, slot.used_at):
                return
            if (saved := await store.save(slot.number, prompt, slot.used_at, False)) is None:
                return
            if store.can_step_back(saved):
                store.remove_earlier_states(prompt, None)
                return
            store.remove(saved)  # The model has a window that its header does not tell of.
            self.must_rewind = True
        points = None
        async with store.best_effort("save", store.archive.settings.timeout):
            points = await self.reader.save_points(prompt)
        if points:
            await self._save_points(slot, points, needed)

    async def _save_points(self, slot: Slot, points: SavePoints, needed: int) -> None:
        store, prompt = self.store, slot.prompt
        lengths = [points.turn]
        if points.step - points.turn >= _LEAST_APART:
            lengths.insert(0, points.step)
        lengths = [it for it in lengths if it >= needed or it == lengths[0]]
        first, *earlier = (prompt.cut_at(it) for it in lengths)
        if not await self._save_at(slot, first):
            return
        has_succeeded = all([await self._save_at(slot, it) for it in earlier])
        store.remove_earlier_states(prompt, points.turn)
        opening = prompt.cut_at(points.opening)
        checksum = hash(opening.tokens.tobytes())
        is_wanted = needed - store.least_gain < points.opening < lengths[-1]
        if has_succeeded and is_wanted and checksum not in self._out_of_reach:
            self._out_of_reach.add(checksum)
            if await self._save_at(slot, opening, is_opening=True):
                self._out_of_reach.remove(checksum)

    async def _save_at(self, slot: Slot, prompt: Prompt, is_opening: bool = False) -> bool:
        """Returns False if it has failed, so that the slot's state is in doubt."""
        store, length = self.store, len(prompt.tokens)
        if await store.holds(prompt):
            return True
        if length <= slot.floor or length < store.archive.settings.min_tokens:
            return True
        _, stored = await store.best_for(prompt, length)
        if length - stored < _LEAST_APART or not await store.has_room_for(length, slot.used_at):
            return True
        is_rewound = await self._rewind(slot, prompt, length - stored + _USUAL_REWIND)
        if not is_rewound and (stored or slot.prompt is not prompt):
            return False
        # A slot that has not got there holds a prefix, which is long if its prefill was cut short.
        saved = await store.save(slot.number, prompt, slot.used_at, is_rewound, is_opening)
        return is_rewound and saved is not None

    async def _rewind(self, slot: Slot, prompt: Prompt, worth: int) -> bool:
        """Gives up if it would compute more tokens than it is `worth`, or take too long."""
        store, seconds = self.store, self.store.archive.settings.timeout
        async with store.best_effort("rewind", 2 * seconds):
            if (completion := await self.reader.as_completion(prompt)) is None:
                return False
            slot.prompt = prompt
            affordable = min(seconds * store.speeds.tokens_per_second, worth)
            for each in _steps_to(completion, is_recurrent=not store.abilities.window):
                if (prefill := await store.slots.prefill(slot.number, each, affordable)) is None:
                    return False
                slot.cells = prefill.reused + prefill.computed
                store.archive.metrics.tokens[store.model, "rewound"] += prefill.computed
            return True
        return False


def _steps_to(prompt: Any, is_recurrent: bool) -> list[Any]:
    """Older builds abort on a prompt that ends just at a checkpoint of a recurrent state.

    A detour that differs in the last token leaves them a token to compute, at both steps.
    """
    if not (is_recurrent and isinstance(prompt, list)):
        return [prompt]
    other = next((it for it in reversed(prompt) if it != prompt[-1]), 0)
    return [[*prompt[:-1], other], prompt]
