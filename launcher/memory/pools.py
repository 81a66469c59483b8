"""Reads the pools of memory, and finds the one that each of llama-server's devices uses.

They are `host`, `gpu0` and so on for each card whose driver can be read, and llama-server's own
name for any other card. A GPU that shares the host's RAM is part of `host`, so that counts once.
"""

from collections.abc import Callable

from launcher.backends import cards, devices
from launcher.backends.devices import Listing
from launcher.host import gpus, ram
from launcher.host.gpus import Gpu
from launcher.host.ram import Pool
from launcher.quantities import MIB

HOST = "host"
_Query = tuple[str, dict[str, str], tuple[str, ...]]  # These are the arguments of `devices.ask`.


class Pools:
    """Reads the pools. Every method blocks."""

    def __init__(
        self,
        read_gpus: Callable[[], list[Gpu]] = gpus.read,
        read_ram: Callable[[], Pool] = ram.read,
        list_devices: Callable[[*_Query], Listing] = devices.ask,
    ) -> None:
        self.has_unified_gpu = False
        self._read_gpus, self._read_ram, self._list_devices = read_gpus, read_ram, list_devices
        self._listed: dict[str, _Query] = {}  # These pools can be read only by asking a build.

    def read(self) -> dict[str, Pool]:
        pools = {HOST: self._read_ram()}
        for gpu in self._read_gpus():
            # For an APU, this is what the firmware has set aside, which the host does not count.
            total, free = pools.get(_name(gpu), (0, 0))
            pools[_name(gpu)] = Pool(
                total + gpu.memory_total, free + gpu.memory_total - gpu.memory_used
            )
            self.has_unified_gpu |= gpu.is_unified
        for name, build in self._listed.copy().items():
            for device in () if name in pools else self._list_devices(*build).gpus:
                if self._listed.get(device.name) == build:
                    pools[device.name] = Pool(device.total_mib * MIB, device.free_mib * MIB)
        return pools

    def of_devices(
        self, binary: str, environment: dict[str, str], subcommand: tuple[str, ...] = ()
    ) -> dict[str, str]:
        """Maps each GPU that this build sees to its pool."""
        found, listed = {}, self._list_devices(binary, environment, subcommand).gpus
        for it in cards.match(listed, self._read_gpus(), environment, {}):
            device = it.device
            if it.card:
                found[device.name] = _name(it.card)
            elif it.shares_ram:
                found[device.name], self.has_unified_gpu = HOST, True
            else:
                found[device.name] = device.name
                self._listed.setdefault(device.name, (binary, environment, subcommand))
        return found


def _name(gpu: Gpu) -> str:
    return HOST if gpu.is_unified else f"gpu{gpu.id}"
