"""Reads the next model's weights into the page cache while it waits for the last to leave."""

import contextlib
import logging
import threading
from collections.abc import Iterable
from pathlib import Path

import psutil

from launcher.catalog.entries import Entry
from launcher.llama import arguments

_READ_SIZE = 4 << 20
_SPARED = 0.1  # This share of all RAM is left alone.
log = logging.getLogger(__name__)


class Readahead:
    def __init__(self) -> None:
        self._model: str | None = None
        self._stop = threading.Event()

    def prefetch(self, entry: Entry | None, loaded: Iterable[Entry]) -> None:
        model = entry.id if entry else None
        if model == self._model:
            return
        self._stop.set()
        self._model, self._stop = model, threading.Event()
        if entry and "dio" not in arguments.load_modes(entry.spec.command.argv):
            work = entry, list(loaded), self._stop
            threading.Thread(target=_read, args=work, name="readahead", daemon=True).start()


def _read(entry: Entry, loaded: list[Entry], stop: threading.Event) -> None:
    with contextlib.suppress(OSError):
        wanted = _weights(entry)
        # Mapped weights count as available, and reading must not push them out.
        mapped = {path for other in loaded for path in _weights(other)}
        memory = psutil.virtual_memory()
        if _size({*wanted, *mapped}) > memory.available - _SPARED * memory.total:
            return
        piece = bytearray(_READ_SIZE)
        for path in (it for it in wanted if it not in mapped):
            with path.open("rb", buffering=0) as file:
                while not stop.is_set() and file.readinto(piece):
                    pass
            log.debug("%s: read ahead in %s", entry.id, path.name)


def _weights(entry: Entry) -> list[Path]:
    return [path for path in arguments.weights(entry.spec.command.argv) if path.is_file()]


def _size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths)
