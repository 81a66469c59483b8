"""Calls the endpoints that only llama-server has."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

import aiohttp

from launcher.chat import codec
from launcher.chat.types import Json, Request
from launcher.fixups.sample import Rendering

_TIMEOUT = aiohttp.ClientTimeout(total=30)


class StillLoadingError(Exception):
    """The configured health check passed before the model was loaded."""


class KeyRefusedError(Exception):
    """The server requires a key that is in neither its command nor its environment."""


@dataclass(frozen=True)
class LlamaClient:
    session: aiohttp.ClientSession
    url: str
    api_key: str | None

    async def props(self) -> Json | None:
        """Returns llama-server's `/props`, or None if this is some other server."""
        try:
            status, reply = await self._call("GET", "/props")
        except (aiohttp.ClientError, TimeoutError):
            return None
        if status in (401, 403):
            raise KeyRefusedError
        if status == 503 and "loading" in error_message(reply).lower():
            raise StillLoadingError
        is_llama = isinstance(reply.get("chat_template"), str) and "total_slots" in reply
        return reply if status == 200 and is_llama else None

    async def render(self, request: Request) -> Rendering:
        status, reply = await self._call("POST", "/apply-template", codec.dumps(request))
        if status == 200 and isinstance(reply.get("prompt"), str):
            return Rendering(prompt=reply["prompt"])
        if status not in (400, 500):
            raise aiohttp.ClientError(f"/apply-template answered {status}")
        return Rendering(refusal=error_message(reply).strip().rpartition("\n")[2] or "refused")

    async def tokenize(self, text: str, is_start: bool = True) -> list[int]:
        asked = {"content": text, "add_special": is_start, "parse_special": True}
        status, reply = await self._call("POST", "/tokenize", codec.dumps(asked))
        if status != 200:
            raise aiohttp.ClientError(f"/tokenize answered {status}")
        tokens: list[int] = reply.get("tokens", [])
        return tokens

    async def detokenize(self, tokens: list[int]) -> str:
        status, reply = await self._call("POST", "/detokenize", codec.dumps({"tokens": tokens}))
        if status != 200:
            raise aiohttp.ClientError(f"/detokenize answered {status}")
        return str(reply.get("content", ""))

    def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        timeout: aiohttp.ClientTimeout = _TIMEOUT,
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        headers = {"Content-Type": "application/json"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        return self.session.request(
            method,
            self.url + path,
            data=body,
            headers=headers,
            timeout=timeout,
            allow_redirects=False,
        )

    async def _call(self, method: str, path: str, body: bytes | None = None) -> tuple[int, Json]:
        async with self.request(method, path, body) as response:
            return response.status, codec.loads_object(await response.read()) or {}


def error_message(reply: Json) -> str:
    error = reply.get("error")
    return str(error.get("message", "") if isinstance(error, dict) else error or "")
