"""Sets up one launch's prompt cache: its flags before the start, and its slots after the load."""

import asyncio
import contextlib
import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import aiohttp

from launcher.catalog import specs
from launcher.catalog.entries import SLOT_FLAG, Entry, LaunchSpec
from launcher.errors import LauncherError
from launcher.llama import gguf
from launcher.llama.slots import SlotError, Slots
from launcher.memory import footprints
from launcher.memory.planner import Planner
from launcher.process.command import Command
from launcher.prompt_cache import abilities, identity, legacy, tuning
from launcher.prompt_cache.abilities import StepBack
from launcher.prompt_cache.archive import Archive
from launcher.prompt_cache.identity import Identity
from launcher.prompt_cache.lookups import PathSnapshot
from launcher.prompt_cache.pool import SlotPool
from launcher.prompt_cache.reading import PromptReader
from launcher.prompt_cache.saving import SlotSaver
from launcher.prompt_cache.speeds import Speeds
from launcher.prompt_cache.store import PromptStore, SavedPrompt
from launcher.prompt_cache.tuning import Backoff, Findings, FindingsStore, Observation, Tuning
from launcher.supervisor.warmup import LlamaServer

_PROBE_TIMEOUT = 600  # A large window takes minutes to fill on a CPU.
_MOST_RESTARTS = 3
log = logging.getLogger(__name__)


class RetuneError(LauncherError):
    """The server works, but should start again with other settings."""


class CacheSetup:
    def __init__(
        self, entry: Entry, exchange: Path, archive: Archive, known: FindingsStore, memory: Planner
    ) -> None:
        self.is_enabled = True
        self._entry = entry
        self._exchange = exchange
        self._archive = archive
        self._known = known
        self._memory = memory
        self._key = ""
        self._findings = self._stored = Findings()
        self._snapshot = PathSnapshot(0)
        self._restarts = 0
        self._is_probing = False
        self._began = time.time()

    @property
    def adds_full_window(self) -> bool:
        return self.is_enabled and self._findings.tuning.adds_full_window

    async def prepare(self, spec: LaunchSpec) -> Command:
        """Returns the command to run in place of the spec's own."""
        try:
            await asyncio.to_thread(self._archive.files.prepare)
        except OSError as error:  # llama-server would not start with a missing folder.
            self._disable(str(error))
        await asyncio.to_thread(self._look_around, spec.command)
        if self._findings.store.until > self._began:
            self._disable("its slots could not be used at its last starts")
        if not self.is_enabled:
            await self._remember()
            return specs.without_slot_flag(spec.command, self._exchange)
        wanted = self._findings.tuning
        spec = specs.with_slot_flag(spec, self._exchange) or spec
        if wanted.flags:
            spec = specs.with_flags(spec, *wanted.flags) or spec
        return wanted.applied_to(spec.command)

    def may_start_again(self, error: LauncherError) -> bool:
        """Tells whether a start failed over something that the next attempt will leave out."""
        if isinstance(error, RetuneError):
            log.info("%s: starts again %s", self._entry.id, error)
        elif self.is_enabled and SLOT_FLAG in str(error):
            self._back_off(f"its server refused {SLOT_FLAG}")
        elif self.is_enabled and self._is_probing:
            self._back_off("its server died when its slots were tried")
        elif self.adds_full_window:
            log.warning("%s: did not start with --swa-full, and tries without", self._entry.id)
            self._findings = tuning.without_full_window(self._findings)
        else:
            return False
        return True

    async def finish(self, llama: LlamaServer | None, pid: int) -> SlotPool | None:
        """Returns None if no saved prompt can be used. It may raise RetuneError."""
        if llama is None:  # It may be a router, whose own servers need their cache in RAM.
            self._findings = replace(self._findings, tuning=Tuning(uses_the_store=False))
            await self._remember()
            return None
        own = None
        try:
            own = await asyncio.to_thread(identity.identify, llama.loaded, self._snapshot)
        except OSError as error:
            log.warning("%s: its prompts will not outlive this launch: %s", self._entry.id, error)
        try:
            await self._probe(llama, own)
        except aiohttp.ClientError as error:
            raise LauncherError(f"its server broke off: {error}") from error
        except (SlotError, OSError) as error:
            self._give_up(str(error) or "its slots did not answer in time")
        seen = await self._observe(llama, pid)
        await self._tune(seen)
        found = self._findings.abilities
        if loss := tuning.loss(self._findings):
            log.warning("%s: keeps no prompt across swaps: %s. %s", self._entry.id, *loss)
            return None
        if lacking := " ".join(tuning.safe_tuning(found, seen, Tuning()).flags):
            self._give_up(f"a restore could change an answer without {lacking}")
        self._findings = replace(self._findings, store=Backoff())
        await self._remember()
        saved = await self._archive.do(lambda: self._saved_prompts(llama, own))
        has_full_window = llama.loaded.process is None or llama.settings.has_full_window
        may_sleep = llama.loaded.process is None or llama.settings.may_sleep
        speeds = self._archive.speeds.setdefault(self._key, Speeds(found.tokens_per_second))
        store = PromptStore(
            *(self._archive, self._entry.id, Slots(llama.client), self._exchange, found, speeds),
            *(own, may_sleep, has_full_window, saved),
        )
        # The probe's prompt is too short to fill a window's spare room.
        loses_window = found.drops_positions or (found.window > 0 and not has_full_window)
        must_rewind = found.step_back is StepBack.NOTHING or (
            found.step_back is StepBack.ALL_IN_COMMON and loses_window
        )
        saver = SlotSaver(store, PromptReader(llama.client, llama.media_marker), must_rewind)
        holds_one = llama.shared_context > 0 and store.needs_the_window_alone
        return SlotPool(saver, llama.total_slots, llama.context, holds_one)

    def _disable(self, why: str) -> None:
        if self.is_enabled:
            log.warning("%s: runs with no saved prompt cache: %s", self._entry.id, why)
        self.is_enabled = False

    def _back_off(self, why: str) -> None:
        self._disable(why)
        self._findings = replace(self._findings, store=self._findings.store.after_failure())

    def _give_up(self, why: str) -> NoReturn:
        self._back_off(why)
        raise RetuneError("with its own cache in RAM")

    async def _remember(self) -> None:
        if self._findings != self._stored:
            self._stored = self._findings
            await asyncio.to_thread(self._known.put, self._key, self._findings)

    def _look_around(self, command: Command) -> None:
        self._snapshot = identity.before_launch(command)
        if not self._key:
            self._key = footprints.key_for(self._entry.spec.command)
            self._findings = self._stored = self._known.get(self._key)

    async def _probe(self, llama: LlamaServer, own: Identity | None) -> None:
        loaded, wanted = llama.loaded, self._findings.tuning
        server = own.key if own else f"{loaded.build} {loaded.model_path} {wanted.adds_full_window}"
        if self._findings.probed != server:
            window = await asyncio.to_thread(_window_of, llama)
            timeout = self._archive.settings.timeout
            self._is_probing = True
            async with asyncio.timeout(_PROBE_TIMEOUT):
                found = await abilities.probe(Slots(llama.client), self._exchange, window, timeout)
            self._is_probing = False
            self._findings = replace(self._findings, probed=server, abilities=found)

    async def _observe(self, llama: LlamaServer, pid: int) -> Observation:
        it, free = llama.settings, 0
        if self._findings.needs_full_window:
            free = await self._memory.free_beside(self._entry, pid)
        context = llama.shared_context or llama.context * llama.total_slots
        flags = it.has_ram_cache, it.has_full_window, it.micro_batch
        return Observation(context, free, *flags, self._began)

    async def _tune(self, seen: Observation) -> None:
        before = self._findings.tuning
        self._findings = tuning.decide(self._findings, seen)
        await self._remember()
        after = self._findings.tuning
        if after != before and self._restarts < _MOST_RESTARTS:
            self._restarts += 1
            raise RetuneError(_describe(before, after))

    def _saved_prompts(self, llama: LlamaServer, own: Identity | None) -> list[SavedPrompt]:
        store, model, found = self._archive.files, self._entry.id, []
        outdated = 0
        command = self._entry.spec.on_port(self._entry.port).command
        with contextlib.suppress(OSError):
            for file in store.of(model) if own else ():
                assert own
                if file.is_legacy and legacy.is_valid(file, command, llama.loaded, own):
                    file = legacy.upgrade(file, store, model, own.key)
                if file.key != own.key:
                    outdated += 1
                elif label := file.label():
                    found.append(SavedPrompt(file, label))
                else:
                    log.warning("%s: a saved prompt cache is damaged, and is removed", model)
                    file.remove()
        if outdated:
            why = "its files, its build or its cache's flags have changed"
            log.info("%s: cannot use %d of its saved prompts, since %s", model, outdated, why)
        return found


def _window_of(llama: LlamaServer) -> int:
    """Returns the sliding window that the model's header gives, if a prompt can outgrow it."""
    process, name = llama.loaded.process, llama.loaded.model_path
    try:
        fields = gguf.metadata(identity.reach(process, name) if process else Path(name))
    except (gguf.GgufError, OSError):
        return 0
    window = int(gguf.model_number(fields, "attention.sliding_window"))
    return window if window + abilities.MARGIN < llama.context else 0


def _describe(before: Tuning, after: Tuning) -> str:
    if after.adds_full_window and not before.adds_full_window:
        return "with --swa-full, without which this build reuses nothing of a saved prompt"
    if after.flags:
        return f"with {' '.join(after.flags)}, without which a restore could change an answer"
    return "with saved prompts" if after.uses_the_store else "with its own cache in RAM"
