"""Makes llama-server drop a request that is not streamed, once its client has gone.

llama-server looks for a closed connection only after a second in which it has had no result for
anyone, so it overlooks one for as long as another request streams. Nothing but a suspended process
gives it that second. This is for the requests that `chat.streaming` cannot turn into streams.
"""

import asyncio
import contextlib

import psutil

from launcher.system.http_client import ServerClient

_QUIET_SECONDS = 1.1


async def end_generation(client: ServerClient, process: psutil.Process) -> None:
    while not client.running:
        sent = client.sent
        await asyncio.sleep(_QUIET_SECONDS)
        if client.sent == sent:  # The server has had its quiet second.
            return
    with contextlib.suppress(psutil.Error):
        process.suspend()
        try:
            await asyncio.sleep(_QUIET_SECONDS)
        finally:
            process.resume()
