"""Serves the routes that list, show, edit, copy and remove models."""

import asyncio
import shlex

from aiohttp import web

from launcher.catalog.entries import LATEST, Entry
from launcher.chat.types import Json
from launcher.errors import bad_field
from launcher.library import definitions
from launcher.proxy import payloads
from launcher.proxy.app_keys import BODY, CALLER, MASK, SUPERVISOR
from launcher.proxy.responses import json_response
from launcher.quantities import timestamp
from launcher.runtime import library
from launcher.server.api import facts
from launcher.server.app_keys import RUNTIME


async def listing(request: web.Request) -> web.Response:
    entries = request.app[SUPERVISOR].catalog.entries.values()
    rows = [summary(request, it) for it in entries if request[CALLER].may_see(it.id)]
    return json_response({"models": rows})


async def one_model(request: web.Request) -> web.Response:
    catalog, caller = request.app[SUPERVISOR].catalog, request[CALLER]
    entry = catalog.exactly(request.match_info["name"], may_see=caller.may_see)
    return json_response(in_full(request, entry))


async def edit(request: web.Request) -> web.Response:
    if not (changes := payloads.json_object(request[BODY])):
        raise bad_field("body", 'expected the keys to change, as in {"context": 65536}')
    runtime = request.app[RUNTIME]
    model = await asyncio.shield(library.edit(runtime, request.match_info["name"], changes))
    return json_response(in_full(request, runtime.catalog.exactly(model)))


async def remove(request: web.Request) -> web.Response:
    """With `?dry_run`, it only says what would be freed."""
    act = library.plan_removal if "dry_run" in request.query else library.remove
    done = await asyncio.shield(act(request.app[RUNTIME], request.match_info["name"]))
    files = [{"path": str(it.path), "bytes": it.size, "kept": it.why_kept} for it in done.files]
    freed = sum(it.size for it in done.files if not it.why_kept) + done.prompt_bytes
    sizes = {"prompt_cache_bytes": done.prompt_bytes, "freed_bytes": freed}
    catalog = request.app[SUPERVISOR].catalog
    is_found = done.model in catalog.entries and catalog.origin_of(done.model) == "found"
    return json_response({"model": done.model, "files": files, **sizes, "is_still_found": is_found})


async def delete_as_ollama(request: web.Request) -> web.Response:
    body = payloads.json_object(request[BODY])
    await asyncio.shield(library.remove(request.app[RUNTIME], text_in(body, "model", "name")))
    return web.Response()


async def copy_as_ollama(request: web.Request) -> web.Response:
    body = payloads.json_object(request[BODY])
    name = definitions.checked_name(
        text_in(body, "destination").removesuffix(LATEST), "destination"
    )
    await asyncio.shield(library.copy(request.app[RUNTIME], text_in(body, "source"), name))
    return web.Response()


def text_in(body: Json, field: str, *older_names: str) -> str:
    value = next(filter(None, map(body.get, (field, *older_names))), None)
    if not isinstance(value, str):
        raise bad_field(field, "expected a model's name")
    return value


def in_full(request: web.Request, entry: Entry) -> Json:
    mask, file, model = request.app[MASK], entry.outlook.file, entry.config
    catalog = request.app[SUPERVISOR].catalog
    return summary(request, entry) | {
        "architecture": file.architecture if file else "",
        "trained_context": file.trained_context if file else 0,
        "vision": facts.has_projector(entry),
        "path": str(file.path) if file else "",
        "hf": mask(model.hf),
        "defined_in": str(catalog.config.place_of(entry.id)),
        "aliases": entry.aliases,
        "backend": entry.backend,
        "ttl": entry.ttl,
        "settings": {
            "context": model.context or "",
            "flags": shlex.join(map(mask, model.flags)),
            "backend": model.backend,
        },
        "command": shlex.join(map(mask, entry.spec.on_port(entry.port).command.argv)),
    }


def summary(request: web.Request, entry: Entry) -> Json:
    runtime, outlook, file = request.app[RUNTIME], entry.outlook, entry.outlook.file
    used, llama = runtime.last_used.times.get(entry.id), runtime.supervisor.last_seen(entry)
    return {
        "name": entry.id,
        "origin": runtime.catalog.origin_of(entry.id),
        "kind": entry.kind,
        "parameters": file.parameters if file else 0,
        "quantisation": file.quantisation if file else "",
        "disk_bytes": outlook.disk_size,
        "memory_bytes": outlook.memory_size,
        "context": llama.context if llama else entry.context,
        "fits": outlook.fit,
        "last_used": timestamp(used) if used else None,
        "state": runtime.supervisor.states().get(entry.id, "stopped"),
        "problem": request.app[MASK](entry.problem),
    }
