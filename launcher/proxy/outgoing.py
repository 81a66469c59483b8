"""Describes a request in the form in which its server gets it."""

from collections.abc import Set
from dataclasses import dataclass, replace

from launcher.chat import codec
from launcher.chat.types import Json, Request
from launcher.dialects.base import Translation
from launcher.fixups.base import Repair
from launcher.fixups.replies import registry as reply_registry
from launcher.prompt_cache.prompts import Variant
from launcher.proxy.prepare import Prepared, Snapshot
from launcher.supervisor.warmup import LlamaServer


@dataclass(frozen=True)
class Raw:
    """Holds a plain completion that is sent in place of a chat request."""

    body: Json
    prompt: str  # The chat request's prompt ends with this.
    begun: str  # The model has already written this, and goes on from it.
    answer: str  # This part of it is the answer.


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
    # These were taken from the request, and are enforced here.
    stops: tuple[str, ...] = ()
    format: Json | None = None
    needs_raw: bool = False  # The server's grammar would change a call.
    raw: Raw | None = None

    @property
    def request(self) -> Request:
        return self.steps[-1].body

    @property
    def body(self) -> bytes:
        """Whatever no fixup or translation has rewritten keeps the client's own bytes."""
        payload = self.prepared.payload
        if self.raw:
            return codec.dumps(self.raw.body)
        if payload.fields is None:
            return payload.data
        if self.translation and (self.repair or self.translation).request is not payload.fields:
            return codec.dumps(self.request)
        return payload.with_fields(self.request).data

    def changing(self, name: str, fields: Json) -> "Outgoing":
        return replace(self, steps=(*self.steps, Snapshot(name, self.request | fields)))

    def notes(self) -> dict[str, list[str]]:
        """Returns what the activity row and the reply's headers say of the request."""
        planned = [it.name for it in self.steps if it.name in reply_registry.RULES]
        return {
            "dropped": list(self.translation.dropped) if self.translation else [],
            "fixups": [*self.repair.applied, *planned] if self.repair else [],
            "failed": list(self.repair.failed) if self.repair else [],
        }
