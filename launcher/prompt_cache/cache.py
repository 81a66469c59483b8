"""Saves one launch's slots before it stops, and restores them into the next before it serves."""

import asyncio
import contextlib
import functools
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import aiohttp

from launcher.chat import codec
from launcher.config.schema import PromptCache
from launcher.llama.slots import SlotError, Slots
from launcher.process.command import Command
from launcher.prompt_cache import files, identity, legacy
from launcher.prompt_cache.conversations import Conversations, ServedRequest
from launcher.prompt_cache.files import Files, Saved
from launcher.prompt_cache.health import MISSES_TO_GIVE_UP, CacheHealth, should_have_reused
from launcher.prompt_cache.identity import Identity, Loaded
from launcher.prompt_cache.lookups import PathSnapshot

BRING_BACK_TIMEOUT = 3
_TIME_ROUNDING = 2  # A file system may take this many seconds off a file's time.
_NOT_REUSED = (
    "it reuses nothing of a restored prompt. A sliding-window model such as gpt-oss needs "
    "--swa-full for that; for a hybrid one there is no flag"
)
T = TypeVar("T")
log = logging.getLogger(__name__)


class Archive:
    """Holds what outlives the launches. One thread does the disk work, to keep it in order."""

    def __init__(self, settings: PromptCache, root: Path) -> None:
        self.configure(settings, root)
        self.health: dict[tuple[str, str], CacheHealth] = {}
        self._thread = ThreadPoolExecutor(1, "prompts")

    def configure(self, settings: PromptCache, root: Path) -> None:
        self.settings, self.files = settings, Files(root, settings.max_size)

    def do(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    def do_later(self, model: str, work: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                work()
            except OSError as error:
                log.warning("%s: cannot keep its prompt cache: %s", model, error)

        self._thread.submit(guarded)

    async def close(self) -> None:
        await asyncio.to_thread(self._thread.shutdown)


class LaunchCache:
    def __init__(self, archive: Archive, model: str, exchange: Path, launch: PathSnapshot) -> None:
        """`exchange` is the server's --slot-save-path, and `launch` is from before its start."""
        self._archive = archive
        self._model = model
        self._exchange = exchange
        self._slots: Slots | None = None
        self._launch = launch
        self._identity: Identity | None = None
        self._health = CacheHealth()
        self._conversations = Conversations(0)
        # The restored requests wait here until the first long request shows if they are reused.
        self._unjudged: list[ServedRequest] = []
        # This is a restored request, and its continuation that reused nothing.
        self._suspect: tuple[ServedRequest, ServedRequest] | None = None
        self._oldest_saved = math.inf
        self.is_restoring = False
        # The check runs while the weights load, and brings the files into the page cache.
        self._intact = archive.do(self._check_files)

    async def restore(self, slots: Slots, command: Command, loaded: Loaded) -> None:
        async with self._best_effort("restore or save"):
            self._identity = await asyncio.to_thread(identity.identify, loaded, self._launch)
        if (own := self._identity) is None:
            return
        self._slots, self._conversations = slots, Conversations(slots.count)
        self._health = self._archive.health.setdefault((self._model, own.key), CacheHealth())
        if self._health.is_useless:
            return
        began, tokens = time.monotonic(), 0
        async with self._best_effort("restore"):
            intact = await self._intact
            valid = [it for it in intact if it.key == own.key]
            if not valid and (old := [it for it in intact if it.is_legacy]):
                valid = await self._archive.do(lambda: self._upgrade(old, command, loaded, own))
            for saved in valid:
                if saved.number < slots.count:
                    tokens += await self._restore_one(slots, saved)
        if tokens:
            log.info(
                "%s: restored %d tokens in %.2f s", self._model, tokens, time.monotonic() - began
            )

    def note(self, served: ServedRequest) -> None:
        if b'"lora"' in served.body and (codec.loads_object(served.body) or {}).get("lora"):
            self.adapters_changed()
        at_most = served.total or len(served.body)
        if self._slots is None or at_most < self._archive.settings.min_tokens:
            return
        earlier = next(filter(served.continues, self._unjudged), None)
        if earlier and served.cached:
            self._health.misses = 0
        elif earlier and served.total:
            self._suspect = earlier, served
        self._unjudged = []
        self._conversations.note(served)

    def adapters_changed(self) -> None:
        """Gives up saving, since the next launch would use the slots with other scales."""
        if self._identity:
            log.info("%s: its adapters' scales have changed, so it saves no prompt", self._model)
        self._identity = None

    async def save(self) -> None:
        slots = self._slots
        if slots is None or self._identity is None or self._health.is_useless:
            return
        began, tokens = time.monotonic(), 0
        async with self._best_effort("save"):
            if await slots.are_asleep():
                return
            await asyncio.to_thread(self._identity.confirm)
            await self._judge(slots)
            used, are_all_idle = ([], False) if self._health.is_useless else await slots.used()
            for slot in used:
                tokens += await self._save_one(slots, slot)
            # For a later request, such as a title, llama-server moves a prompt out of its slot.
            for displaced in self._conversations.unsaved() if are_all_idle else ():
                if not self._health.may_bring_back:
                    break
                if (holder := await self._bring_back(slots, displaced)) is not None:
                    tokens += await self._save_one(slots, holder, displaced)
        if tokens:
            log.info("%s: saved %d tokens in %.2f s", self._model, tokens, time.monotonic() - began)

    def discard(self) -> None:
        """Removes every saved file of this model."""
        store = self._archive.files
        self._archive.do_later(self._model, lambda: store.forget(self._model))

    def _check_files(self) -> list[Saved]:
        intact = []
        with contextlib.suppress(OSError):
            for saved in self._archive.files.of(self._model):
                if saved.is_intact():
                    intact.append(saved)
                else:
                    log.warning("%s: a saved prompt cache is damaged, and is removed", self._model)
                    saved.remove()
        return intact

    def _upgrade(
        self, old: list[Saved], command: Command, loaded: Loaded, own: Identity
    ) -> list[Saved]:
        valid = (it for it in old if legacy.is_valid(it, command, loaded, own))
        return [self._archive.files.upgrade(self._model, it, own.key) for it in valid]

    async def _restore_one(self, slots: Slots, saved: Saved) -> int:
        try:
            with files.lent(saved, self._exchange) as name:
                self.is_restoring = True  # It stays set if the restore kills the server.
                tokens = await slots.restore(saved.number, name)
        except SlotError as error:
            self.is_restoring = False
            if error.is_unsupported:
                raise
            log.warning("%s: a saved prompt cache was refused: %s", self._model, error)
            self._archive.do_later(self._model, saved.remove)
            return 0
        self.is_restoring = False
        latest = self._health.saved.get(saved.number)
        self._conversations.restored(saved.number, tokens, latest)
        self._unjudged += [latest] if latest else []
        return tokens

    async def _save_one(self, slots: Slots, slot: int, served: ServedRequest | None = None) -> int:
        """Returns the slot's length in tokens, or 0 if it is not kept."""
        store, written = self._archive.files, files.fresh_name(self._exchange)
        # The size is known only afterwards. The last one is the best guess.
        likely = max((it.size for it in store.of(self._model)), default=0)
        # The latest conversation is saved first, and must not make way for the others.
        if not await asyncio.to_thread(store.make_room, likely, self._oldest_saved):
            raise OSError(f"the disk of {store.root} is nearly full")
        with contextlib.ExitStack() as unless_kept:
            unless_kept.callback(written.unlink, missing_ok=True)
            written.touch(mode=0o600)
            tokens, size = await slots.save(slot, written.name)
            if tokens < max(self._archive.settings.min_tokens, 1):
                return 0
            if written.stat().st_size < size or not size:
                raise OSError(f"the server did not write it whole to {self._exchange}")
            if size > store.max_size:
                log.warning("%s: a prompt cache of %d MiB is over maxSize", self._model, size >> 20)
                return 0
            if (place := self._conversations.saved(tokens, served)) is None:
                return 0
            unless_kept.pop_all()
        number, served = place
        self._health.saved[number] = served
        used_at = served.at if served else min(self._oldest_saved, time.time())
        self._oldest_saved = min(self._oldest_saved, used_at - _TIME_ROUNDING)
        assert self._identity
        key = self._identity.key
        keep = functools.partial(store.keep, self._model, key, number, written, used_at)
        self._archive.do_later(self._model, keep)
        return tokens

    async def _bring_back(self, slots: Slots, served: ServedRequest) -> int | None:
        """Has the server load a displaced prompt again, and returns the slot that holds it."""
        began, is_back = time.monotonic(), False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(BRING_BACK_TIMEOUT):
                is_back = await slots.bring_back(served.path, served.body)
        used, _ = await slots.used()
        self._health.tried_to_bring_back(is_back, time.monotonic() - began)
        if not is_back:
            log.info("%s: the server no longer holds one of its earlier prompts", self._model)
        return used[0] if is_back and used else None

    async def _judge(self, slots: Slots) -> None:
        """Gives up on a server that takes a saved prompt in, and then reuses none of it."""
        if self._suspect and await should_have_reused(slots.client, *self._suspect):
            self._health.misses += 1
            if self._health.misses >= MISSES_TO_GIVE_UP:
                self._give_up(_NOT_REUSED)

    def _give_up(self, why: str) -> None:
        log.warning("%s: its prompt cache is no longer saved: %s", self._model, why)
        self._health.is_useless = True
        self.discard()

    @contextlib.asynccontextmanager
    async def _best_effort(self, verb: str) -> AsyncIterator[None]:
        seconds = self._archive.settings.timeout
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            self.is_restoring = False
            log.warning("%s: cannot %s its prompt cache in %g s", self._model, verb, seconds)
        except (SlotError, aiohttp.ClientError, OSError) as error:
            if isinstance(error, SlotError) and error.is_unsupported:
                self._give_up(
                    f"the server cannot ({error}). If it has a projector, try --no-mmproj"
                )
            else:
                log.warning("%s: cannot %s its prompt cache: %s", self._model, verb, error)
