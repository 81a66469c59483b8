"""Reads and deletes stored Responses. Each is there only for the key that made it."""

from aiohttp import web

from launcher.chat import turns
from launcher.chat.types import Json, ToolCall
from launcher.dialects.responses import history, input_items
from launcher.dialects.responses.request import translate
from launcher.errors import ApiError, bad_field
from launcher.proxy.app_keys import CALLER, STORES
from launcher.proxy.responses import json_response
from launcher.proxy.stores import CallerStore
from launcher.server.api import parameters
from launcher.storage.list_store import NotDeletedError

# `input_tokens` is a route of its own, which takes only POST.
PATHS = [version + "/responses/{id:(?!input_tokens$)[^/]+}" for version in ("/v1", "/v")]


async def retrieve(request: web.Request) -> web.Response:
    if parameters.choice(request, "stream", ("false", "true")) == "true":
        raise bad_field("stream", "a stored response cannot be streamed again")
    return json_response((await _stored(request)).response)


async def list_input(request: web.Request) -> web.Response:
    limit = parameters.number(request, "limit", most=100) or 20
    ascends = parameters.choice(request, "order", ("desc", "asc")) == "asc"
    items, response = await _stored(request)
    after = request.query.get("after", "")
    return json_response(input_items.page(response["id"], items, after, limit, ascends))


async def delete(request: web.Request) -> web.Response:
    response = (await _stored(request)).response
    try:
        await _store(request).delete(history.name_of(response["id"]), _calls(response))
    except NotDeletedError as error:
        raise ApiError(503, "unavailable", f"the response was not deleted, as {error}") from None
    return json_response({"id": response["id"], "object": "response", "deleted": True})


def _store(request: web.Request) -> CallerStore:
    return CallerStore(request.app[STORES], request[CALLER].presented)


async def _stored(request: web.Request) -> history.Exchange:
    name = history.name_of(wanted := request.match_info["id"])
    if values := (await _store(request).fetch([name])).get(name):
        return history.exchange_in(values)
    message = (
        f"the response {wanted!r:.200} was not found: it may have expired or been deleted. One "
        "that another kind of server wrote is not stored here; ask that server, under /upstream"
    )
    raise ApiError(404, "not_found", message)


def _calls(response: Json) -> list[ToolCall]:
    """Returns a response's calls as the model made them, by which their reasoning is known."""
    if not (items := [it for it in response["output"] if "call_id" in it]):
        return []
    messages = translate({"input": items, "tools": response["tools"]}, {}).request["messages"]
    return [call for message in messages for call in turns.calls(message)]
