"""Saves one launch's slots to the model's files, finds a file by prefix, and restores it.

No method raises. A fault is logged, and costs only a prefill.
"""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from launcher.llama.slots import SlotError, Slots
from launcher.prompt_cache import files
from launcher.prompt_cache.abilities import Abilities
from launcher.prompt_cache.archive import Archive
from launcher.prompt_cache.files import Label, SlotFile
from launcher.prompt_cache.identity import Identity
from launcher.prompt_cache.prompts import Prompt, Tokens, as_tokens, common_length
from launcher.prompt_cache.speeds import Speeds

_NEAR = 256  # A sliding window keeps at least this many positions more than it needs.
log = logging.getLogger(__name__)


@dataclass(eq=False)
class SavedPrompt:
    file: SlotFile
    label: Label
    writing: "asyncio.Future[None] | None" = None
    tokens: Tokens = field(init=False)

    def __post_init__(self) -> None:
        self.tokens = as_tokens(self.label.tokens)

    def shared_with(self, prompt: Prompt) -> int:
        if self.label.owner is not None:
            return prompt.shared_with(self.label.owner, self.tokens)
        # A prompt of format 1 goes to whoever shows that they know most of it.
        shared = common_length(prompt.tokens, self.tokens)
        return shared if 2 * shared > len(self.tokens) else 0


@dataclass
class PromptStore:
    archive: Archive
    model: str
    slots: Slots
    exchange: Path  # This is the server's --slot-save-path.
    abilities: Abilities
    speeds: Speeds
    # Without it there is no telling what was loaded, so no file may outlive the launch.
    identity: Identity | None
    may_sleep: bool
    has_full_window: bool  # It runs with --swa-full, or it may.
    saved: list[SavedPrompt]
    has_timed_out: bool = False
    _own_key: str = field(default_factory=lambda: os.urandom(12).hex())

    @property
    def is_usable(self) -> bool:
        """Tells whether files can be trusted. A sleeping server may wake up to other weights."""
        return self.identity is not None or not self.may_sleep

    @property
    def keeps_spare_window(self) -> bool:
        """Tells whether a file has whatever positions are still there before a sliding window."""
        found = self.abilities
        return found.window > 0 and not (self.has_full_window or found.drops_positions)

    @property
    def needs_the_window_alone(self) -> bool:
        """Tells whether slots that share a context would harm each other's windows.

        A state with spare positions fills the window's cache, so it cannot be loaded beside another
        slot. With --swa-full, one slot overwrites positions that another then steps back into.
        """
        return self.keeps_spare_window or (self.abilities.has_window and self.has_full_window)

    def can_step_back(self, saved: SavedPrompt) -> bool:
        return self.abilities.can_step_back(saved.label.cells, saved.file.size)

    def reusable(self, saved: SavedPrompt, prompt: Prompt) -> int:
        """Counts the tokens that the server would reuse, soundly, after restoring this file."""
        shared, length = saved.shared_with(prompt), len(saved.tokens)
        if self.can_step_back(saved):
            return shared
        is_extended = shared == length < len(prompt.tokens)
        # Without --swa-full, the server itself checks that it has the window that it needs.
        is_near = self.keeps_spare_window and length - shared < _NEAR
        return shared if saved.label.is_exact and (is_extended or is_near) else 0

    async def best_for(self, prompt: Prompt, room: int) -> tuple[SavedPrompt | None, int]:
        """Returns the file that saves the most time, and its reusable tokens. It counts as used."""
        if not (prompt.tokens and self.is_usable):
            return None, 0
        await self._forget_missing()
        offers = [(it, self.reusable(it, prompt)) for it in self.saved if it.label.cells <= room]
        offers = [(it, tokens) for it, tokens in offers if tokens >= self.least_gain]
        if not offers:
            return None, 0
        best, tokens = max(offers, key=lambda it: self.speeds.gain(it[1], it[0].file.size))
        self._touch(best)
        return best, tokens

    @property
    def least_gain(self) -> int:
        return max(self.archive.settings.min_tokens // 4, 1)

    async def holds(self, prompt: Prompt) -> bool:
        await self._forget_missing()
        for saved in self.saved:
            is_whole = self.can_step_back(saved) or len(saved.tokens) == len(prompt.tokens)
            if is_whole and saved.shared_with(prompt) == len(prompt.tokens):
                self._touch(saved)
                return True
        return False

    async def has_room_for(self, cells: int, used_at: float) -> bool:
        """Frees the room for a file, if it is worth keeping. Newer files do not make way."""
        size, store = self.abilities.size_of(cells), self.archive.files
        if size > store.max_size:
            log.warning("%s: a prompt cache of %d MiB is over maxSize", self.model, size >> 20)
            return False
        if not (self.is_usable and self.speeds.approve(cells, size)):
            return False
        async with self.best_effort("save", self.archive.settings.timeout):
            await self.archive.do(store.prepare)  # The owner may delete the folder at any time.
            if await self.archive.do(lambda: store.make_room(size, used_at)):
                return True
            log.info("%s: there is no room in %s for another prompt", self.model, store.root)
        return False

    async def save(
        self, slot: int, prompt: Prompt, used_at: float, is_rewound: bool, is_opening: bool = False
    ) -> SavedPrompt | None:
        """Saves a slot that should begin with `prompt`, or with a part if it was cut short."""
        written, began = files.fresh_name(self.exchange), time.monotonic()
        likely_size = self.abilities.size_of(len(prompt.tokens))
        async with self.best_effort("save", self._limit(len(prompt.tokens), likely_size)):
            with contextlib.ExitStack() as unless_kept:
                await self._confirm_identity()
                written.touch(mode=0o600)
                unless_kept.callback(written.unlink, missing_ok=True)
                cells, size = await self.slots.save(slot, written.name)
                if not 0 < size <= written.stat().st_size:
                    raise OSError(f"the server did not write it whole to {self.exchange}")
                self.speeds.moved(size, time.monotonic() - began)
                self.archive.metrics.cache_bytes[self.model, "written"] += size
                tokens = prompt.tokens[:cells]
                if not await self._is_worth_keeping(written, tokens):
                    return None
                is_exact = is_rewound or (cells <= len(prompt.tokens) and not prompt.media)
                facts = tokens.tobytes(), cells, is_exact, is_opening, prompt.outline
                unless_kept.pop_all()
                return self._keep(written, size, used_at, Label(self.model, prompt.owner, *facts))
        return None

    async def restore(self, slot: int, saved: SavedPrompt, is_alone: bool, is_used: bool) -> bool:
        began, file = time.monotonic(), saved.file
        async with self.best_effort("restore", self._limit(saved.label.cells, file.size)):
            await self._confirm_identity()
            if saved not in self.saved:
                return False
            if saved.writing:
                await asyncio.shield(saved.writing)
            if not await asyncio.to_thread(file.is_intact):
                self.remove(saved)
                raise OSError("the file is damaged, and is removed")
            if is_used:
                await self.slots.reset(slot)
            try:
                with files.lent(file, self.exchange) as name:
                    await self.slots.restore(slot, name)
            except (SlotError, aiohttp.ClientError) as error:
                # A file that kills its server must go. One that lacked only room may stay.
                if is_alone or not isinstance(error, SlotError):
                    self.remove(saved)
                raise
            seconds = time.monotonic() - began
            self.speeds.moved(file.size, seconds)
            self.archive.metrics.cache_bytes[self.model, "read"] += file.size
            log.info("%s: restored %d tokens in %.2f s", self.model, saved.label.cells, seconds)
            return True
        return False

    def remove_earlier_states(self, prompt: Prompt, turn: int | None) -> None:
        """Removes what a conversation that has just been saved has outgrown.

        `turn` is where its next user turn will go on from, unless its files can step back.
        """

        def is_prefix(old: SavedPrompt) -> bool:
            return old.tokens == prompt.tokens[: len(old.tokens)]

        def is_earlier(old: SavedPrompt) -> bool:
            before, after = old.label.outline, prompt.outline
            if not before.turns:
                return is_prefix(old) and len(old.tokens) < len(prompt.tokens) - 1
            return len(after.turns) > len(before.turns) and after.first_change(before) is None

        own = (it for it in self.saved if it.label.owner in (None, prompt.owner))
        earlier = [it for it in own if is_earlier(it) and not it.label.is_opening]
        needed = []
        if turn is not None:
            # The last turns may be a side request's, so the state before them stays too.
            prefixes = sorted(filter(is_prefix, earlier), key=lambda it: len(it.tokens))
            needed = prefixes[-1:] + [it for it in prefixes if len(it.tokens) <= turn][-1:]
        for old in earlier:
            if old not in needed:
                self.remove(old)

    def remove(self, saved: SavedPrompt) -> None:
        self.saved = [it for it in self.saved if it is not saved]
        self.archive.do_later(self.model, saved.file.remove)

    def disown(self, why: str) -> None:
        """Stops using the files so far, and keeps none of the later ones past this launch."""
        if self.identity:
            log.info("%s: its prompts will not outlive this launch: %s", self.model, why)
        self.close()
        self.identity, self.saved = None, []

    def close(self) -> None:
        for saved in self.saved if self.identity is None else ():
            self.remove(saved)

    @contextlib.asynccontextmanager
    async def best_effort(self, verb: str, seconds: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            self.has_timed_out = True
            log.warning("%s: cannot %s a prompt cache in %.0f s", self.model, verb, seconds)
        except (SlotError, aiohttp.ClientError, OSError) as error:
            log.warning("%s: cannot %s a prompt cache: %s", self.model, verb, error)

    def _limit(self, cells: int, size: int) -> float:
        return self.archive.settings.timeout + self.speeds.allowance(cells, size)

    async def _confirm_identity(self) -> None:
        try:
            if self.identity:
                await asyncio.to_thread(self.identity.confirm)
        except OSError as error:
            self.disown(str(error))
            raise

    async def _is_worth_keeping(self, written: Path, tokens: Tokens) -> bool:
        """Checks the file too, since the server may have emptied the slot or shifted it."""
        text = tokens[: next((at for at, it in enumerate(tokens) if it < 0), None)]
        return len(tokens) >= max(self.archive.settings.min_tokens, 1) and (
            not self.abilities.shows_tokens
            or await asyncio.to_thread(files.begins_with, written, text)
        )

    def _keep(self, written: Path, size: int, used_at: float, label: Label) -> SavedPrompt:
        store, key = self.archive.files, self.identity.key if self.identity else self._own_key
        new = SavedPrompt(SlotFile(store.new_path(self.model, key), size, used_at), label)

        def keep() -> None:
            store.keep(written, new.file, label)

        def remove_other_keys() -> None:
            for file in store.of(self.model):
                if file.key != key:
                    file.remove()

        new.writing = self.archive.do_later(self.model, keep)
        if self.identity:
            self.archive.do_later(self.model, remove_other_keys)
        self.saved.append(new)
        log.info("%s: saved %d tokens in %d MiB", self.model, label.cells, size >> 20)
        return new

    def _touch(self, saved: SavedPrompt) -> None:
        now = time.time()

        def touch() -> None:
            with contextlib.suppress(FileNotFoundError):
                os.utime(saved.file.path, (now, now))

        self.archive.do_later(self.model, touch)

    async def _forget_missing(self) -> None:
        """Files go when the store is trimmed or cleared, and the owner may delete them too."""
        kept = [it for it in self.saved if it.writing is None or it.writing.done()]
        async with self.best_effort("find", self.archive.settings.timeout):
            gone = await asyncio.to_thread(lambda: [it for it in kept if not it.file.path.exists()])
            self.saved = [it for it in self.saved if it not in gone]
