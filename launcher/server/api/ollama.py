"""Serves the routes on which Ollama's clients learn about models. None of them loads one."""

import asyncio
import contextlib
import hashlib
import time

from aiohttp import web

from launcher.catalog.entries import LATEST, Entry
from launcher.chat.types import Json
from launcher.library.headers import GgufFile
from launcher.llama import gguf
from launcher.proxy import payloads
from launcher.proxy.app_keys import BODY, CALLER, NAMES, SUPERVISOR
from launcher.proxy.responses import json_response
from launcher.quantities import count_text, timestamp
from launcher.routing.targets import Local
from launcher.server.api import facts, listing

# Clients turn features on by version, and this is one that has all that we translate.
VERSION = "0.12.6"
_STARTED = timestamp(time.time())
_NEVER = 100 * 365 * 86400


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
    entry = target.entry if isinstance(target, Local) else None
    llama = request.app[SUPERVISOR].last_seen(entry) if entry else None
    known = facts.of(entry, llama) if entry else facts.Facts()
    file = entry.outlook.file if entry else None
    template = llama.traits.template if llama else await asyncio.to_thread(_template_of, file)
    abilities = {
        "completion": not known.embeds,
        "tools": not known.embeds and known.calls_tools is not False,
        "embedding": known.embeds,
        "vision": "image" in known.inputs,
        "thinking": facts.thinks(template),
    }
    details = _details(entry)
    model_info = {"general.architecture": details["family"], "general.basename": target.id}
    if file:
        numbers = {k: v for k, v in file.fields.items() if isinstance(v, int | float)}
        model_info |= numbers | {"general.parameter_count": file.parameters}
    # Clients take this for the context that they can use, which may be less than the trained one.
    context = {f"{details['family']}.context_length": known.context} if known.context else {}
    return json_response(
        {
            "modelfile": "",
            "parameters": f"num_ctx {known.context}" if known.context else "",
            "modified_at": _STARTED,
            "template": template,
            "details": details,
            "model_info": model_info | context,
            "capabilities": [name for name, has in abilities.items() if has],
        }
    )


def _template_of(file: GgufFile | None) -> str:
    with contextlib.suppress(gguf.GgufError, OSError):
        return str(gguf.metadata(file.path).get("tokenizer.chat_template", "")) if file else ""
    return ""


def _summary(model_id: str, entry: Entry | None) -> Json:
    name = model_id if ":" in model_id else model_id + LATEST
    digest = hashlib.sha256(model_id.encode()).hexdigest()
    return {
        "name": name,
        "model": name,
        "size": entry.outlook.disk_size if entry else 0,
        "digest": digest,
        "details": _details(entry),
    }


def _details(entry: Entry | None) -> Json:
    file = entry.outlook.file if entry else None
    family = (file and file.architecture) or "llama"
    return {
        "parent_model": "",
        "format": "gguf",
        "family": family,
        "families": [family],
        "parameter_size": count_text(file.parameters) if file else "",
        "quantization_level": file.quantisation if file else "",
        **({"context_length": entry.context} if entry and entry.context else {}),
    }
