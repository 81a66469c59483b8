"""Asks llama-server what prompt a request gives, without generating anything."""

import contextlib
from collections.abc import Iterator

import aiohttp

from launcher.chat.types import Request
from launcher.errors import ApiError, bad_gateway
from launcher.llama import errors
from launcher.llama.client import LlamaClient
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.servers import Server

_REFUSED = "template_error"


async def render(server: Server, request: Request) -> str:
    with asking(server) as llama:
        rendering = await llama.render(request)
    if rendering.refusal:
        hint = "'llama-launcher explain' shows more"
        message = f"the model cannot take this request: {rendering.refusal} ({hint})"
        raise ApiError(400, _REFUSED, message)
    return rendering.prompt


async def count_tokens(server: Server, request: Request) -> int:
    return await count_text(server, await render(server, request))


async def count_text(server: Server, text: str) -> int:
    with asking(server) as llama:
        return len(await llama.tokenize(text))


async def diagnose(server: Server, outgoing: Outgoing, error: ApiError) -> ApiError:
    """Returns a 400 if the template refuses the request, since clients retry a 500 for minutes."""
    if server.llama and outgoing.repair and errors.may_be_the_templates(error):
        try:
            await render(server, outgoing.request)
        except ApiError as finding:
            return finding if finding.code == _REFUSED else error
    return error


@contextlib.contextmanager
def asking(server: Server) -> Iterator[LlamaClient]:
    assert server.llama
    try:
        yield server.llama.client
    except (aiohttp.ClientError, TimeoutError) as error:
        raise bad_gateway(f"the server could not render or count it: {error}") from error
