"""`/api/status`: what each model that is loaded or awaited is doing."""

import asyncio

from aiohttp import web

from launcher.chat.types import Json
from launcher.host import ram
from launcher.llama import arguments
from launcher.router import auth
from launcher.router.parts import Parts
from launcher.router.responses import json_response


async def status(parts: Parts, request: web.Request) -> web.Response:
    supervisor = parts.supervisor
    names = sorted(name for name in supervisor.busy_models() if auth.may_see(request, name))
    rows = [_describe(parts, name) for name in names]
    pids = [launch and launch.root_pid for launch in map(supervisor.launch_of, names)]
    held = await asyncio.to_thread(lambda: [pid and ram.held_under(pid).resident for pid in pids])
    models = [row | {"ram_bytes": size or 0} for row, size in zip(rows, held, strict=True)]
    return json_response({"models": models, "profile": parts.names.profile})


def _describe(parts: Parts, model: str) -> Json:
    supervisor = parts.supervisor
    launch, (running, waiting) = supervisor.launch_of(model), supervisor.requests_for(model)
    return {
        "id": model,
        "state": supervisor.states().get(model, "queued"),
        "running": running,
        "waiting": waiting,
        "unloads_in": supervisor.time_to_live(model) if launch else None,
        "downloaded_bytes": launch.downloaded if launch else 0,
        "devices": arguments.last(launch.spec.command.argv, "-dev", "--device") if launch else "",
        "context": launch.llama.context if launch and launch.llama else 0,
    }
