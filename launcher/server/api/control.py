"""Serves the routes that load, unload, reload, switch the profile or cancel a request."""

import asyncio

from aiohttp import web

from launcher.errors import ApiError, bad_field
from launcher.proxy import payloads
from launcher.proxy.app_keys import BODY, CALLER, IN_FLIGHT, MASK, NAMES, PEERS, SUPERVISOR
from launcher.proxy.responses import json_response
from launcher.routing.targets import Local
from launcher.server.api import parameters
from launcher.server.app_keys import RUNTIME
from launcher.supervisor.supervisor import Supervisor


async def load(request: web.Request) -> web.Response:
    """Loads a model as llama.cpp's router does, but answers only once it is ready."""
    supervisor, names, caller = request.app[SUPERVISOR], request.app[NAMES], request[CALLER]
    name = _named_model(request)
    if payloads.json_object(request[BODY]).get("exact") is True:
        entry = supervisor.catalog.exactly(name, may_see=caller.may_see)
        caller.require_target(Local(entry, name))
        if names.pins.get(name, name) != name:  # Only an admin could have switched the profile off.
            caller.require_admin()
        await supervisor.load(entry.id)
    else:
        await supervisor.load(caller.resolve_local(names, name).id)
    return json_response({"success": True})


async def unload_named_in_body(request: web.Request) -> web.Response:
    supervisor, names, name = request.app[SUPERVISOR], request.app[NAMES], _named_model(request)
    if model := _model_called(supervisor, name):
        await supervisor.unload([model])
    else:
        await supervisor.unload(it.id for it in names.resolve(name, may_default=False).targets)
    return json_response({"success": True})


async def unload(request: web.Request) -> web.Response:
    supervisor = request.app[SUPERVISOR]
    model = _model_called(supervisor, request.match_info["name"])
    if model is None:
        raise ApiError(404, "not_found", "model not found")
    await supervisor.unload([model])
    return web.Response(text="OK")


async def unload_all(request: web.Request) -> web.Response:
    await request.app[SUPERVISOR].unload()
    return json_response({"msg": "ok"}) if request.method == "POST" else web.Response(text="OK")


async def reload(request: web.Request) -> web.Response:
    # A client that leaves must not stop a reload half way.
    if failure := await asyncio.shield(request.app[RUNTIME].reload()):
        raise ApiError(400, "bad_config", f"the old config stays, because of:\n{failure}")
    catalog, mask = request.app[SUPERVISOR].catalog, request.app[MASK]
    warnings = [mask(str(problem)) for problem in (*catalog.warnings, *catalog.errors)]
    return json_response({"models": len(catalog.entries), "warnings": warnings})


async def profiles(request: web.Request) -> web.Response:
    described = [
        {"id": name, "description": profile.description, "pins": profile.pins}
        for name, profile in sorted(request.app[SUPERVISOR].catalog.settings.profiles.items())
    ]
    return json_response({"active": request.app[NAMES].profile, "profiles": described})


async def activate_profile(request: web.Request) -> web.Response:
    name = payloads.json_object(request[BODY]).get("name", ...)
    if not isinstance(name, str | None):
        raise bad_field("name", "expected a profile's name, or null for none")
    if name is not None and name not in request.app[SUPERVISOR].catalog.settings.profiles:
        raise ApiError(404, "not_found", "profile not found")
    request.app[NAMES].activate(name)
    return json_response({"active": name})


async def check_peer(request: web.Request) -> web.Response:
    if (peer := request.app[PEERS].peers.get(request.match_info["name"])) is None:
        raise ApiError(404, "not_found", "peer not found")
    await peer.check()
    return json_response({"is_up": not peer.failure, "cause": request.app[MASK](peer.failure)})


async def cancel(request: web.Request) -> web.Response:
    request_id = parameters.as_whole_number(request.match_info["id"])
    if request_id is None or not request.app[IN_FLIGHT].cancel(request_id):
        raise ApiError(404, "not_found", "no such request is in flight")
    return json_response({"msg": "ok"})


def _model_called(supervisor: Supervisor, name: str) -> str | None:
    """Also finds a model that a reload has removed, and that is still finishing its requests."""
    if entry := supervisor.catalog.names.get(name):
        return entry.id
    return name if supervisor.launch_of(name) else None


def _named_model(request: web.Request) -> str:
    name = payloads.json_object(request[BODY]).get("model")
    if not (name and isinstance(name, str)):
        raise bad_field("model", "expected a model's name")
    return name
