"""Changes the library while the launcher runs: it defines, edits, copies and removes models.

Each change is tried on a catalog that is thrown away, and is written only if that one is sound.
"""

import asyncio
import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launcher.catalog import flag_checks, reader, removal
from launcher.catalog.entries import LATEST, Catalog, unknown_model
from launcher.catalog.removal import FileFate
from launcher.config.problems import ConfigError
from launcher.config.tree import Node
from launcher.errors import ApiError
from launcher.library import definitions, edits
from launcher.library.hub import cache, records, references
from launcher.runtime.runtime import Runtime

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Removal:
    model: str
    files: list[FileFate]
    prompt_bytes: int


async def edit(runtime: Runtime, name: str, changes: Mapping[str, Any]) -> str:
    """Returns the model's id. Like every function here, it raises ApiError."""
    async with runtime.lock:
        model, keys = await _definition(runtime, name, "edit it there")
        await define(runtime, model, edits.applied(keys, changes), must_run="backend" in changes)
    log.info("%s: changed its %s", model, ", ".join(changes))
    return model


async def copy(runtime: Runtime, source: str, name: str) -> None:
    async with runtime.lock:
        _, keys = await _definition(runtime, source, "give it an alias there")
        edits.check_copy(keys)
        if name in runtime.catalog.names or definitions.file_of(name).exists():
            raise name_taken(name)
        await define(runtime, name, {key: it for key, it in keys.items() if key != "aliases"})


async def define(
    runtime: Runtime, model: str, keys: Mapping[str, Any], must_run: bool = False
) -> None:
    """Writes a model's file and serves it. Hold the runtime's lock."""
    await asyncio.to_thread(_require_sound, runtime, model, keys, must_run)
    await asyncio.to_thread(definitions.write, model, keys)
    await runtime.apply_library()


async def plan_removal(runtime: Runtime, name: str) -> Removal:
    async with runtime.lock:
        model, files = await _removable(runtime, name)
        return await _removal(runtime, model, files)


async def remove(runtime: Runtime, name: str) -> Removal:
    """The model takes no new request from now on. Its files go once its last answer is out."""
    async with runtime.lock:
        model, files = await _removable(runtime, name)
        await asyncio.to_thread(definitions.delete, model)
        await runtime.apply_library()
    log.info("%s: removed", model)
    return await free(runtime, model, files, clears_prompts=True)


async def free(
    runtime: Runtime, model: str, files: list[Path], clears_prompts: bool = False
) -> Removal:
    """Deletes those of a model's former files that may go, once its former server has stopped."""
    launch, entry = runtime.supervisor.launch_of(model), runtime.catalog.entries.get(model)
    if launch and not (entry and entry.spec == launch.entry.spec):
        await asyncio.wait([launch.task])
    async with runtime.lock:
        done = await _removal(runtime, model, files, keeps_the_model=True)
        try:
            await asyncio.to_thread(removal.carry_out, done.files)
        except OSError as error:
            message = f"cannot delete {error.filename}: {error.strerror}"
            raise ApiError(500, "internal_error", message) from None
        if clears_prompts:
            await runtime.prompts.do(lambda: runtime.prompts.files.clear({model}))
        await runtime.apply_library()
    return done


def name_taken(name: str) -> ApiError:
    return ApiError(409, "conflict", f"the name {name!r} is already in use; choose another")


async def _definition(runtime: Runtime, name: str, advice: str) -> tuple[str, dict[str, Any]]:
    """Finds a model of the library, even one whose file is wrong and keeps it from being served."""
    defined, problems = await asyncio.to_thread(definitions.read_all)
    catalog = runtime.catalog
    for problem in (it for it in problems if it.location.file == definitions.file_of(name)):
        raise ApiError(409, "conflict", f"{problem}. Fix or delete that file")
    model = next((it for it in (name, name.removesuffix(LATEST)) if it in defined), None)
    if model is None:
        model = catalog.exactly(name).id
    if model in defined:
        return model, definitions.keys_in(defined[model])
    if model in catalog.config.own.settings.models:
        place = catalog.config.place_of(model)
        raise ApiError(409, "conflict", f"{model} is in your config, at {place}; {advice}")
    if found := runtime.reader.folders.models.get(model):
        return model, reader.keys_of(found)
    raise unknown_model(name, catalog.listed_names())


def _require_sound(runtime: Runtime, model: str, keys: Mapping[str, Any], must_run: bool) -> None:
    running = runtime.catalog
    catalog = _tried(runtime, model, keys)
    own = (it for it in catalog.config.left_out if it.location.file == definitions.file_of(model))
    if problem := next(own, None):
        key = ".".join(map(str, problem.key[2:3]))
        raise ApiError(400, "bad_request", f"{key}: {problem.text}" if key else problem.text)
    entry = catalog.entries[model]
    for alias in entry.aliases:
        if alias in running.names and running.names[alias].id != model:
            raise name_taken(alias)
    if must_run and entry.unavailable:
        raise ApiError(400, "bad_request", entry.unavailable)
    for fault in flag_checks.of_entry(entry) if entry.config.flags else ():
        raise ApiError(400, "bad_request", str(fault), param="flags")
    if entry.config.flags and (refusal := flag_checks.refusal(entry)):
        raise ApiError(400, "bad_request", f"llama-server refuses these flags: {refusal}")


def _tried(runtime: Runtime, model: str, keys: Mapping[str, Any] | None) -> Catalog:
    try:
        node = None if keys is None else definitions.as_node(model, keys)
        return runtime.reader.with_library(runtime.catalog, {model: node})
    except ConfigError as error:
        raise ApiError(409, "conflict", f"that would break the config:\n{error}") from None


async def _removable(runtime: Runtime, name: str) -> tuple[str, list[Path]]:
    try:
        model, keys = await _definition(runtime, name, "remove it there")
    except ApiError as error:
        if error.status == 404 and (leftovers := await asyncio.to_thread(_leftovers, name)):
            return name, leftovers
        raise
    if not definitions.file_of(model).exists():
        text = (
            f"the launcher did not download {keys['model']}; delete it yourself to remove {model}"
        )
        raise ApiError(409, "conflict", text)
    await asyncio.to_thread(_tried, runtime, model, None)
    return model, await asyncio.to_thread(_files_of, keys)


def _leftovers(name: str) -> list[Path]:
    """Finds a repository's files that no model has, as after a pull that was given up."""
    reference = references.find(name)
    if reference is None or reference.tag:
        return []
    folder = cache.repository_folder(cache.folder(os.environ), reference.repository)
    links = filter(records.is_own_link, folder.glob("snapshots/**/*"))
    return [*{it.resolve(): it for it in links}.values(), *cache.abandoned_in(folder)]


def _files_of(keys: Mapping[str, Any]) -> list[Path]:
    if reference := references.find(str(keys.get("hf", ""))):
        both = (records.recorded(reference, with_projector) for with_projector in (True, False))
        return [*dict.fromkeys(path for files in both if files for path in files.all())]
    return []


async def _removal(
    runtime: Runtime, model: str, files: list[Path], keeps_the_model: bool = False
) -> Removal:
    """With `keeps_the_model`, a model that has this name by now counts among a file's users."""
    running = [launch.entry for launch, _ in runtime.supervisor.running()]
    entries = [*runtime.catalog.entries.values(), *running]
    own = runtime.catalog.config.own.settings.models

    def fates() -> list[FileFate]:
        defined, _ = definitions.read_all()
        users: dict[str, list[str]] = {}
        # A found model is only a file's own doing, unless a link of the user's leads there.
        for entry in (it for it in entries if it.id in own or it.id in defined):
            users.setdefault(entry.id, []).extend(removal.words_of(entry))
        for name in defined.keys() - runtime.catalog.entries.keys():
            users[name] = [*_texts_in([defined[name]])]
        if not keeps_the_model:
            users.pop(model, None)
        for found in runtime.reader.folders.last_scan.files:
            if not cache.repository_of(found.path):
                users[str(found.path)] = [str(found.path)]
        return removal.plan(files, users)

    prompts = await runtime.prompts.do(lambda: runtime.prompts.files.of(model))
    return Removal(model, await asyncio.to_thread(fates), sum(it.size for it in prompts))


def _texts_in(nodes: Iterable[Node]) -> Iterable[str]:
    for node in nodes:
        yield from str(node.value).split() if isinstance(node.value, str) else ()
        yield from _texts_in(child for _, child in node.children())
