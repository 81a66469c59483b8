"""Tells the dashboard who is asking and what they may do, and signs it in and out."""

from aiohttp import web

from launcher.chat import codec
from launcher.chat.types import Json
from launcher.errors import ApiError, bad_field
from launcher.proxy.app_keys import CALLER, MASK, SUPERVISOR
from launcher.proxy.responses import json_response
from launcher.server import auth, locality, sign_ins
from launcher.server.app_keys import RUNTIME

_UNCACHED = {"Cache-Control": "no-store"}


async def describe(request: web.Request) -> web.Response:
    """It needs no key, but refuses a wrong one as any route does."""
    catalog, mask = request.app[SUPERVISOR].catalog, request.app[MASK]
    needs_key = catalog.keyring.is_required
    if needs_key and not auth.presented_key(request, catalog.keyring):
        return json_response({"needs_key": True, "key": None}, headers=_UNCACHED)
    rights = auth.rights(request, catalog)
    key = {"name": mask(rights.key.name), "is_password": sign_ins.key_in(request) is None}
    failure = None if rights.why_not_admin else request.app[RUNTIME].reload_failure
    described: Json = {
        "needs_key": needs_key,
        "key": key if needs_key else None,
        "has_every_model": rights.key.models is None,
        "why_not_admin": rights.why_not_admin,
        "reload_failure": failure and mask(failure),
    }
    if "owner" in request.query:  # Finding this out reads every process, so it is not polled.
        is_decided = rights.why_not_admin or needs_key
        described["why_not_owner"] = (
            rights.why_not_admin if is_decided else await _why_not_local(request)
        )
    return json_response(described, headers=_UNCACHED)


async def sign_in(request: web.Request) -> web.Response:
    # A password that the browser sends by itself must not earn another site's page a token.
    if not (sign_ins.is_signing_in(request) and request[CALLER].rights.keyring.is_required):
        raise bad_field("x-api-key", "only the dashboard of a launcher with apiKeys signs in")
    response = json_response({}, headers=_UNCACHED)
    response.body = codec.dumps(
        {"token": sign_ins.begin(request, response, request[CALLER].presented)}
    )
    return response


async def sign_out(request: web.Request) -> web.Response:
    """It needs no key, since that may have been revoked."""
    response = web.Response(status=204)
    sign_ins.end(request, response)
    return response


async def _why_not_local(request: web.Request) -> str | None:
    try:
        await locality.require(request)
    except ApiError as refusal:
        return refusal.message
    return None
