"""What each model is doing, and what it has been doing. Neither route loads one."""

import asyncio
import dataclasses
import time

from aiohttp import web

from launcher.catalog.entries import Entry
from launcher.chat.types import Json
from launcher.host import ram
from launcher.llama import arguments
from launcher.prompts.files import Files
from launcher.router import auth
from launcher.router.parts import Parts
from launcher.router.responses import json_response
from launcher.scheduler.states import LOADING


async def status(parts: Parts, request: web.Request) -> web.Response:
    """Of the models that are loaded or awaited, or with `?all` of every one."""
    supervisor = parts.supervisor
    names = supervisor.busy_models() | {*(parts.catalog.entries if "all" in request.query else ())}
    shown = sorted(name for name in names if auth.caller(request).may_see(name))
    rows = [_describe(parts, name) for name in shown]
    pids = [launch.root_pid if launch else None for launch in map(supervisor.launch_of, shown)]
    files = Files(parts.catalog.prompt_folder, 0)

    def add_sizes() -> None:
        for row, pid in zip(rows, pids, strict=True):
            row["ram_bytes"] = ram.held_under(pid).resident if pid else 0
            row["prompt_cache_bytes"] = sum(saved.size for saved in files.of(row["id"]))

    await asyncio.to_thread(add_sizes)
    return json_response({"models": rows, "profile": parts.names.profile})


async def timeline(parts: Parts, request: web.Request) -> web.Response:
    chronicle = parts.supervisor.chronicle
    changes = [
        {"time": when, "model": model, "state": it} for when, model, it in chronicle.timeline()
    ]
    return json_response({"started": chronicle.started, "now": time.time(), "changes": changes})


def _describe(parts: Parts, model: str) -> Json:
    supervisor, chronicle = parts.supervisor, parts.supervisor.chronicle
    launch, (running, waiting) = supervisor.launch_of(model), supervisor.requests_for(model)
    entry = launch.entry if launch else parts.catalog.entries[model]
    state, llama = supervisor.states().get(model), supervisor.last_seen(entry)
    argv = entry.spec.command.argv
    findings = llama.verdict.findings if llama and llama.probed else None
    return {
        "id": model,
        **_of_its_config(entry),
        "state": state or ("queued" if waiting else "stopped"),
        "running": running,
        "waiting": waiting,
        "unloads_in": supervisor.time_to_live(model) if launch else None,
        "loading_for": time.monotonic() - launch.began if launch and state in LOADING else None,
        "last_load_seconds": chronicle.load_seconds.get(model),
        "downloaded_bytes": launch.downloaded if launch else 0,
        "measured_bytes": supervisor.measured(model),
        "failure": chronicle.failures.get(model) or parts.journal.mask(entry.unavailable),
        "context": llama.context if llama else arguments.context_for_a_request(argv),
        "findings": None if findings is None else [*map(dataclasses.asdict, findings)],
    }


def _of_its_config(entry: Entry) -> Json:
    return {
        "name": entry.config.name,
        "description": entry.config.description,
        "backend": entry.backend,
        "devices": arguments.last(entry.spec.command.argv, "-dev", "--device"),
    }
