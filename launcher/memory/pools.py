"""Reads the pools of memory, and finds the one that each of llama-server's devices uses.

They are `host`, `gpu0` and so on for each card whose driver can be read, and llama-server's own
name for any other card. A GPU that shares the host's RAM is part of `host`, so that counts once.
"""

import re
from collections.abc import Callable, Mapping, Sequence

from launcher.backends import devices
from launcher.backends.devices import Device, Listing
from launcher.host import gpus, ram
from launcher.host.gpus import Gpu
from launcher.host.ram import Pool
from launcher.quantities import MIB

HOST = "host"
_VENDORS = {"nvidia": r"^cuda|nvidia", "amd": r"^(rocm|hip)|\bamd\b|radeon"}
_VISIBLE = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
}
# Intel's only discrete cards are the Arc A and B series.
_SHARES_RAM = re.compile(r"llvmpipe|apple|mali|adreno|intel(?!.*\b[ab]\d{2,3}\b)", re.IGNORECASE)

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
        unclaimed, found = self._read_gpus(), {}
        for device in self._list_devices(binary, environment, subcommand).gpus:
            if gpu := _card_behind(device, unclaimed, environment):
                found[device.name] = _name(gpu)
                unclaimed = [it for it in unclaimed if it is not gpu]
            elif device.kind == "metal" or _SHARES_RAM.search(device.description):
                found[device.name], self.has_unified_gpu = HOST, True
            else:
                found[device.name] = device.name
                self._listed.setdefault(device.name, (binary, environment, subcommand))
        return found


def _name(gpu: Gpu) -> str:
    return HOST if gpu.is_unified else f"gpu{gpu.id}"


def _card_behind(
    device: Device, cards: Sequence[Gpu], environment: Mapping[str, str]
) -> Gpu | None:
    """Finds a device's card by size and then by order, since builds number devices freely."""
    label = f"{device.name} {device.description}".lower()
    fitting = [card for card in cards if re.search(_VENDORS[card.vendor], label)]
    for variable in _VISIBLE.get(device.kind or "", ()):
        if chosen := environment.get(variable):
            fitting = [it for word in chosen.split(",") for it in fitting if _is_named(it, word)]
            break
    total = device.total_mib * MIB
    alike = (it for it in fitting if abs(it.memory_total - total) < 0.1 * total)
    return next(alike, None) or next((it for it in fitting if it.is_unified), None)


def _is_named(card: Gpu, word: str) -> bool:
    word = word.strip()
    return word == str(card.vendor_index) or (
        len(word) > 4 and word.removeprefix("GPU-") in card.uuid
    )
