"""Defines where a request can go: to a local model, or to a model of a peer."""

from dataclasses import dataclass

from launcher.catalog.entries import Entry
from launcher.config import schema
from launcher.routing.peers.peer import Peer


@dataclass(frozen=True)
class Local:
    entry: Entry
    name: str  # It was reached by this id or alias.
    is_renamed: bool = False  # A pin or a selector led to it.

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def config(self) -> schema.Model:
        return self.entry.config

    @property
    def kind(self) -> str | None:
        return self.entry.kind

    @property
    def sent_as(self) -> str | None:
        """Returns what replaces the request's `model`, if anything does."""
        return self.config.use_model_name or (self.name if self.is_renamed else None)


@dataclass(frozen=True)
class Remote:
    peer: Peer
    sent_as: str  # This is the peer's own name for the model.
    name: str  # It was reached by this name, with or without the peer's id.

    @property
    def id(self) -> str:
        return f"{self.peer.id}/{self.sent_as}"

    @property
    def config(self) -> schema.PeerConfig:
        return self.peer.config

    @property
    def kind(self) -> str | None:
        return self.peer.models.get(self.sent_as)


Target = Local | Remote
