"""Reads AMD's GPUs as ROCm's kernel driver describes them."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from launcher.host import gpus

_FOLDER = "sys/class/kfd/kfd"


class Node(NamedTuple):
    folder: Path
    properties: Mapping[str, int]

    @property
    def address(self) -> str:
        bus, slot = divmod(self.properties.get("location_id", 0), 256)
        return f"{self.properties.get('domain', 0):04x}:{bus:02x}:{slot >> 3:02x}.{slot & 7}"


def nodes() -> Iterator[Node]:
    for file in sorted(gpus.ROOT.glob(f"{_FOLDER}/topology/nodes/*/properties")):
        with contextlib.suppress(OSError):  # A container may not read a card that it lacks.
            lines = re.findall(r"(?m)^(\w+) (\d+)$", file.read_text())
            yield Node(file.parent, {name: int(it) for name, it in lines})


def held_by(pids: Sequence[int]) -> Counter[str]:
    """Maps each card's PCI address to the bytes that these processes hold on it."""
    total: Counter[str] = Counter()
    for node in nodes():
        with contextlib.suppress(OSError, ValueError):
            name = f"vram_{(node.folder / 'gpu_id').read_text().strip()}"
            files = (gpus.ROOT / _FOLDER / "proc" / str(pid) / name for pid in pids)
            total[node.address] += sum(int(file.read_text()) for file in files if file.exists())
    return +total
