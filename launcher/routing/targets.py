"""Where a request can go: to a model of this box, or to a model of a peer."""

from dataclasses import dataclass

from launcher.catalog.entries import Entry
from launcher.config import schema
from launcher.routing.peers.peer import Peer


@dataclass(frozen=True)
class Local:
    entry: Entry
    name: str  # the id or alias by which it was reached
    is_renamed: bool = False  # by a pin or a selector

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def config(self) -> schema.Model:
        return self.entry.config

    @property
    def sent_as(self) -> str | None:
        """What replaces the request's `model`, if anything does."""
        return self.config.use_model_name or (self.name if self.is_renamed else None)


@dataclass(frozen=True)
class Remote:
    peer: Peer
    sent_as: str  # the peer's own name for it
    name: str  # with or without the peer's id, as it was reached

    @property
    def id(self) -> str:
        return f"{self.peer.id}/{self.sent_as}"

    @property
    def config(self) -> schema.PeerConfig:
        return self.peer.config


Target = Local | Remote
