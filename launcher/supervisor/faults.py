"""Remembers how each model last went wrong, until it loads or its config is changed."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from launcher.catalog.entries import Entry

Kind = Literal["download", "start", "crash"]


@dataclass(frozen=True)
class Fault:
    kind: Kind
    cause: str
    entry: Entry
    when: float = field(default_factory=time.time)


class Faults:
    def __init__(self) -> None:
        self._latest: dict[str, Fault] = {}

    def note(self, entry: Entry, kind: Kind, cause: str) -> None:
        self._latest[entry.id] = Fault(kind, cause, entry)

    def clear(self, model: str) -> None:
        self._latest.pop(model, None)

    def of(self, entry: Entry) -> Fault | None:
        """A launch from before a reload may fail after it, which says nothing of the new config."""
        fault = self._latest.get(entry.id)
        return fault if fault and _how_it_runs(fault.entry) == _how_it_runs(entry) else None

    def drop_mended(self, entries: Mapping[str, Entry]) -> None:
        for model in [it for it in self._latest if not (it in entries and self.of(entries[it]))]:
            self.clear(model)


def _how_it_runs(entry: Entry) -> object:
    return entry.spec, entry.download, entry.start_timeout, entry.hang_timeout
