"""Implements `sendLoadingState`, which reports a load's progress in the reply's reasoning.

Clients send a reply's reasoning back with the next turn, so the text is taken out again there.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from launcher.chat import sse, turns
from launcher.chat.types import Json
from launcher.errors import ApiError, ClientGoneError
from launcher.proxy.client_stream import ClientStream

INTERVAL = 0.75
OPENING = "llama-swap loading model: "  # llama-swap's tools look for these words.
_RULE = "\u2501" * 5
# This matches from the start of a thought to the closing rule, or to the end if the client left.
_PROGRESS = re.compile(rf"\A(\s*<think>)?(?:\s*{_RULE}\s*{OPENING}[^\u2501]*(?:{_RULE}|\Z))+\s*")
_EMPTY_THOUGHT = re.compile(r"\A\s*<think></think>\s*")


@contextlib.asynccontextmanager
async def reporting(
    client: ClientStream, model: str, place: Callable[[], int | None]
) -> AsyncIterator[None]:
    """Nothing is sent until the block first waits, so a refusal at once keeps its status."""
    began, has_begun = time.monotonic(), False

    async def report_progress() -> None:
        nonlocal has_begun
        has_begun, last_place = True, None
        with contextlib.suppress(ClientGoneError):
            await _send(client, f"{_RULE}\n{OPENING}{model}\n")
            while True:
                now = place()
                has_moved, last_place = now and now != last_place, now
                await _send(client, f"\nQueue position: #{now} " if has_moved else ".")
                await asyncio.sleep(INTERVAL)

    reporter = asyncio.create_task(report_progress())
    try:
        yield
    except ApiError:
        reporter.cancel()
        if has_begun:
            await _send(client, f"\n{_RULE}\n")
        raise
    finally:
        reporter.cancel()
    if has_begun:
        await _send(client, f"\nDone! ({time.monotonic() - began:.2f}s)\n{_RULE}\n")


async def _send(client: ClientStream, text: str) -> None:
    # The chunk has no id, which would differ from the reply's. OpenAI's SDKs need the index.
    chunk = {"choices": [{"index": 0, "delta": {turns.REASONING: text}}]}
    await client.write_filler(sse.frame(chunk))


def may_be_in(body: bytes) -> bool:
    return OPENING.encode() in body


def removed_from(body: Json) -> Json:
    """Removes the text from the model's own turns, in any dialect. What a user has quoted stays."""
    for key in ("messages", "input"):
        if isinstance(items := body.get(key), list):
            cleaned = [_cleaned(item, depth=4) if _is_the_models(item) else item for item in items]
            body = turns.with_items(body, key, cleaned)
    return body


def _is_the_models(item: object) -> bool:
    return isinstance(item, dict) and (
        item.get("role") == "assistant" or item.get("type") == "reasoning"
    )


def _cleaned(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        text, count = _PROGRESS.subn(r"\1", value)
        return _EMPTY_THOUGHT.sub("", text) if count else value
    if isinstance(value, list) and depth:
        items = [_cleaned(item, depth - 1) for item in value]
        return value if items == value else items
    if isinstance(value, dict) and depth:
        fields = {key: _cleaned(child, depth - 1) for key, child in value.items()}
        if fields != value:
            return turns.without(fields, turns.REASONING) if not turns.reasoning(fields) else fields
    return value
