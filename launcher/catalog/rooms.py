"""Finds how much memory a model can have on the devices that it will run on. It blocks."""

from collections.abc import Sequence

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
        found = [it for it in choice.gpus if it.device.name.lower() in named] or choice.gpus
        if discrete := [it.device.total_mib * MIB for it in found if not it.shares_ram]:
            return Room.of(self._ram, discrete)
        if not found:
            return Room.of(self._ram, [])
        device, card = found[0]
        # The firmware's share of an APU's memory is not counted in the RAM.
        most = self._ram + (card.memory_total - card.borrowable if card else 0)
        limits = device.total_mib * MIB, most - most // 16, card.memory_total if card else 0
        return Room.of(self._ram, [min(filter(None, limits))], gpus_share_ram=True)
