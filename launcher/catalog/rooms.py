"""Finds how much memory a model can have on the devices that it will run on. It blocks."""

import os
from collections.abc import Sequence

from launcher.backends import cards
from launcher.backends.selection import BackendChoice
from launcher.host import gpus, ram
from launcher.library.sizing import Room
from launcher.llama import arguments
from launcher.quantities import MIB


class Rooms:
    def __init__(self) -> None:
        self._ram, self._cards = ram.read().total, gpus.read()

    def of(self, choice: BackendChoice | None, flags: Sequence[str] = ()) -> Room:
        """With no choice, as for a `cmd`, it assumes every card that has memory of its own."""
        named = arguments.last(flags, "-dev", "--device").lower().split(",")
        if (
            arguments.last(flags, "-ngl", "--gpu-layers", "--n-gpu-layers") == "0"
            or "none" in named
        ):
            return Room.of(self._ram, [])
        if choice is None:
            return Room.of(self._ram, [it.memory_total for it in self._cards if not it.is_unified])
        environment = dict(os.environ) | dict(it.split("=", 1) for it in choice.env)
        found = list(cards.match(choice.gpus, self._cards, environment))
        found = [it for it in found if it.device.name.lower() in named] or found
        if discrete := [it.device.total_mib * MIB for it in found if not it.shares_ram]:
            return Room.of(self._ram, discrete)
        # The firmware's share of an APU's memory is not counted in the RAM.
        shared = [
            min(it.device.total_mib * MIB, self._ram + (it.card.memory_total if it.card else 0))
            for it in found[:1]
        ]
        return Room.of(self._ram, shared, gpus_share_ram=True)
