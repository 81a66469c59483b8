"""Asks llama-server what prompt a request gives, without generating anything."""

import contextlib
from collections.abc import AsyncIterator

import aiohttp

from launcher.chat.types import Request
from launcher.errors import ApiError, bad_gateway
from launcher.llama import errors
from launcher.llama.client import LlamaClient
from launcher.proxy import upstream
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.servers import Server

_REFUSED = "template_error"


async def render(server: Server, request: Request) -> str:
    async with asking(server) as llama:
        rendering = await llama.render(request)
    if rendering.refusal:
        hint = "'llama-launcher explain' shows more"
        message = f"the model cannot take this request: {rendering.refusal} ({hint})"
        raise ApiError(400, _REFUSED, message, is_a_servers=True)
    return rendering.prompt


async def count_tokens(server: Server, request: Request) -> int:
    return await count_text(server, await render(server, request))


async def count_text(server: Server, text: str) -> int:
    async with asking(server) as llama:
        return len(await llama.tokenize(text))


async def diagnose(server: Server, outgoing: Outgoing, error: ApiError) -> ApiError:
    """Returns a 400 if the template refuses the request, since clients retry a 500 for minutes."""
    if server.llama and outgoing.repair and errors.may_be_the_templates(error):
        try:
            await render(server, outgoing.request)
        except ApiError as finding:
            return finding if finding.code == _REFUSED else error
    return error


@contextlib.asynccontextmanager
async def asking(server: Server) -> AsyncIterator[LlamaClient]:
    """A server that dies here is treated like one that dies when it is asked for an answer."""
    assert server.llama
    try:
        yield server.llama.client
    except TimeoutError as error:
        raise await server.broken("took too long to render or count it") from error
    except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
        raise await upstream.failure(server, error) from error
    except aiohttp.ClientError as error:
        raise bad_gateway(f"{server.name} could not render or count it: {error}") from error
