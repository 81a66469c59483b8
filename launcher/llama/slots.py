"""Calls the `/slots` routes, which write a slot's prompt cache to a file and read it back."""

import asyncio
from dataclasses import dataclass

import aiohttp

from launcher.chat import codec, sse
from launcher.llama.client import LlamaClient, error_message

_IDLE_POLL, _IDLE_POLLS = 0.05, 30
_UNLIMITED = aiohttp.ClientTimeout()  # The caller has one deadline for all of its calls.


class SlotError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message or f"HTTP {status}")
        self.is_unsupported = status in (404, 501)


@dataclass(frozen=True)
class Slots:
    client: LlamaClient
    count: int

    async def are_asleep(self) -> bool:
        """Tells whether the server sleeps. Its slots are then empty, and listing them wakes it."""
        async with self.client.request("GET", "/props") as response:
            return (codec.loads_object(await response.read()) or {}).get("is_sleeping") is True

    async def used(self) -> tuple[list[int], bool]:
        """Returns the idle slots that have been used, the latest first, and whether all are idle.

        A request that has just been cancelled is given a moment to end.
        """
        for _ in range(_IDLE_POLLS):
            async with self.client.request("GET", "/slots", timeout=_UNLIMITED) as response:
                body = await response.read()
            try:
                slots = codec.loads(body)
                tasks = {
                    int(it["id"]): int(it.get("id_task", -1))
                    for it in slots
                    if not it.get("is_processing")
                }
            except (ValueError, TypeError, KeyError, AttributeError):
                return list(range(self.count)), True  # A server with --no-slots does not list them.
            if len(tasks) == len(slots):
                break
            await asyncio.sleep(_IDLE_POLL)
        used = sorted((it for it in tasks if tasks[it] >= 0), key=tasks.__getitem__, reverse=True)
        return used, len(tasks) == len(slots)

    async def save(self, slot: int, filename: str) -> tuple[int, int]:
        """Returns the tokens and the bytes written."""
        tokens, size = await self._act(slot, "save", filename, "n_saved", "n_written")
        return tokens, size

    async def restore(self, slot: int, filename: str) -> int:
        (tokens,) = await self._act(slot, "restore", filename, "n_restored")
        return tokens

    async def bring_back(self, path: str, body: bytes) -> bool:
        """Repeats a request, so that the server moves its prompt from RAM back into a slot.

        Returns False as soon as the server shows that it would have to process the prompt again.
        """
        brief = dict.fromkeys(("max_tokens", "max_completion_tokens", "n_predict", "n"), 1)
        request = (codec.loads_object(body) or {}) | brief
        request |= {"stream": True, "return_progress": True}
        framer = sse.Framer()
        async with self.client.request("POST", path, codec.dumps(request), _UNLIMITED) as response:
            async for data in response.content.iter_any():
                for event in sse.parse(framer.feed(data)):
                    match codec.loads_object(event.data):
                        case {"prompt_progress": {"cache": int(cached), "total": int(total)}}:
                            if cached < total * 0.9:
                                return False
            return response.status == 200

    async def _act(self, slot: int, action: str, filename: str, *wanted: str) -> list[int]:
        path, body = f"/slots/{slot}?action={action}", codec.dumps({"filename": filename})
        async with self.client.request("POST", path, body, _UNLIMITED) as response:
            reply = codec.loads_object(await response.read()) or {}
        if response.status != 200:
            raise SlotError(response.status, error_message(reply))
        return [reply[name] if isinstance(reply.get(name), int) else 0 for name in wanted]
