"""The routes that change something: load, unload, reload, switch the profile, cancel a request."""

from aiohttp import web

from launcher.errors import ApiError, bad_field
from launcher.router import auth, payloads
from launcher.router.api import parameters
from launcher.router.parts import Parts
from launcher.router.responses import json_response


async def load(parts: Parts, request: web.Request) -> web.Response:
    """As in llama.cpp's router, but it answers only once the model is ready."""
    await parts.supervisor.load(auth.caller(request).local(parts.names, _named_model(request)).id)
    return json_response({"success": True})


async def unload_named_in_body(parts: Parts, request: web.Request) -> web.Response:
    name = _named_model(request)
    if model := _model_called(parts, name):
        await parts.supervisor.unload([model])
    else:
        await parts.supervisor.unload(
            it.id for it in parts.names.route(name, may_default=False).targets
        )
    return json_response({"success": True})


async def unload(parts: Parts, request: web.Request) -> web.Response:
    model = _model_called(parts, request.match_info["name"])
    if model is None:
        raise ApiError(404, "not_found", "model not found")
    await parts.supervisor.unload([model])
    return web.Response(text="OK")


async def unload_all(parts: Parts, request: web.Request) -> web.Response:
    await parts.supervisor.unload()
    return json_response({"msg": "ok"}) if request.method == "POST" else web.Response(text="OK")


async def reload(parts: Parts, request: web.Request) -> web.Response:
    if failure := await parts.ask_for_reload():
        raise ApiError(400, "bad_config", f"the old config stays, because of:\n{failure}")
    problems = (*parts.catalog.warnings, *parts.catalog.errors)
    warnings = [parts.journal.mask(str(problem)) for problem in problems]
    return json_response({"models": len(parts.catalog.entries), "warnings": warnings})


async def profiles(parts: Parts, request: web.Request) -> web.Response:
    described = [
        {"id": name, "description": profile.description, "pins": profile.pins}
        for name, profile in sorted(parts.settings.profiles.items())
    ]
    return json_response({"active": parts.names.profile, "profiles": described})


async def activate_profile(parts: Parts, request: web.Request) -> web.Response:
    name = payloads.fields_of(request).get("name", ...)
    if not isinstance(name, str | None):
        raise bad_field("name", "expected a profile's name, or null for none")
    if name is not None and name not in parts.settings.profiles:
        raise ApiError(404, "not_found", "profile not found")
    parts.names.activate(name)
    return json_response({"active": name})


async def cancel(parts: Parts, request: web.Request) -> web.Response:
    request_id = parameters.as_whole_number(request.match_info["id"])
    if request_id is None or not parts.in_flight.cancel(request_id):
        raise ApiError(404, "not_found", "no such request is in flight")
    return json_response({"msg": "ok"})


def _model_called(parts: Parts, name: str) -> str | None:
    """One that a reload has removed may still be finishing its requests."""
    if entry := parts.catalog.names.get(name):
        return entry.id
    return name if parts.supervisor.launch_of(name) else None


def _named_model(request: web.Request) -> str:
    name = payloads.fields_of(request).get("model")
    if not (name and isinstance(name, str)):
        raise bad_field("model", "expected a model's name")
    return name
