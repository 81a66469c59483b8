"""Describes a request in the form in which its server gets it."""

from collections.abc import Set
from dataclasses import dataclass, replace

from launcher.chat import codec
from launcher.chat.types import Json, Request
from launcher.dialects.base import Translation
from launcher.fixups.base import Repair
from launcher.prompt_cache.prompts import Variant
from launcher.proxy.prepare import Prepared, Snapshot
from launcher.supervisor.warmup import LlamaServer


@dataclass(frozen=True)
class Outgoing:
    """Holds a request as its server gets it, and the steps that made it so."""

    prepared: Prepared
    llama: LlamaServer | None
    translation: Translation | None  # It is None for the untouched form.
    path: str
    steps: tuple[Snapshot, ...]
    fixups: Set[str] = frozenset()  # These are on, whether or not they changed anything.
    repair: Repair | None = None
    variant: Variant | None = None
    is_streamed_instead: bool = False  # The client wants a whole reply, which is joined here.

    @property
    def request(self) -> Request:
        return self.steps[-1].body

    @property
    def body(self) -> bytes:
        """Whatever no fixup or translation has rewritten keeps the client's own bytes."""
        payload = self.prepared.payload
        if payload.fields is None:
            return payload.data
        if self.translation and (self.repair or self.translation).request is not payload.fields:
            return codec.dumps(self.request)
        return payload.with_fields(self.request).data

    def changing(self, name: str, fields: Json) -> "Outgoing":
        return replace(self, steps=(*self.steps, Snapshot(name, self.request | fields)))

    def notes(self) -> dict[str, list[str]]:
        """Returns what the activity row and the reply's headers say of the request."""
        return {
            "dropped": list(self.translation.dropped) if self.translation else [],
            "fixups": self.repair.applied if self.repair else [],
            "failed": list(self.repair.failed) if self.repair else [],
        }
