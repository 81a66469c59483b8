"""Pulls a model: it chooses a name, downloads the files, and adds the model to the library."""

import asyncio
import os
from dataclasses import dataclass, field, replace
from typing import Any

from launcher.catalog import weights
from launcher.catalog.entries import LATEST, Entry
from launcher.config import loader
from launcher.errors import ApiError
from launcher.library import definitions
from launcher.library.hub import records, references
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
    token = {"HF_TOKEN": asked.token} if asked.token else {}
    order = replace(download.order, expected_endpoint=asked.endpoint, needs_the_hub=True)
    return Download(order, {**token, **download.env})


def _free_name(runtime: Runtime, reference: Reference) -> str:
    """Puts the publisher in front if another model has the usual name."""
    entry, name = runtime.catalog.names.get(reference.usual_name), reference.usual_name
    own = references.find(entry.config.hf) if entry else None
    is_same = own and own.repository.lower() == reference.repository.lower()
    return name if is_same or not entry else f"{reference.repository.partition('/')[0]}-{name}"


def _is_from(entry: Entry, reference: Reference) -> bool:
    own = references.find(entry.config.hf)
    return own is not None and reference.covers(own)


def _require_free(runtime: Runtime, name: str, reference: Reference) -> None:
    entry = runtime.catalog.entries.get(name)
    is_used = name in loader.names_in_use(runtime.catalog.settings)
    if (is_used or definitions.file_of(name).exists()) and not (
        entry and _is_from(entry, reference)
    ):
        raise library.name_taken(name)


async def _add(runtime: Runtime, name: str, reference: Reference, files: LocalFiles) -> None:
    try:
        kind = await asyncio.to_thread(_kind_of, runtime, files)
    except ApiError:
        await library.free(runtime, name, files.all())
        raise
    async with runtime.lock:
        _require_free(runtime, name, reference)
        await asyncio.to_thread(records.note_files, reference, True, files)
        keys: dict[str, Any] = {"hf": str(reference), "kind": kind, "context": "auto"}
        if name in runtime.catalog.entries:  # Another pull of it has finished first.
            await runtime.apply_library()
        else:
            await library.define(runtime, name, keys)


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
    async with runtime.lock:
        before = await asyncio.to_thread(records.recorded, order.reference, order.with_projector)
        await asyncio.to_thread(records.note_files, order.reference, order.with_projector, files)
        await runtime.apply_library()
    if before and before != files:
        await library.free(runtime, model, before.all())
