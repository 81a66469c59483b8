"""Shows what each model is doing, and what it has been doing. Neither route loads one."""

import asyncio
import dataclasses
import time

from aiohttp import web

from launcher.chat.types import Json
from launcher.host import ram
from launcher.llama import arguments
from launcher.proxy.app_keys import CALLER, MASK, NAMES, SUPERVISOR
from launcher.proxy.responses import json_response
from launcher.scheduler.states import LOADING, State
from launcher.server.app_keys import RUNTIME
from launcher.supervisor.supervisor import Supervisor
from launcher.system.logs import Masker


async def status(request: web.Request) -> web.Response:
    """Describes the models that are loaded or awaited, or with `?all` every model."""
    supervisor, mask = request.app[SUPERVISOR], request.app[MASK]
    names = supervisor.busy_models()
    if "all" in request.query:
        names.update(supervisor.catalog.entries)
    shown = sorted(filter(request[CALLER].may_see, names))
    rows = [describe(supervisor, mask, name) for name in shown]
    pids = [launch.root_pid if launch else None for launch in map(supervisor.launch_of, shown)]
    archive = request.app[RUNTIME].prompts
    for row in rows:
        row["prefill_saved_seconds"] = archive.metrics.prefill_saved.get(row["id"], 0)

    def add_sizes() -> None:
        for row, pid in zip(rows, pids, strict=True):
            row["ram_bytes"] = ram.held_under(pid).resident if pid else 0
            row["prompt_cache_bytes"] = sum(saved.size for saved in archive.files.of(row["id"]))

    await asyncio.to_thread(add_sizes)
    return json_response({"models": rows, "profile": request.app[NAMES].profile})


def describe(supervisor: Supervisor, mask: Masker, model: str) -> Json:
    launch, (running, waiting) = supervisor.launch_of(model), supervisor.requests_for(model)
    entry = launch.entry if launch else supervisor.catalog.entries[model]
    state, llama = supervisor.states().get(model), supervisor.last_seen(entry)
    fetch = supervisor.fetcher.under_way.get(model)
    state, began = (State.STARTING, fetch.began) if fetch else (state, launch and launch.began)
    downloaded = sum(fetch.sizes.values()) if fetch else launch.downloaded if launch else 0
    argv, fault = entry.spec.command.argv, supervisor.faults.of(entry)
    findings = llama.verdict.findings if llama and llama.probed else None
    return {
        "id": model,
        "name": entry.config.name,
        "description": entry.config.description,
        "backend": entry.backend,
        "devices": arguments.last(argv, "-dev", "--device"),
        "layers": dict(launch.placement.layers) if launch else {},
        "loss": launch.placement.loss if launch else "",
        "state": state or ("queued" if waiting else "stopped"),
        "running": running,
        "waiting": waiting,
        "unloads_in": supervisor.time_to_live(model) if launch else None,
        "loading_for": time.monotonic() - began if began and state in LOADING else None,
        "last_load_seconds": supervisor.timeline.load_seconds.get(model),
        "downloaded_bytes": downloaded,
        "measured_bytes": supervisor.measured(model),
        "failure": fault.cause if fault else mask(entry.unavailable),
        "context": llama.context if llama else entry.context,
        "findings": None if findings is None else [*map(dataclasses.asdict, findings)],
    }
