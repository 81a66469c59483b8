"""Serves the model list and the running models."""

import shlex
import time
from collections.abc import Container, Iterator

from aiohttp import web

from launcher.catalog.entries import WILDCARD, Entry, unknown_model
from launcher.chat.types import Json
from launcher.config.schema import Settings
from launcher.proxy.app_keys import CALLER, MASK, NAMES, PEERS, SUPERVISOR
from launcher.proxy.responses import json_response
from launcher.routing.peers.peer import Peer
from launcher.routing.targets import Local
from launcher.scheduler.states import State
from launcher.server.api import facts
from launcher.supervisor.supervisor import Supervisor

# llama-swap's tools know fewer states than the scheduler has.
_PUBLIC_STATES = {State.WARMING: State.STARTING, State.DRAINING: State.READY}
_CAPABILITY_FIELDS = ("architecture", "capabilities", "supported_parameters", "context_length")


def public_state(state: State) -> str:
    return _PUBLIC_STATES.get(state, state).value


async def models(request: web.Request) -> web.Response:
    return json_response({"object": "list", "data": listed(request)})


async def one_model(request: web.Request) -> web.Response:
    name, items = request.match_info["name"], {it["id"]: it for it in listed(request)}
    owners = request.app[SUPERVISOR].catalog.settings.owners
    if item := items.get(name) or items.get(owners.get(name)):
        return json_response(item)
    raise unknown_model(name, [*items])


async def running(request: web.Request) -> web.Response:
    supervisor, mask = request.app[SUPERVISOR], request.app[MASK]
    rows = []
    for launch, state in supervisor.running():
        entry = supervisor.current_entry(launch)
        row = {
            "model": entry.id,
            "state": public_state(state),
            "cmd": shlex.join(map(mask, launch.spec.command.argv)),
            "proxy": mask(launch.spec.proxy),
            "ttl": int(entry.ttl) if entry.ttl % 1 == 0 else entry.ttl,
            "name": mask(entry.config.name),
            "description": mask(entry.config.description),
        }
        if request[CALLER].may_see(entry.id):
            rows.append(row)
    return json_response({"running": rows})


def listed(request: web.Request) -> list[Json]:
    """Returns the items of /v1/models that the request's key may see."""
    supervisor, pins, caller = request.app[SUPERVISOR], request.app[NAMES].pins, request[CALLER]
    settings = supervisor.catalog.settings
    shadowed = {*settings.owners, *settings.selectors}
    pinned = (name for name, pin in pins.items() if pin and name not in shadowed)
    items = [
        *(_item(name, {"type": "profile"}) for name in pinned),
        *(_on_peer(peer, model) for peer, model in request.app[PEERS].models()),
        *_selectors(settings, supervisor.states()),
        *_models(supervisor),
    ]
    by_id = {item["id"]: item for item in items if caller.may_see(*_names_of(item, settings))}
    for name in by_id.keys() & {*pins, *settings.selectors}:
        _describe_as_its_targets(by_id[name], request)
    default = settings.owners.get(settings.default_model, settings.default_model)
    if default in by_id:
        by_id[default]["meta"]["default"] = True
    return [by_id[name] for name in sorted(by_id)]


def _describe_as_its_targets(item: Json, request: web.Request) -> None:
    """Gives a pin or a selector the kind and capabilities that its targets are known to share."""
    names, supervisor = request.app[NAMES], request.app[SUPERVISOR]
    name = names.pins.get(item["id"], item["id"])
    is_selector = name in supervisor.catalog.settings.selectors
    targets = names.targets_of(name) if is_selector else [names.exactly(item["id"])]
    item["meta"].pop("kind", None)
    item.pop("capabilities", None)
    if len(kinds := {it.kind for it in targets if it and it.kind}) == 1:
        item["meta"]["kind"] = kinds.pop()
    if not (entries := [it.entry for it in targets if isinstance(it, Local)]):
        return
    flags = [facts.of(it, supervisor.last_seen(it)).flags() for it in entries]
    if shared := {flag: True for flag in flags[0] if all(flag in it for it in flags)}:
        item["capabilities"] = shared


def _names_of(item: Json, settings: Settings) -> tuple[str, ...]:
    name, peer = str(item["id"]), item["meta"]["llamaswap"].get("peerID")
    return (name, name.removeprefix(f"{peer}/")) if peer else (settings.owners.get(name, name),)


def _models(supervisor: Supervisor) -> Iterator[Json]:
    catalog, loaded = supervisor.catalog, supervisor.states()
    names = catalog.names if catalog.settings.include_aliases_in_list else catalog.entries
    for name, entry in names.items():
        model = entry.config
        if model.unlisted or WILDCARD in name:
            continue
        abilities = facts.of(entry, supervisor.last_seen(entry)).as_listed()
        metadata = model.metadata
        if model.capabilities.model_fields_set:
            metadata = {k: v for k, v in metadata.items() if k not in _CAPABILITY_FIELDS}
        meta = metadata | _kind(name, entry)
        item = _item(name, meta, model.name, model.description, entry.id in loaded) | abilities
        if context := abilities.get("context_length"):
            item["meta"]["n_ctx"] = context
        if entry.kind:
            item["meta"]["kind"] = entry.kind
        yield item


def _on_peer(peer: Peer, model: str) -> Json:
    item = _item(f"{peer.id}/{model}", {"type": "peer", "peerID": peer.id}, f"{peer.id}: {model}")
    if kind := peer.models[model]:
        item["meta"]["kind"] = kind
    return item


def _kind(name: str, entry: Entry) -> Json:
    if name != entry.id:
        return {"type": "alias", "modelID": entry.id}
    return {"type": "model"} | ({"aliases": entry.aliases} if entry.aliases else {})


def _selectors(settings: Settings, loaded: Container[str | None]) -> Iterator[Json]:
    for name, selector in settings.selectors.items():
        if selector.unlisted:
            continue
        kind: Json = {
            "type": "selector",
            "strategy": selector.strategy,
            "targets": selector.targets,
        }
        if selector.strategy == "spillover":
            kind["spillover"] = selector.settings.spillover
        counted = selector.targets[:1] if selector.strategy == "pin" else selector.targets
        is_loaded = any(settings.owners.get(target) in loaded for target in counted)
        yield _item(name, selector.metadata | kind, selector.name, selector.description, is_loaded)


def _item(
    model_id: str, meta: Json, name: str = "", description: str = "", is_loaded: bool = False
) -> Json:
    labels = {"name": name.strip(), "description": description.strip()}
    return {
        "id": model_id,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "llama-swap",
        "status": {"value": "loaded" if is_loaded else "unloaded"},
        **{label: text for label, text in labels.items() if text},
        "meta": {"llamaswap": meta},
    }
