"""Calls the routes that fill a slot, write its prompt cache to a file, and read it back.

No call has a time limit, since the caller knows how large the slot is.
"""

import math
from dataclasses import dataclass
from typing import Any

import aiohttp

from launcher.chat import codec, sse
from launcher.chat.types import Json
from launcher.llama.client import LlamaClient, error_message

_UNLIMITED = aiohttp.ClientTimeout()


class SlotError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message or f"HTTP {status}")
        self.is_unsupported = status in (404, 501)


@dataclass(frozen=True)
class Prefill:
    reused: int
    computed: int
    seconds: float


@dataclass(frozen=True)
class Slots:
    client: LlamaClient

    async def are_asleep(self) -> bool:
        """Tells whether the server sleeps. Its slots are then empty, and listing them wakes it."""
        async with self.client.request("GET", "/props") as response:
            return (codec.loads_object(await response.read()) or {}).get("is_sleeping") is True

    async def busy(self) -> set[int]:
        return {it["id"] for it in await self._list() if it.get("is_processing")}

    async def latest(self) -> int | None:
        """Returns the slot that was last given a task."""
        tasks = {it.get("id_task", -1): it["id"] for it in await self._list()}
        return tasks.get(max(tasks, default=0))

    async def prefill(
        self, slot: int, prompt: Any, at_most: float, afresh: bool = False
    ) -> Prefill | None:
        """Leaves just this prompt in the slot, which steps back if it held more.

        It gives up and returns None if the server would have to compute over `at_most` tokens.
        """
        request = {"prompt": prompt, "id_slot": slot, "n_predict": 0}
        request |= {"cache_prompt": False} if afresh else {}
        body = codec.dumps(request | {"stream": True, "return_progress": True})
        framer = sse.Framer()
        last: Json = {}
        async with self.client.request("POST", "/completion", body, _UNLIMITED) as response:
            if response.status != 200:
                raise await _error_in(response)
            async for data in response.content.iter_any():
                for event in sse.parse(framer.feed(data)):
                    last = codec.loads_object(event.data) or last
                    progress = last.get("prompt_progress") or {}
                    if progress.get("total", 0) - progress.get("cache", 0) > at_most:
                        return None
        match last.get("timings"):
            case {"cache_n": int(reused), "prompt_n": int(computed), "prompt_ms": milliseconds}:
                return Prefill(max(reused, 0), computed, (milliseconds or 0) / 1000)
        raise SlotError(500, error_message(last))

    async def reset(self, slot: int) -> None:
        """Drops what a restore would leave in place: checkpoints, and a draft model's state."""
        await self.prefill(slot, ".", math.inf, afresh=True)  # An erase may keep the checkpoints.
        await self.erase(slot)

    async def save(self, slot: int, filename: str) -> tuple[int, int]:
        """Returns the tokens and the bytes written."""
        reply = await self._act(slot, "save", filename)
        return reply.get("n_saved") or 0, reply.get("n_written") or 0

    async def restore(self, slot: int, filename: str) -> None:
        await self._act(slot, "restore", filename)

    async def erase(self, slot: int) -> None:
        await self._act(slot, "erase", "")

    async def _list(self) -> list[Json]:
        """A server with --no-slots lists none."""
        async with self.client.request("GET", "/slots", timeout=_UNLIMITED) as response:
            body = await response.read()
        try:
            return [it for it in codec.loads(body) if isinstance(it["id"], int)]
        except (ValueError, TypeError, KeyError):
            return []

    async def _act(self, slot: int, action: str, filename: str) -> Json:
        path, body = f"/slots/{slot}?action={action}", codec.dumps({"filename": filename})
        async with self.client.request("POST", path, body, _UNLIMITED) as response:
            if response.status != 200:
                raise await _error_in(response)
            return codec.loads_object(await response.read()) or {}


async def _error_in(response: aiohttp.ClientResponse) -> SlotError:
    reply = codec.loads_object(await response.read()) or {}
    return SlotError(response.status, error_message(reply))
