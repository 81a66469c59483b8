"""Gives each request a slot that holds the longest known prefix of its prompt.

The launcher pins every request to a slot, so it knows what each one holds. A slot is saved only
when it is about to be lost: to another conversation, for its room, or because the server stops.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from launcher.prompt_cache.prompts import Prompt
from launcher.prompt_cache.saving import Slot, SlotSaver

_NEGLIGIBLE = 32  # Losing this many tokens is not worth a save.
_NEAREST_CHECKPOINT, _NEXT_CHECKPOINT = 4, 512  # A live slot can step back to about these.
_LEAST_NAP = 0.5  # A server sleeps after a second at least, and falls idle before we see it.
T = TypeVar("T")


@dataclass(eq=False)
class Placement:
    """Says where a request runs, and what it should find there."""

    prompt: Prompt
    slot: Slot | None = None  # Without one, the server picks a slot.
    expected: int = 0  # This many tokens should be reused.
    restored: int = 0
    must_start_afresh: bool = False  # The slot could not be emptied, and must not be reused.
    skipped_a_slow_restore: bool = False
    before: Prompt = field(default_factory=Prompt)
    was_saved: bool = True
    ended: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(eq=False)
class _Arrival:
    prompt: Prompt
    at: float
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class SlotPool:
    def __init__(self, saver: SlotSaver, count: int, context: int, holds_one_prompt: bool) -> None:
        self.store = saver.store
        self.holds_one_prompt = holds_one_prompt  # Each request empties all the other idle slots.
        self._saver = saver
        self._context = context
        self._slots = [Slot(number) for number in range(count)]
        self._running: set[Placement] = set()
        self._line: list[_Arrival] = []
        self._is_closing = False
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._idle_since = time.monotonic()

    @contextlib.asynccontextmanager
    async def after_shared_opening(self, prompt: Prompt) -> AsyncIterator[None]:
        """Lets an earlier request finish, if it computes a prefix that this one needs too."""
        earlier = {it: prompt.shared_with(it.prompt.owner, it.prompt.tokens) for it in self._line}
        self._line.append(own := _Arrival(prompt, asyncio.get_running_loop().time()))
        try:
            if (shared := max(earlier.values(), default=0)) > 0:
                _, stored = await self.store.best_for(prompt, self._context)
                gain = shared - max([stored, *(it.reusable(prompt) for it in self._idle())])
                least = max(shared - self.store.least_gain, 1)
                first = next(it for it, tokens in earlier.items() if tokens >= least)
                if gain >= self.store.archive.settings.min_tokens:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout_at(first.at + self.store.speeds.patience(gain)):
                            await first.ended.wait()
            yield
        finally:
            self._line.remove(own)
            own.ended.set()

    async def place(self, prompt: Prompt, can_pin: bool, spare: Callable[[], float]) -> Placement:
        """`spare` gives the tokens of a shared context that no running request may need."""
        placement, spare = Placement(prompt), (lambda: 0) if self.holds_one_prompt else spare
        if self._is_closing:
            return placement  # The request then fails as any does whose server has gone.
        task = self._start(self._place(placement, can_pin, spare))
        try:
            await asyncio.wait([task])  # A client that leaves must not cost another its save.
        except asyncio.CancelledError:
            task.add_done_callback(lambda _: self.release(placement, was_refused=True))
            raise
        if not task.cancelled():
            task.result()
        return placement

    def release(
        self, placement: Placement, cells: int = 0, was_refused: bool = False, is_lost: bool = False
    ) -> None:
        """`cells` is what the slot holds now, if the server has said."""
        self._running.discard(placement)
        self._idle_since = time.monotonic()
        placement.ended.set()
        slot = placement.slot
        if slot is None or slot.prompt is not placement.prompt:
            return
        if was_refused:
            slot.prompt, slot.is_saved = placement.before, placement.was_saved
            return
        slot.cells, slot.used_at = cells or max(len(slot.prompt.tokens), 1), time.time()
        if is_lost:
            slot.prompt = Prompt(slot.prompt.owner)
        if placement.must_start_afresh:
            slot.floor = 0 if cells else math.inf

    def adapters_changed(self) -> None:
        """Forgets every prompt, since each was computed with other scales."""
        self.store.disown("its adapters' scales have changed")
        for slot in self._slots:
            slot.prompt, slot.floor = Prompt(), math.inf

    async def notice_sleep(self) -> None:
        """Forgets the slots if the server has dropped them. Call it before anything wakes it."""
        is_due = self._is_closing or time.monotonic() - self._idle_since >= _LEAST_NAP
        if self.store.may_sleep and is_due and not self._running:
            async with self.store.best_effort("check", self.store.archive.settings.timeout):
                if await self.store.slots.are_asleep() and not self._running:
                    self._slots = [Slot(it.number) for it in self._slots]

    async def save_all(self) -> None:
        """Saves every slot before the server stops, the latest first."""
        self._is_closing = True
        try:
            async with self._lock:
                await self.notice_sleep()
                self.store.has_timed_out = False
                for slot in sorted(self._slots, key=lambda it: it.used_at, reverse=True):
                    if self.store.identity and not self.store.has_timed_out:
                        await self._saver.save(slot)
        finally:
            self.close()

    def close(self) -> None:
        self._is_closing = True
        for task in self._tasks:
            task.cancel()
        self.store.close()

    def _start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _idle(self) -> list[Slot]:
        taken = {it.slot for it in self._running}
        return [it for it in self._slots if it not in taken]

    async def _place(self, placement: Placement, can_pin: bool, spare: Callable[[], float]) -> None:
        async with self._lock:
            idle = self._idle()
            if can_pin and any(it.slot is None for it in self._running):
                async with self.store.best_effort("check", self.store.archive.settings.timeout):
                    busy = await self.store.slots.busy()
                    idle = [it for it in idle if it.number not in busy]
            if can_pin and idle:
                await self._pin(placement, idle, spare)
            else:
                await self._give_up_control(placement.prompt)
            self._running.add(placement)

    async def _pin(
        self, placement: Placement, idle: list[Slot], spare: Callable[[], float]
    ) -> None:
        store, prompt = self.store, placement.prompt
        room = int(min(self._context, spare() + len(prompt.tokens)))
        room = room if self._running else self._context
        slot = await self._choose(prompt, idle, room)
        if not self._goes_on_in(slot, prompt):
            await self._saver.save(slot, needed=slot.reusable(prompt))

        saved, tokens = await store.best_for(prompt, room)
        gain = tokens - self._surely_reusable(slot, prompt)
        if saved and gain < store.least_gain:
            saved = None
        if saved and not store.speeds.approve(gain, saved.file.size):
            saved, placement.skipped_a_slow_restore = None, True
        excess = max(saved.label.cells - len(prompt.tokens), 0) if saved else 0
        await self._free_room([it for it in idle if it is not slot], spare() - excess)
        if saved and saved not in store.saved:  # A save has just replaced it with a later state.
            saved, tokens = await store.best_for(prompt, room)

        if saved:
            slot.prompt, slot.floor, slot.cells = Prompt(), math.inf, saved.label.cells
            if await store.restore(slot.number, saved, not self._running, slot.used_at > 0):
                slot.prompt, slot.is_saved = Prompt(prompt.owner, saved.tokens), True
                slot.floor = 0 if store.can_step_back(saved) else tokens
                placement.restored = tokens
        # What a short prompt has left may lie among the cells of other slots.
        is_scattered = self.holds_one_prompt and prompt.tokens and not slot.prompt.tokens
        if not slot.is_safe_for(prompt) or (is_scattered and slot.cells):
            placement.must_start_afresh = not await self._erase(slot)
        placement.slot, placement.expected = slot, slot.reusable(prompt)
        placement.before, placement.was_saved = slot.prompt, slot.is_saved
        slot.prompt, slot.is_saved, slot.used_at = prompt, False, time.time()

    async def _choose(self, prompt: Prompt, idle: list[Slot], room: int) -> Slot:
        richest = max(idle, key=lambda it: it.reusable(prompt))
        if own := [it for it in idle if self._goes_on_in(it, prompt)]:
            return max(own, key=lambda it: it.reusable(prompt))

        async def is_better_than_the_files() -> bool:
            _, stored = await self.store.best_for(prompt, room)
            return richest.reusable(prompt) - stored >= self.store.least_gain

        # Another conversation's opening is copied through a file, so that both can stay in place.
        if await is_better_than_the_files():
            await self._saver.save(richest, needed=richest.reusable(prompt))
            if await is_better_than_the_files():
                return richest
        return min(idle, key=lambda it: (self._worth(it, prompt), it.used_at))

    def _goes_on_in(self, slot: Slot, prompt: Prompt) -> bool:
        """Tells whether the prompt is the next one of the conversation that the slot holds."""
        held = slot.prompt
        if not (held.tokens and prompt.tokens and held.owner == prompt.owner):
            return False
        lost = len(held.tokens) - prompt.shared_with(held.owner, held.tokens)
        if prompt.outline.turns_shared_with(held.outline):
            has_grown = prompt.outline.first_change(held.outline) is None
            return has_grown or lost < self.store.least_gain
        return lost < min(_NEGLIGIBLE, len(held.tokens) / 2) and (
            slot.is_saved or not held.outline.turns
        )

    def _worth(self, slot: Slot, prompt: Prompt) -> int:
        """Ranks a slot by what is lost if this prompt takes it."""
        if not slot.cells:
            return 1
        if not slot.prompt.tokens:
            return 0 if slot.prompt.owner == prompt.owner else 2
        is_long = len(slot.prompt.tokens) >= self.store.archive.settings.min_tokens
        return 2 if not is_long else 3 if slot.is_saved else 4

    def _surely_reusable(self, slot: Slot, prompt: Prompt) -> int:
        """Allows for a slot that can step back only to a checkpoint."""
        tokens = slot.reusable(prompt)
        steps_back = len(slot.prompt.tokens) - tokens > _NEAREST_CHECKPOINT
        return (
            max(tokens - _NEXT_CHECKPOINT, 0) if steps_back and self._saver.must_rewind else tokens
        )

    async def _free_room(self, others: list[Slot], spare: float) -> None:
        """Empties idle slots, since the server would drop them unsaved when it needs their room."""
        for slot in sorted(others, key=lambda it: it.used_at):
            if slot.cells and sum(it.cells for it in others) > spare:
                await self._saver.save(slot)
                await self._erase(slot)

    async def _give_up_control(self, prompt: Prompt) -> None:
        """Prepares for a request that may take any slot, and reuse whatever it finds there."""
        for other in [it for it in self._running if it.slot and it.slot.floor]:
            if self.store.abilities.steps_back_unsoundly:
                await other.ended.wait()
        latest = None
        if self.holds_one_prompt:
            async with self.store.best_effort("check", self.store.archive.settings.timeout):
                latest = await self.store.slots.latest()
        for slot in self._idle():
            await self._saver.save(slot)
            if not slot.is_safe_for(prompt) or (self.holds_one_prompt and slot.number != latest):
                await self._erase(slot)
            slot.prompt, slot.cells = prompt, max(slot.cells, 1)
            slot.used_at = slot.used_at or time.time()

    async def _erase(self, slot: Slot) -> bool:
        slot.prompt, slot.floor, slot.is_saved = Prompt(), math.inf, True
        async with self.store.best_effort("erase", self.store.archive.settings.timeout):
            await self.store.slots.erase(slot.number)
            slot.floor = slot.cells = 0
        return not slot.floor
