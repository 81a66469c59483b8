"""Reads the config, adds the library's models to it, and builds the catalog. It blocks."""

import math
import os
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from launcher.backends.inspector import Inspector
from launcher.catalog import builder, weights
from launcher.catalog.entries import Catalog
from launcher.config import argv, loader
from launcher.config.files import Source
from launcher.config.loader import Config
from launcher.config.problems import Location
from launcher.config.tree import Node
from launcher.library import definitions
from launcher.library.folders import ModelFolders
from launcher.library.headers import Headers
from launcher.library.hub import records, references
from launcher.library.naming import Found
from launcher.llama import arguments

SCAN_SECONDS = 2  # A launcher that serves leaves further headers to its next scan.


class CatalogReader:
    def __init__(self, source: Source, is_service: bool = False) -> None:
        self.source = source
        self.inspector = Inspector()
        self.headers = Headers()
        self.folders = ModelFolders(self.headers, remembers=is_service)
        self._seconds = SCAN_SECONDS if is_service else math.inf

    def read(self, running: Catalog | None = None) -> Catalog:
        """Reads the config's files. Like the other methods, it raises ConfigError."""
        self.inspector.forget_failures()
        own = loader.read(self.source, os.environ)
        return self._built(builder.build, own, running, {})

    def rebuild(self, running: Catalog) -> Catalog:
        """Keeps the running config, but takes today's key files, builds and devices."""
        self.inspector.forget_failures()
        return self._built(builder.build, running.config.own, running, {})

    def with_library(self, running: Catalog, changes: Mapping[str, Node | None]) -> Catalog:
        """Takes today's library, as it would be with these changes, and leaves the rest alone."""
        return self._built(builder.extend, running.config.own, running, changes)

    def library_state(self, catalog: Catalog) -> object:
        """Scans, and returns a value that differs from the catalog's if the library has changed."""
        found = self.folders.scan(catalog.config.own.model_folders(), self._seconds)
        return found, definitions.stamp(), _files_there(catalog)

    def _built(
        self,
        build: Callable[..., Catalog],
        own: Config,
        running: Catalog | None,
        changes: Mapping[str, Node | None],
    ) -> Catalog:
        stamp, (on_disk, problems) = definitions.stamp(), definitions.read_all()
        found = self.folders.scan(folders := own.model_folders(), self._seconds)
        whole = {str(it.path) for it in self.folders.last_scan.files}
        defined = {name: it for name, it in on_disk.items() if not _is_away(it, folders, whole)}
        defined = {name: it for name, it in {**defined, **changes}.items() if it}
        served = {*map(os.path.realpath, _weights_in_use(own, defined))} if found else set()
        added = {
            name: _as_node(keys_of(it), Location(it.file.path))
            for name, it in found.items()
            if not (served and os.path.realpath(it.file.path) in served)
            and not records.is_own_link(it.file.path)  # It is being pulled, or removed.
        }
        config = loader.join(own, defined, added, problems)
        catalog = build(config, self.inspector, running, self.headers)
        return replace(catalog, library_state=(found, stamp, _files_there(catalog)))


def _is_away(definition: Node, folders: Sequence[Path], whole: Container[str]) -> bool:
    """An edited model comes and goes with its file, as any found one does."""
    path = str(it.value) if (it := definition.child("model")) else ""
    return path not in whole and any(map(Path(path).is_relative_to, folders))


def _files_there(catalog: Catalog) -> list[str]:
    """A download that someone has deleted must be made again."""
    entries = (it for it in catalog.entries.values() if catalog.origin_of(it.id) != "found")
    named = (arguments.last(it.spec.command.argv, "-m") for it in entries if not it.config.cmd)
    return [it for it in named if os.path.exists(it)]  # noqa: PTH110


def keys_of(found: Found) -> dict[str, Any]:
    projector = {"mmproj": str(found.projector)} if found.projector else {}
    return {"model": str(found.file.path), **projector, "kind": found.file.kind, "context": "auto"}


def _as_node(keys: Mapping[str, str], location: Location) -> Node:
    return Node({key: Node(value, location) for key, value in keys.items()}, location)


def _weights_in_use(own: Config, defined: Mapping[str, Node]) -> Iterator[Path]:
    """Yields the files that configured or pulled models serve, so that none is listed twice."""
    for model_id, model in own.settings.models.items():
        if model.model or model.hf:
            yield from filter(None, [weights.locate(own, model_id).path])
        else:
            yield from arguments.weights(argv.split(model.cmd))[:1]
    for node in defined.values():
        reference = references.find(str(it.value)) if (it := node.child("hf")) else None
        if reference and (files := records.files_of(reference, with_projector=True)):
            yield files.weights
