"""Defines what the launcher and its download worker say to each other, one JSON line at a time."""

from dataclasses import dataclass

import msgspec

from launcher.library.hub.references import Reference
from launcher.library.sizing import Room


@dataclass(frozen=True)
class Order:
    reference: Reference
    with_projector: bool = True
    room: Room | None = None  # Without this, the file is chosen as llama-server's -hf does.
    needs_the_hub: bool = False  # Otherwise, files that are in the cache will do if the hub fails.


class Chosen(msgspec.Struct, tag=True):
    reference: Reference  # Its tag means exactly one model.
    reason: str
    size: int


class Progress(msgspec.Struct, tag=True):
    file: str
    checksum: str
    completed: int
    total: int


class Done(msgspec.Struct, tag=True):
    weights: str
    projector: str


class Failed(msgspec.Struct, tag=True):
    status: int
    code: str
    message: str


Event = Chosen | Progress | Done | Failed
