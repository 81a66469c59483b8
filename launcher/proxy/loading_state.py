"""`sendLoadingState`: tells of a load in the reply's reasoning, and keeps that from the model.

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
from launcher.errors import ApiError
from launcher.proxy.client_stream import ClientGoneError, ClientStream

INTERVAL = 0.75
OPENING = "llama-swap loading model: "  # its tools look for these words
_RULE = "\u2501" * 5
# At the start of a thought, up to the closing rule. A client that left early has none.
_TOLD = re.compile(
    rf"\A(\s*<think>)?(?:\s*{_RULE}\s*{OPENING}[^\u2501]*(?:{_RULE}|\Z))+\s*",
)
_EMPTY_THOUGHT = re.compile(r"\A\s*<think></think>\s*")


@contextlib.asynccontextmanager
async def told(
    client: ClientStream, model: str, place: Callable[[], int | None]
) -> AsyncIterator[None]:
    """Nothing is sent until the block first waits, so a refusal at once keeps its status."""
    began, has_spoken = time.monotonic(), False

    async def keep_telling() -> None:
        nonlocal has_spoken
        has_spoken, last_place = True, None
        with contextlib.suppress(ClientGoneError):
            await _say(client, f"{_RULE}\n{OPENING}{model}\n")
            while True:
                now = place()
                await _say(
                    client, f"\nQueue position: #{now} " if now and now != last_place else "."
                )
                last_place = now
                await asyncio.sleep(INTERVAL)

    teller = asyncio.create_task(keep_telling())
    try:
        yield
    except ApiError:
        teller.cancel()
        if has_spoken:
            await _say(client, f"\n{_RULE}\n")
        raise
    finally:
        teller.cancel()
    if has_spoken:
        await _say(client, f"\nDone! ({time.monotonic() - began:.2f}s)\n{_RULE}\n")


async def _say(client: ClientStream, text: str) -> None:
    # No id, which would differ from the reply's. OpenAI's SDKs need the index.
    await client.write_filler(
        sse.frame({"choices": [{"index": 0, "delta": {turns.REASONING: text}}]})
    )


def may_be_in(body: bytes) -> bool:
    return OPENING.encode() in body


def removed_from(body: Json) -> Json:
    """From the model's own turns, in any dialect. What a user has quoted stays."""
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
        text, count = _TOLD.subn(r"\1", value)
        return _EMPTY_THOUGHT.sub("", text) if count else value
    if isinstance(value, list) and depth:
        items = [_cleaned(item, depth - 1) for item in value]
        return value if items == value else items
    if isinstance(value, dict) and depth:
        fields = {key: _cleaned(child, depth - 1) for key, child in value.items()}
        if fields != value:
            return turns.without(fields, turns.REASONING) if not turns.reasoning(fields) else fields
    return value
