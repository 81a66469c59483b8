"""Pulls a model: it chooses a name, downloads the files, and adds the model to the library."""

import asyncio
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from launcher.catalog import weights
from launcher.catalog.entries import LATEST, Entry
from launcher.config import loader
from launcher.errors import ApiError
from launcher.library import definitions
from launcher.library.hub import cache, records, references
from launcher.library.hub.download import Download, Listener
from launcher.library.hub.orders import Chosen, Order, Progress
from launcher.library.hub.records import LocalFiles
from launcher.library.hub.references import Reference
from launcher.llama import gguf
from launcher.runtime import library
from launcher.runtime.runtime import Runtime


@dataclass(frozen=True)
class Pull:
    source: str  # This is a model on Hugging Face, or the name of one that is here.
    name: str = ""
    token: str = field(default="", repr=False)
    endpoint: str = ""  # The caller has this HF_ENDPOINT, and its token is meant for that.


async def pull(runtime: Runtime, asked: Pull, listen: Listener) -> str:
    """Returns the model's id, or raises ApiError. Cancelling it leaves the library as it was."""
    catalog = runtime.catalog
    known = catalog.names.get(asked.source.removesuffix(LATEST))
    if known and asked.name in ("", known.id):
        return await _update(runtime, known, asked, listen)
    reference = references.parse(asked.source, os.environ.get("HF_ENDPOINT", ""))
    name = asked.name or _free_name(runtime, reference)
    definitions.checked_name(name, "name")
    if (known := catalog.entries.get(name)) and _is_from(known, reference):
        return await _update(runtime, known, asked, listen)

    async def check_and_pass_on(event: Chosen | Progress) -> None:
        nonlocal reference
        if isinstance(event, Chosen):
            reference = event.reference
            _require_free(runtime, name, reference)
        await listen(event)

    order = Order(reference, room=await asyncio.to_thread(catalog.room))
    files = await _download(Download(order), asked).run(name, check_and_pass_on)
    await asyncio.shield(_add(runtime, name, reference, files))
    return name


def _download(download: Download, asked: Pull) -> Download:
    """The caller's token goes only to the hub that it is meant for."""
    is_meant = (asked.endpoint or references.HUB).rstrip("/") == download.endpoint
    if asked.endpoint and not is_meant:
        hint = "it is the launcher that downloads, so start it with that variable"
        raise ApiError(400, "bad_request", f"the launcher has another HF_ENDPOINT; {hint}")
    token = {"HF_TOKEN": asked.token} if asked.token and is_meant else {}
    return Download(replace(download.order, needs_the_hub=True), {**token, **download.env})


def _free_name(runtime: Runtime, reference: Reference) -> str:
    """Puts the publisher in front if another model has the usual name."""
    entry, name = runtime.catalog.names.get(reference.usual_name), reference.usual_name
    if entry is None or _repository_of(entry) == reference.repository.lower():
        return name
    return f"{reference.repository.partition('/')[0]}-{name}"


def _repository_of(entry: Entry) -> str:
    if own := references.find(entry.config.hf):
        return own.repository.lower()
    folder = cache.repository_of(Path(entry.config.model))
    return folder.name.removeprefix("models--").replace("--", "/").lower() if folder else ""


def _is_from(entry: Entry, reference: Reference) -> bool:
    own = references.find(entry.config.hf)
    return own is not None and reference.covers(own)


def _require_free(runtime: Runtime, name: str, reference: Reference) -> None:
    catalog = runtime.catalog
    if entry := catalog.entries.get(name):
        # The cache may be under `modelDirs`, where this very model can be found.
        is_found = catalog.origin_of(name) == "found"
        if _is_from(entry, reference) or (
            is_found and _repository_of(entry) == reference.repository.lower()
        ):
            return
    if name in loader.names_in_use(catalog.settings) or definitions.file_of(name).exists():
        raise library.name_taken(name)


async def _add(runtime: Runtime, name: str, reference: Reference, files: LocalFiles) -> None:
    kind = await _require_a_model(runtime, name, files)
    async with runtime.lock:
        _require_free(runtime, name, reference)
        await asyncio.to_thread(records.note_files, reference, True, files)
        entry = runtime.catalog.entries.get(name)
        if entry and entry.config.hf:  # Another pull of it has finished first.
            await runtime.apply_library()
        else:
            keys = {"hf": str(reference), "kind": kind, "context": "auto"}
            await library.define(runtime, name, keys)


async def _require_a_model(runtime: Runtime, name: str, files: LocalFiles) -> str:
    """Returns the model's kind. Files that are no model are deleted again."""
    try:
        return await asyncio.to_thread(_kind_of, runtime, files)
    except ApiError:
        await library.free(runtime, name, files.all())
        raise


def _kind_of(runtime: Runtime, files: LocalFiles) -> str:
    try:
        kind = runtime.reader.headers.read(files.weights).kind
    except (gguf.GgufError, OSError) as error:
        raise ApiError(400, "bad_model", f"{files.weights.name} {error}") from None
    if kind in ("other", "projector"):
        raise ApiError(
            400, "bad_model", f"{files.weights.name} is not a model that llama-server runs"
        )
    return kind


async def _update(runtime: Runtime, entry: Entry, asked: Pull, listen: Listener) -> str:
    """Gets the latest revision of a model that is already here, and keeps its settings."""
    if download := weights.download_for(entry.config, entry.spec.command.env):
        files = await _download(download, asked).run(entry.id, listen)
        await asyncio.shield(_replace(runtime, entry.id, download.order, files))
    return entry.id


async def _replace(runtime: Runtime, model: str, order: Order, files: LocalFiles) -> None:
    await _require_a_model(runtime, model, files)
    async with runtime.lock:
        before = await asyncio.to_thread(records.recorded, order.reference, order.with_projector)
        if is_wanted := model in runtime.catalog.entries:
            await asyncio.to_thread(
                records.note_files, order.reference, order.with_projector, files
            )
            await runtime.apply_library()
    if not is_wanted:
        await library.free(runtime, model, files.all())
        raise ApiError(409, "conflict", f"{model} was removed during the pull")
    if before and before != files:
        await library.free(runtime, model, before.all())
