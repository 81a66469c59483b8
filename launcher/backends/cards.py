"""Matches a build's devices with the cards that the drivers report."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from launcher.backends.devices import Device
from launcher.host.gpus import Gpu
from launcher.quantities import MIB

_VENDORS = {"nvidia": r"^cuda|nvidia", "amd": r"^(rocm|hip)|\bamd\b|radeon"}
_VISIBLE = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
}
# Intel's only discrete cards are the Arc A and B series.
_SHARES_RAM = re.compile(r"llvmpipe|apple|mali|adreno|intel(?!.*\b[ab]\d{2,3}\b)", re.IGNORECASE)


class Match(NamedTuple):
    device: Device
    card: Gpu | None

    @property
    def shares_ram(self) -> bool:
        if self.card:
            return self.card.is_unified
        return self.device.kind == "metal" or bool(_SHARES_RAM.search(self.device.description))


def match(
    devices: Sequence[Device], cards: Sequence[Gpu], environment: Mapping[str, str]
) -> Iterator[Match]:
    for device in devices:
        card = _card_behind(device, cards, environment)
        cards = [it for it in cards if it is not card]
        yield Match(device, card)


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
