"""Finds how much memory a model can have on the devices that it will run on. It blocks."""

from collections.abc import Sequence

from launcher.backends.selection import BackendChoice
from launcher.host import gpus, ram
from launcher.library.sizing import Room
from launcher.llama import arguments
from launcher.llama.settings import ServerSettings
from launcher.quantities import MIB
from launcher.system.environment import environment_with


class Rooms:
    def __init__(self) -> None:
        self._ram, self._cards = ram.read().total, gpus.read()

    def of(
        self, choice: BackendChoice | None, flags: Sequence[str] = (), env: Sequence[str] = ()
    ) -> Room:
        """With no choice, as for a `cmd`, it assumes every card that has memory of its own."""
        settings = ServerSettings(arguments.in_effect(flags, environment_with(env)))
        if settings.keeps_to_the_cpu:
            return Room.of(self._ram, [])
        if choice is None:
            sizes = [it.memory_total for it in self._cards if not it.is_unified]
            return Room.of(self._ram, settings.given_layers(sizes, {}))
        by_name = {it.device.name.lower(): it for it in choice.gpus}
        found = settings.given_layers(choice.gpus, by_name)
        if discrete := [it.device.total_mib * MIB for it in found if not it.shares_ram]:
            return Room.of(self._ram, discrete)
        if not found:
            return Room.of(self._ram, [])
        device, card = found[0]
        # The firmware's share of an APU's memory is not counted in the RAM.
        most = self._ram + (card.memory_total - card.borrowable if card else 0)
        limits = device.total_mib * MIB, most - most // 16, card.memory_total if card else 0
        return Room.of(self._ram, [min(filter(None, limits))], gpus_share_ram=True)
