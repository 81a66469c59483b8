"""Lets a request into llama-server once there is room for it, and its prompt cache is in place."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

import aiohttp

from launcher.activity.records import Record
from launcher.chat import codec, streaming
from launcher.chat.types import Json, Request
from launcher.errors import ApiError, ClientGoneError
from launcher.llama import errors
from launcher.prompt_cache import misses
from launcher.prompt_cache.archive import Archive
from launcher.prompt_cache.misses import Comparison
from launcher.prompt_cache.pool import Placement, SlotPool
from launcher.prompt_cache.prompts import Prompt, Variant
from launcher.prompt_cache.reading import PromptReader
from launcher.supervisor.room import Room
from launcher.supervisor.warmup import LlamaServer

_CHATS = ("/v1/chat/completions", "/chat/completions")
_COMPLETIONS = ("/v1/completions", "/completions", "/completion")
_TOKENS_IN_A_MEDIUM = 1024  # Only the server knows, and this is usual.
_BYTES_IN_A_TOKEN = 3
_QUOTED_TOKENS = 16
_COUNT_WITHIN = 0.5


@dataclass(frozen=True)
class Job:
    """Describes a request that takes a slot."""

    path: str
    request: Request  # It is empty unless the body is JSON.
    size: int
    variant: Variant | None = None  # This applies the fixups, if the request has had any.
    may_run_again: bool = False
    needs_all_room: bool = False

    @property
    def is_chat(self) -> bool:
        messages = self.request.get("messages")
        is_list = isinstance(messages, list) and all(isinstance(it, dict) for it in messages)
        return self.path in _CHATS and is_list

    @property
    def takes_one_slot(self) -> bool:
        """Tells whether `id_slot` can be added. Other routes drop it, and lists take several."""
        is_single = streaming.is_single(self.request) and self.request.get("id_slot", -1) == -1
        is_text = self.path in _COMPLETIONS and isinstance(self.request.get("prompt"), str)
        is_infill = self.path == "/infill" and bool(self.request)
        return is_single and (self.is_chat or is_text or is_infill)

    def with_turns_edited(self) -> Variant:
        request = self.request
        return self.variant or (lambda edit: request | {"messages": edit(request["messages"])})


class Admission:
    def __init__(
        self,
        model: str,
        llama: LlamaServer,
        archive: Archive,
        is_cached: bool,
        pool: SlotPool | None,
    ) -> None:
        """A model that `is_cached` has no `pool` if its build cannot use saved prompts."""
        self.pool = pool
        self._model = model
        self._llama = llama
        self._archive = archive
        self._is_cached = is_cached
        self._reader = PromptReader(llama.client, llama.media_marker)
        self._is_shared = llama.shared_context > 0
        self._room = Room(llama.shared_context or llama.context)
        self._in_the_server: list[Record] = []  # It serves them in this order.

    @contextlib.asynccontextmanager
    async def admitted(self, job: Job, record: Record) -> AsyncIterator[Json]:
        """Gives the fields to add to the request, which runs inside the block."""
        self._is_shared |= job.needs_all_room  # It was crowded out, whatever the flags say.
        prompt = await self._read(job, record.caller)
        is_declined = job.request.get("cache_prompt") is False
        comparison = None if is_declined else await self._compare(prompt, record)
        record.begin_waiting()
        async with (
            self.pool.after_shared_opening(prompt) if self.pool else contextlib.nullcontext(),
            self._room.reserved(self._room_for(job, prompt)),
        ):
            record.end_waiting()
            fields = self._seed(job, record)
            if self.pool is None:
                async with self._running(job, Placement(prompt), record):
                    yield fields
                self._explain(comparison, Placement(prompt), record)
                return
            began = time.monotonic()
            placement = await self.pool.place(prompt, job.takes_one_slot, self._spare)
            if placement.restored:
                record.loading += time.monotonic() - began
            else:  # It waited for the slot, perhaps while another conversation was saved.
                record.queued += time.monotonic() - began
            if placement.slot and self._llama.total_slots > 1:
                fields["id_slot"] = placement.slot.number
            if placement.must_start_afresh:
                fields["cache_prompt"] = False
            failure = None
            try:
                async with self._running(job, placement, record):
                    yield fields
            except ApiError as error:
                failure = error
                raise
            finally:
                self._release(self.pool, placement, record, failure)
                self._explain(comparison, placement, record)

    @contextlib.asynccontextmanager
    async def _running(self, job: Job, placement: Placement, record: Record) -> AsyncIterator[None]:
        """Notes what the server does not tell: a wait for a slot, and a cancelled prompt's size."""
        slots, length = self._llama.total_slots, len(placement.prompt.tokens)
        record.usage.expected = (length, min(placement.expected, length)) if length else None
        self._in_the_server.append(record)
        if len(self._in_the_server) > slots > 0:
            record.begin_waiting()
        try:
            yield
        except (asyncio.CancelledError, GeneratorExit, ClientGoneError):
            if job.takes_one_slot and not (length or record.usage.is_known):
                await self._count_afterwards(job, record)
            raise
        finally:
            self._in_the_server.remove(record)
            for each in self._in_the_server[:slots]:
                each.end_waiting()

    async def _count_afterwards(self, job: Job, record: Record) -> None:
        async def count() -> None:
            variant = job.with_turns_edited() if job.is_chat else None
            with contextlib.suppress(aiohttp.ClientError, OSError):
                async with asyncio.timeout(_COUNT_WITHIN):
                    prompt = await self._reader.read(job.request, b"", variant)
                record.usage.expected = len(prompt.tokens), 0

        try:
            await asyncio.shield(counting := asyncio.create_task(count()))
        except asyncio.CancelledError:  # A failed write is followed by a cancellation.
            await counting
            raise

    def _spare(self) -> float:
        return self._room.spare if self._is_shared else math.inf

    async def _read(self, job: Job, owner: bytes) -> Prompt:
        request = job.request
        if self.pool:
            await self.pool.notice_sleep()
        if request.get("lora"):  # What other scales have computed is of no use to anyone else.
            return Prompt(owner + codec.dumps(request["lora"]))
        is_long = job.size >= min(self._archive.settings.min_tokens, self._room.capacity // 8)
        if is_long and job.takes_one_slot and (self._is_cached or self._is_shared):
            variant = job.with_turns_edited() if job.is_chat else None
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                prompt = await self._reader.read(request, owner, variant)
                # The server refuses a longer one, which must not displace anything.
                if len(prompt.tokens) < self._llama.context:
                    return prompt
        return Prompt(owner)

    def _room_for(self, job: Job, prompt: Prompt) -> int:
        """Counts the prompt and a likely reply, which may be far longer or have no limit at all."""
        capacity, slots = self._room.capacity, self._llama.total_slots
        if job.needs_all_room or (self.pool and self.pool.holds_one_prompt and prompt.tokens):
            return capacity
        if not self._is_shared or "embed" in job.path or "rerank" in job.path:
            return 0
        length = len(prompt.tokens) + _TOKENS_IN_A_MEDIUM * len(prompt.media)
        length = length or job.size // _BYTES_IN_A_TOKEN
        likely = max(capacity // slots - length, capacity // (2 * slots))
        limit = streaming.token_limit(job.request)
        return length + (likely if limit is None else min(likely, limit))

    def _seed(self, job: Job, record: Record) -> Json:
        """With a seed, a reply that is crowded out starts the same way when it is run again."""
        is_open = job.request.get("seed") in (None, -1) and not self._llama.settings.has_seed
        is_needed = self._is_shared and job.may_run_again and job.takes_one_slot
        return {"seed": record.seed} if is_open and is_needed else {}

    def _release(
        self, pool: SlotPool, placement: Placement, record: Record, failure: ApiError | None
    ) -> None:
        reused, read, cells = record.usage.slot_use() or (0, 0, 0)
        is_lost = failure is not None and failure.code == errors.CROWDED
        status, record.upstream_status = record.upstream_status, 0
        pool.release(
            placement, cells, was_refused=status == 501 or 400 <= status < 500, is_lost=is_lost
        )
        pool.store.speeds.prefilled(read - reused, record.usage.milliseconds()[0] / 1000)
        self._archive.metrics.prefill_saved[self._model] += (
            reused / pool.store.speeds.tokens_per_second
        )

    async def _compare(self, prompt: Prompt, record: Record) -> Comparison | None:
        if not self._is_cached or len(prompt.tokens) < max(self._archive.settings.min_tokens, 1):
            return None
        saved = self.pool.store.saved if self.pool else ()
        known = self._archive.recent.of(self._model) + [
            Prompt(it.label.owner, it.tokens, it.label.outline)
            for it in saved
            if it.label.owner is not None and not it.label.is_opening
        ]
        comparison = Comparison.with_closest(prompt, known)
        if (at := comparison.first_difference) is not None and comparison.earlier:
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                for name, each in (("before", comparison.earlier), ("now", prompt)):
                    near = each.tokens[max(at - _QUOTED_TOKENS, 0) : at + _QUOTED_TOKENS]
                    text = await self._llama.client.detokenize([it for it in near if it >= 0])
                    record.first_difference[name] = text
        return comparison

    def _explain(self, comparison: Comparison | None, placement: Placement, record: Record) -> None:
        if comparison is None or not (use := record.usage.slot_use()):
            return
        was_in_place = self.pool is None or placement.expected > use[0]
        cause = misses.IMPOSSIBLE if was_in_place else misses.EVICTED
        cause = misses.TOO_SLOW if placement.skipped_a_slow_restore else cause
        cause = comparison.cause(use[0], cause)
        record.notes["miss"] = [cause] if cause else []
        record.notes["restored"] = [f"{placement.restored} tokens"] if placement.restored else []
        self._archive.recent.note(self._model, comparison.prompt, comparison.earlier)
