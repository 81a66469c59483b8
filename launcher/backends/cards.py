"""Matches a build's devices with the cards that the drivers report.

A device's number says nothing: CUDA puts the fastest card first, Vulkan the one with the screen,
and a variable can hide or reorder them. Several backends of one build may each list the same card.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from launcher.backends.devices import Device
from launcher.host.gpus import Gpu
from launcher.quantities import MIB

_VENDORS = {
    "nvidia": r"^cuda|nvidia",
    "amd": r"^(rocm|hip)|\bamd\b|radeon",
    "intel": r"^sycl|intel",
}
_VISIBLE = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
    "vulkan": ("GGML_VK_VISIBLE_DEVICES",),
}
# This is for a device whose card cannot be read. Intel's discrete ones are the Arc A and B series.
_SHARES_RAM = re.compile(
    r"llvmpipe|apple|mali|adreno|intel(?!.*\b([ab]\d{2,3}m?|data center)\b)"
    r"|radeon(\(tm\))? (graphics|\d{3,4}[ms]\b)",
    re.IGNORECASE,
)
_ALIKE = 0.1  # A build and a driver differ by up to this share in a card's size.
_RESERVED = 512 * MIB  # A driver may keep this much, which is a larger share of a small card.


class Match(NamedTuple):
    device: Device
    card: Gpu | None

    @property
    def shares_ram(self) -> bool:
        if self.card:
            return self.card.is_unified
        return self.device.kind == "metal" or bool(_SHARES_RAM.search(self.device.description))


def in_doubt(devices: Sequence[Device], cards: Sequence[Gpu]) -> list[Device]:
    """Returns the devices that only their address can tell apart."""
    return [it for it in devices if len(_candidates(it, cards)) > 1]


def match(
    devices: Sequence[Device],
    cards: Sequence[Gpu],
    environment: Mapping[str, str],
    addresses: Mapping[str, str],
) -> list[Match]:
    """`addresses` has the PCI address of each device for which the build has given one."""
    at_address = {card.address: card for card in cards}
    found = {name: at_address[it] for name, it in addresses.items() if it in at_address}
    for kind in {it.kind for it in devices}:
        own = [it for it in devices if it.kind == kind]
        pairs = [
            (_distance(device, card), rank, index, device, card)
            for index, device in enumerate(own)
            for rank, card in enumerate(_in_order(device, cards, environment))
        ]
        for distance, _, _, device, card in sorted(pairs, key=lambda it: it[:3]):
            is_free = all(found.get(it.name) is not card for it in own)
            if is_free and (distance < _ALIKE or card.is_unified):
                found.setdefault(device.name, card)
    return [Match(device, found.get(device.name)) for device in devices]


def preferred(matches: Sequence[Match]) -> list[Match]:
    """Follows llama.cpp: a card counts once, and an integrated one only if there is no other."""
    distinct: dict[object, Match] = {}
    for it, identity in zip(matches, identities(matches), strict=True):
        distinct.setdefault(identity, it)
    return [it for it in distinct.values() if not it.shares_ram] or [*distinct.values()]


def identities(matches: Sequence[Match]) -> Iterator[object]:
    """With no card to go by, two backends that give one name are taken to mean one card."""
    for it in matches:
        twins = [other for other in matches if _are_alike(other.device, it.device)]
        yield it.card.id if it.card else (_name(it.device), twins.index(it))


def _are_alike(one: Device, other: Device) -> bool:
    return (one.kind, _name(one)) == (other.kind, _name(other))


def _name(device: Device) -> str:
    """Vulkan adds its driver's name in brackets."""
    return re.sub(r" \([^()]*\)$", "", device.description).lower()


def _candidates(device: Device, cards: Sequence[Gpu]) -> list[Gpu]:
    label = f"{device.name} {device.description}".lower()
    fitting = [card for card in cards if re.search(_VENDORS[card.vendor], label)]
    # SYCL gives no address, but names a card that it does not know by its PCI id, as in [0xe20b].
    names = _name(device), *(f"intel gpu {it}" for it in re.findall(r"\[(0x\w+)\]", label))
    return [card for card in fitting if card.name.lower() in names] or fitting


def _in_order(device: Device, cards: Sequence[Gpu], environment: Mapping[str, str]) -> list[Gpu]:
    """Orders like cards as the backend numbers them, which is by their place on the bus."""
    cards = sorted(cards, key=lambda it: it.address)
    fitting = _candidates(device, cards)
    listed = [card for card in cards if fitting and card.vendor == fitting[0].vendor]
    # CUDA's numbers are known only if no card is faster than another.
    is_numbered = len({card.name for card in listed}) == 1 or device.kind != "cuda"
    is_numbered |= environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    for variable in _VISIBLE.get(device.kind or "", ()):
        if words := [it.strip() for it in environment.get(variable, "").split(",") if it]:
            named = (_named(listed, word, is_numbered) for word in words)
            listed = [*itertools.chain(*named)] or listed
    return [*dict.fromkeys(it for it in (*listed, *fitting) if it in fitting)]


def _named(cards: Sequence[Gpu], word: str, is_numbered: bool) -> list[Gpu]:
    if word.isdecimal():
        return [*cards[int(word) : int(word) + 1]] if is_numbered else []
    return [
        it for it in cards if it.uuid.removeprefix("GPU-").startswith(word.removeprefix("GPU-"))
    ]


def _distance(device: Device, card: Gpu) -> float:
    """Sizes that are nearly alike count as equal, so that the order decides between them."""
    # A build gives an APU its own memory, the RAM that it may borrow, or both.
    sizes = card.memory_total, card.borrowable, card.memory_total - card.borrowable
    total = max(device.total_mib * MIB, 1)
    gap = min(abs(size - total) for size in (sizes if card.is_unified else sizes[:1]))
    # Intel's drivers give no size.
    is_alike = not card.memory_total or gap < max(_ALIKE * total, _RESERVED)
    is_odd = card.is_unified != bool(_SHARES_RAM.search(device.description))
    return (0 if is_alike else gap / total) + is_odd * _ALIKE / 2
