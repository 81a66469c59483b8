"""Lists and clears the saved prompts. No prompt's text is shown."""

from functools import partial

from aiohttp import web

from launcher.catalog.entries import unknown_model
from launcher.chat.types import Json
from launcher.prompt_cache.files import SlotFile
from launcher.proxy.app_keys import SUPERVISOR
from launcher.proxy.responses import json_response
from launcher.quantities import timestamp
from launcher.server.app_keys import RUNTIME


async def listing(request: web.Request) -> web.Response:
    archive, catalog = request.app[RUNTIME].prompts, request.app[SUPERVISOR].catalog
    store, key_names = archive.files, {it.digest: it.name for it in catalog.keyring.keys}

    def describe() -> list[Json]:
        models = {it.path: model for model in catalog.entries for it in store.of(model)}
        return [_describe(it, models.get(it.path), key_names) for it in store.all()]

    prompts = await archive.do(describe)
    total = sum(it["bytes"] for it in prompts)
    sizes = {"bytes": total, "max_bytes": store.max_size}
    return json_response({"path": str(store.root), **sizes, "prompts": prompts})


async def clear(request: web.Request) -> web.Response:
    """Clears the models that `?model=` names, which need no longer be in the config, or all."""
    archive, catalog = request.app[RUNTIME].prompts, request.app[SUPERVISOR].catalog
    store, names = archive.files, request.query.getall("model", [])
    models = {catalog.names[it].id if it in catalog.names else it for it in names}
    for name in names:
        if name not in catalog.names and not await archive.do(partial(store.of, name)):
            raise unknown_model(name, catalog.listed_names())
    removed = await archive.do(lambda: store.clear(models))
    return json_response({"prompts": len(removed), "bytes": sum(it.size for it in removed)})


def _describe(file: SlotFile, model: str | None, key_names: dict[bytes, str]) -> Json:
    label = file.label()
    return {
        "model": model or (label and label.model),
        "key": key_names.get(label.owner or b"") if label else None,
        "kind": "opening" if label and label.is_opening else "conversation",
        "tokens": label and label.cells,
        "bytes": file.size,
        "last_used": timestamp(file.time),
    }
