"""Serves all that the dashboard's Models page shows, in one answer. It loads no model."""

import time
from collections import defaultdict

from aiohttp import web

from launcher.catalog.entries import Catalog, Entry
from launcher.chat.types import Json
from launcher.config.schema import BACKEND_KINDS, Settings
from launcher.proxy.app_keys import CALLER, MASK
from launcher.proxy.responses import json_response
from launcher.routing.callers import Caller
from launcher.routing.peers.peer import Peer
from launcher.runtime.runtime import Runtime
from launcher.runtime.survey import Findings, Share
from launcher.server.api import library, pull, status
from launcher.server.app_keys import RUNTIME


async def overview(request: web.Request) -> web.Response:
    """With `?model=`, it adds what `show` prints of that model."""
    runtime, caller = request.app[RUNTIME], request[CALLER]
    found = await runtime.survey.latest()
    catalog, is_admin = runtime.catalog, not caller.rights.why_not_admin
    peers = [it for it in runtime.peers.peers.values() if is_admin or _models_of(it, caller)]
    runtime.peers.look_at(peers)
    described: Json = {
        "models": _models(request, found),
        "pools": [_pool(it, caller) for it in found.shares],
        "peers": [_peer(request, it, is_admin) for it in peers],
        "selectors": [
            {"id": name, **it.model_dump(include={"strategy", "targets", "name", "description"})}
            for name, it in catalog.settings.selectors.items()
            if caller.may_see(name)
        ],
        "profile": runtime.names.profile,
        "pins": {name: pin for name, pin in runtime.names.pins.items() if caller.may_see(name)},
    }
    asked = catalog.entries.get(request.query.get("model", ""))
    if asked and caller.may_see(asked.id):
        described["in_full"] = library.in_full(request, asked)
    return json_response(described | (_for_admins(request, catalog) if is_admin else {}))


def _for_admins(request: web.Request, catalog: Catalog) -> Json:
    mask = request.app[MASK]
    return {
        "profiles": sorted(catalog.settings.profiles),
        "warnings": [mask(str(it)) for it in catalog.warnings],
        "backends": [*dict.fromkeys(["auto", *BACKEND_KINDS, *(it.name for it in catalog.builds)])],
        "pulls": pull.jobs(request),
    }


def _models(request: web.Request, found: Findings) -> list[Json]:
    runtime, caller = request.app[RUNTIME], request[CALLER]
    supervisor, catalog = runtime.supervisor, runtime.catalog
    # A model that a reload has removed may still be finishing its requests.
    entries = {**{it.entry.id: it.entry for it, _ in supervisor.running()}, **catalog.entries}
    groups, selectors = _groups(catalog.settings), _selectors(catalog.settings, caller)
    rows = []
    for model in sorted(filter(caller.may_see, entries)):
        entry = entries[model]
        row = library.summary(request, entry) if model in catalog.entries else {}
        row |= status.describe(supervisor, request.app[MASK], model)
        row |= {
            "aliases": entry.aliases,
            "groups": groups[model],
            "selectors": selectors[model],
            "place_in_line": supervisor.place_in_line(model),
            "fault": _fault(runtime, entry, found),
            "prompt_cache_bytes": found.prompt_bytes.get(model, 0),
            "prefill_saved_seconds": runtime.prompts.metrics.prefill_saved.get(model, 0),
        }
        rows.append(row)
    return rows


def _fault(runtime: Runtime, entry: Entry, found: Findings) -> Json | None:
    """What keeps a model from starting now matters more than how it last went wrong."""
    if obstacle := found.obstacles.get(entry.id):
        kind = "backend" if entry.unavailable else "file"
        return {"kind": kind, "cause": runtime.log.mask(obstacle), "seconds_ago": None}
    if fault := runtime.supervisor.faults.of(entry):
        return {"kind": fault.kind, "cause": fault.cause, "seconds_ago": time.time() - fault.when}
    return None


def _groups(settings: Settings) -> defaultdict[str, list[str]]:
    of_model = defaultdict[str, list[str]](list)
    for name, group in settings.router.settings.groups.items():
        for member in group.members:
            of_model[settings.owners.get(member, member)].append(name)
    return of_model


def _selectors(settings: Settings, caller: Caller) -> defaultdict[str, list[str]]:
    of_model = defaultdict[str, list[str]](list)
    for name, selector in settings.selectors.items():
        for target in selector.targets if caller.may_see(name) else ():
            of_model[settings.owners.get(target, target)].append(name)
    return of_model


def _pool(share: Share, caller: Caller) -> Json:
    """The models that a key may not see count among the other programs."""
    seen = {model: size for model, size in share.by_model.items() if caller.may_see(model)}
    return {
        "name": share.name,
        "label": share.label,
        "is_within_host": share.is_within_host,
        "total_bytes": share.total,
        "models": seen,
        "other_bytes": share.by_others + sum(share.by_model.values()) - sum(seen.values()),
    }


def _peer(request: web.Request, peer: Peer, is_admin: bool) -> Json:
    """Only an admin gets the cause, which names the peer's address."""
    is_known = peer.heard_at is not None
    return {
        "id": peer.id,
        "state": "down" if peer.failure else "up" if is_known else "unknown",
        "cause": request.app[MASK](peer.failure) if is_admin else "",
        "seconds_ago": None if peer.heard_at is None else time.monotonic() - peer.heard_at,
        "models": _models_of(peer, request[CALLER]),
    }


def _models_of(peer: Peer, caller: Caller) -> list[str]:
    return [it for it in peer.models if caller.may_see(it, f"{peer.id}/{it}")]
