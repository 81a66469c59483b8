"""Finds what types alone cannot: keys that contradict each other, and keys that do nothing."""

import re
from collections.abc import Iterator, Mapping

from launcher.config import references
from launcher.config.macros import PORT
from launcher.config.problems import Complaint, KeyPath, suggest
from launcher.config.schema import BACKEND_KINDS, Model, Settings

INSTALLED_BUILD = re.compile(rf"({'|'.join(BACKEND_KINDS)})-[0-9][0-9a-z.]{{0,30}}")
_FLAGS_WE_SET = {
    "--port": "the launcher picks the port; remove this flag",
    "--host": "models listen on loopback; remove this flag, and use -listen",
}
_KEY_THAT_SETS = {
    **dict.fromkeys(("-m", "--model"), "model"),
    **dict.fromkeys(("-hf", "-hfr", "--hf-repo"), "hf"),
    **dict.fromkeys(("-dev", "--device"), "devices"),
    "--rpc": "rpc",
}


def errors(settings: Settings, ports: Mapping[str, int]) -> Iterator[Complaint]:
    if max(ports.values(), default=0) > 65535:
        yield ("startPort",), "leaves too few ports for the models; lower it"
    yield from _unknown_backend(("backend",), settings.backend, settings)
    for name, backend in settings.backends.items():
        if name == "auto":
            yield ("backends", name), "this name is built in; choose another"
        elif not backend.binary and name not in BACKEND_KINDS:
            yield ("backends", name), "needs 'binary: /path/to/llama-server'"

    for model_id, model in settings.models.items():
        yield from model_errors(model_id, model, settings)
    cors = settings.security.cors
    if cors.allow_credentials and cors.allows_any_origin:
        text = "browsers refuse this for any origin; list yours in allowedOrigins"
        yield ("security", "cors", "allowCredentials"), text
    yield from _router_errors(settings)
    yield from references.errors(settings)


def model_errors(model_id: str, model: Model, settings: Settings) -> Iterator[Complaint]:
    key = ("models", model_id)
    if not model_id:
        yield key, "a model needs a name"
    yield from _launch_errors(key, model)
    if model.backend and not model.cmd:
        yield from _unknown_backend((*key, "backend"), model.backend, settings)


def _router_errors(settings: Settings) -> Iterator[Complaint]:
    older = [name for name in ("groups", "matrix") if getattr(settings, name)]
    if len(older) > 1:
        yield ("matrix",), "cannot stand beside groups; keep one of the two"
    elif older and settings.routing.router.model_fields_set:
        yield (older[0],), "cannot stand beside routing.router; move it under its settings"
    router = settings.router
    if router.use in ("matrix", "capacity") and not getattr(router.settings, router.use):
        yield ("routing", "router", "use"), f"needs routing.router.settings.{router.use}"
    elif router.use == "capacity" and router.settings.capacity:
        pools = router.settings.capacity.pools
        for model_id, model in settings.models.items():
            for pool, amount in model.capacities.items():
                key = ("models", model_id, "capacities", pool)
                yield from references.unknown(key, "pool", pool, pools)
                if amount > pools.get(pool, amount):
                    yield key, f"is more than the pool's {pools[pool]}, so it could never load"


def _unknown_backend(key: KeyPath, name: str, settings: Settings) -> Iterator[Complaint]:
    """An installed build is known only by its name's shape, so its removal breaks no config."""
    known = dict.fromkeys(["auto", *BACKEND_KINDS, *settings.backends, "PATH"])
    if name not in known and not INSTALLED_BUILD.fullmatch(name):
        hint = suggest(name, known, "add it under 'backends', or pick another.")
        names = f"{', '.join(known)}, and those that 'llama-launcher backend list' shows"
        yield key, f"unknown backend {name!r}; {hint} Known: {names}"


def _launch_errors(key: KeyPath, model: Model) -> Iterator[Complaint]:
    styles = [style for style in ("cmd", "model", "hf") if getattr(model, style)]
    if len(styles) > 1:
        yield (*key, styles[1]), f"cannot stand beside {styles[0]}; keep one of the two"
    elif model.cmd:
        if PORT not in model.cmd and not model.proxy:
            yield (*key, "cmd"), f"names no port; add '--port {PORT}', or set proxy to its URL"
    elif styles:
        for flag in model.flags:
            if flag in _FLAGS_WE_SET:
                yield (*key, "flags"), f"{flag}: {_FLAGS_WE_SET[flag]}"
            elif (setter := _KEY_THAT_SETS.get(flag)) and getattr(model, setter):
                yield (*key, "flags"), f"{flag}: '{setter}' already sets it; remove this flag"
            elif flag in ("-c", "--ctx-size") and model.context not in (0, "auto"):
                yield (*key, "flags"), f"{flag}: 'context' already sets it; remove one"
    elif not model.proxy:
        unknown = [f"{name!r}" for name in model.model_extra or {}]
        hint = f" (found {', '.join(unknown)})" if unknown else ""
        yield key, f"needs 'model: FILE.gguf', 'hf: USER/REPO' or 'cmd: COMMAND'{hint}"


def warnings(settings: Settings) -> Iterator[Complaint]:
    yield from references.warnings(settings)
    yield from _unused_router_keys(settings)
    if not (settings.models or settings.peers or settings.model_dirs):
        yield ("models",), "there are none yet"
    for model_id, model in settings.models.items():
        for name in ("flags", "backend", "devices", "context", "mmproj"):
            if model.cmd and getattr(model, name):
                yield ("models", model_id, name), "has no effect beside cmd; put it in the command"
        if model.cmd and model.rpc and "--rpc" not in model.cmd:
            yield (
                ("models", model_id, "rpc"),
                "is only checked beside cmd; add --rpc to the command",
            )


def _unused_router_keys(settings: Settings) -> Iterator[Complaint]:
    router = settings.router
    for name, use in (("groups", "group"), ("matrix", "matrix"), ("capacity", "capacity")):
        if getattr(router.settings, name) and router.use != use:
            yield (*settings.router_key, name), f"has no effect without 'routing.router.use: {use}'"
    if "memory" in router.settings.model_fields_set and router.use != "memory":
        yield (*settings.router_key, "memory"), "has no effect without 'routing.router.use: memory'"
    for name, use in (("capacities", "capacity"), ("evict_cost", "capacity"), ("pinned", "memory")):
        users = (model_id for model_id, model in settings.models.items() if getattr(model, name))
        if router.use != use and (first := next(users, None)):
            yield ("models", first, name), f"has no effect without 'routing.router.use: {use}'"
