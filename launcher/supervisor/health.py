"""Asks a server that is starting whether it is ready, until it says 200."""

import asyncio
import time
from dataclasses import dataclass

import aiohttp

_SHORTEST_PAUSE = 0.005
_LONGEST_PAUSE = 0.025
_LONGEST_IF_LOGGED = 1.0  # Other servers log each check, which would bury their own output.
_FIRST_TIMEOUT = 5.0  # A proxy that is up before its server may never answer an early check.


@dataclass
class HealthCheck:
    session: aiohttp.ClientSession
    api_key: str | None
    status: int = 0  # This is the status of the latest answer.

    async def until_it_passes(self, url: str) -> None:
        began, timeout = time.monotonic(), _FIRST_TIMEOUT
        headers: dict[str, str] = {}
        while True:
            longest = _LONGEST_PAUSE
            try:
                async with (
                    asyncio.timeout(timeout),
                    self.session.get(url, headers=headers, allow_redirects=False) as response,
                ):
                    self.status = response.status
            except TimeoutError:
                timeout *= 2
            except aiohttp.ClientError:
                pass
            else:
                if self.status == 200:
                    return
                if self.status == 401 and self.api_key:  # llama-server wants it under --api-prefix.
                    headers = {"Authorization": f"Bearer {self.api_key}"}
                if response.headers.get("Server") != "llama.cpp":
                    longest = _LONGEST_IF_LOGGED
            await asyncio.sleep(
                min(max(_SHORTEST_PAUSE, (time.monotonic() - began) / 100), longest)
            )

    def hint(self) -> str:
        """Says what to change when the check has not passed in time."""
        if 200 < self.status < 500:
            return f"it answers {self.status}, so set checkEndpoint to a path that answers 200"
        return "raise healthCheckTimeout if it needs longer"
