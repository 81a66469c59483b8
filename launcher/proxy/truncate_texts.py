"""Cuts the end off each text that is too long to embed, as Ollama does."""

import functools
import weakref
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import aiohttp

from launcher.chat import codec
from launcher.chat.types import Request
from launcher.proxy import rendering
from launcher.proxy.prepare import Cut
from launcher.proxy.servers import Server
from launcher.supervisor.warmup import LlamaServer

_ADDED_TOKENS = 4  # A tokeniser may add a space and a few special tokens.
_splits_inputs: dict[int, bool] = {}  # The key is a LlamaServer's id, since it has no hash.


async def find_cut(server: Server, request: Request) -> Cut | None:
    llama = server.llama
    assert llama
    batch = llama.settings.micro_batch or llama.settings.number(2048, "-b", "--batch-size")
    longest = llama.context - 1
    always_fits = min(batch, longest)
    kept: dict[int, Sequence[int]] = {}
    async with rendering.asking(server) as client:
        for index, given in enumerate(_inputs(request)):
            if type(given) is str and len(given.encode()) + _ADDED_TOKENS > always_fits:
                tokens = await client.tokenize(given)
            else:
                tokens = given if type(given) is list else []
            if len(tokens) <= always_fits:
                continue
            may_split = batch < longest and await _can_split(llama, batch)
            if len(tokens) > (limit := longest if may_split else always_fits):
                ending = _special_ending(tokens, await client.tokenize(""))
                kept[index] = array("i", tokens[: limit - len(ending)] + ending)
    notes = tuple(f"input[{index}]={len(tokens)}" for index, tokens in kept.items())
    return Cut(functools.partial(_with_tokens, kept), notes) if kept else None


def _inputs(request: Request) -> list[Any]:
    """A list of numbers is a single input that is tokenised already."""
    given = request.get("input")
    is_several = type(given) is list and not any(type(it) is int for it in given)
    return list(given or []) if is_several else [given]


def _special_ending(tokens: list[int], special: list[int]) -> list[int]:
    """Finds the closing tokens, which must stay because many models pool at the last one."""
    endings = (special[at:] for at in range(len(special)))
    return next((it for it in endings if tokens[-len(it) :] == it), [])


async def _can_split(llama: LlamaServer, batch: int) -> bool:
    """Most models need a whole input in one batch. No route says which, so one is tried."""
    client, key = llama.client, id(llama)
    if key in _splits_inputs:
        return _splits_inputs[key]
    body = codec.dumps({"input": (await client.tokenize("a"))[-1:] * (batch + 1)})
    async with client.request("POST", "/v1/embeddings", body, aiohttp.ClientTimeout()) as reply:
        if reply.status in (200, 400, 500):
            _splits_inputs[key] = reply.ok
            weakref.finalize(llama, _splits_inputs.pop, key, None)
        return reply.ok


def _with_tokens(kept: Mapping[int, Sequence[int]], request: Request) -> Request:
    inputs = [list(kept[at]) if at in kept else it for at, it in enumerate(_inputs(request))]
    return request | {"input": inputs}
