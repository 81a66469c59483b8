"""Serves the routes on which Ollama's clients learn about models. None of them loads one."""

import hashlib
import time

from aiohttp import web

from launcher.catalog.entries import LATEST, Entry
from launcher.chat.types import Json
from launcher.proxy import payloads
from launcher.proxy.app_keys import BODY, CALLER, NAMES, SUPERVISOR
from launcher.proxy.responses import json_response
from launcher.quantities import timestamp
from launcher.routing.targets import Local
from launcher.server.api import facts, listing

# Clients turn features on by version, and this is one that has all that we translate.
VERSION = "0.12.6"
_STARTED = timestamp(time.time())
_NEVER = 100 * 365 * 86400
_DETAILS = {
    "parent_model": "",
    "format": "gguf",
    "family": "llama",
    "families": ["llama"],
    "parameter_size": "",
    "quantization_level": "",
}


async def greeting(request: web.Request) -> web.Response:
    return web.Response(text="Ollama is running")


async def version(request: web.Request) -> web.Response:
    return json_response({"version": VERSION})


async def tags(request: web.Request) -> web.Response:
    entries, items = request.app[SUPERVISOR].catalog.entries, listing.listed(request)
    names = (it["id"] for it in items if it["meta"]["llamaswap"]["type"] != "alias")
    models = [_summary(name, entries.get(name)) | {"modified_at": _STARTED} for name in names]
    return json_response({"models": models})


async def ps(request: web.Request) -> web.Response:
    supervisor, models = request.app[SUPERVISOR], []
    for launch, _ in supervisor.running():
        if not request[CALLER].may_see(launch.entry.id):
            continue
        left = supervisor.time_to_live(launch.entry.id)
        loaded = {
            "expires_at": timestamp(time.time() + (_NEVER if left is None else min(left, _NEVER))),
            "size_vram": 0,
            "context_length": launch.llama.context if launch.llama else 0,
        }
        models.append(_summary(launch.entry.id, launch.entry) | loaded)
    return json_response({"models": models})


async def show(request: web.Request) -> web.Response:
    body = payloads.json_object(request[BODY])
    name = body.get("model") or body.get("name")
    target = request[CALLER].resolve(request.app[NAMES], name).targets[0]
    llama, known, has_projector = None, facts.Facts(), False
    if isinstance(target, Local):
        llama = request.app[SUPERVISOR].last_seen(target.entry)
        known, has_projector = facts.of(target.entry, llama), facts.has_projector(target.entry)
    abilities = {
        "completion": not known.embeds,
        "tools": not known.embeds and known.calls_tools is not False,
        "embedding": known.embeds,
        "vision": "image" in known.inputs if known.inputs else has_projector,
        "thinking": known.thinks,
    }
    model_info = {"general.architecture": "llama", "general.basename": target.id}
    context = {"llama.context_length": known.context} if known.context else {}
    return json_response(
        {
            "modelfile": "",
            "parameters": "",
            "modified_at": _STARTED,
            "template": llama.traits.template if llama else "",
            "details": _DETAILS,
            "model_info": model_info | context,
            "capabilities": [name for name, has in abilities.items() if has],
        }
    )


def _summary(model_id: str, entry: Entry | None) -> Json:
    name = model_id if ":" in model_id else model_id + LATEST
    digest = hashlib.sha256(model_id.encode()).hexdigest()
    return {
        "name": name,
        "model": name,
        "size": facts.file_size(entry) if entry else 0,
        "digest": digest,
        "details": _DETAILS,
    }
