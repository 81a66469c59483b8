"""Reads the GPU memory of a process from /proc, as the kernel's DRM drivers all report it."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_FIELD = re.compile(r"^(drm-[\w-]+):\s*(.*)$", re.MULTILINE)
_AMOUNT = re.compile(r"(\d+)(?: (KiB|MiB))?")
_UNITS = {None: 1, "KiB": 1 << 10, "MiB": 1 << 20}
# These are the regions of amdgpu, xe and i915.
_ON_THE_CARD = re.compile(r"vram\d*|local\d+")
_IN_RAM = re.compile(r"gtt|system\d*")


class Client(NamedTuple):
    address: str
    id: str
    on_the_card: int
    in_ram: int


def open_devices(process: Path) -> dict[str, str]:
    """Maps each descriptor of /proc/PID to the device that it has open. It raises OSError."""
    found = {}
    for link in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if (target := str(link.readlink())).startswith("/dev/"):
                found[link.name] = target
    return found


def client(process: Path, descriptor: str) -> Client | None:
    """Returns None if the driver, or this kernel, gives no figures."""
    try:
        fields = dict(_FIELD.findall((process / "fdinfo" / descriptor).read_text()))
    except OSError:
        return None
    regions = {}
    for prefix in ("drm-memory-", "drm-resident-"):  # The first is amdgpu's older name.
        for name, value in fields.items():
            if name.startswith(prefix) and (amount := _AMOUNT.fullmatch(value.strip())):
                regions[name.removeprefix(prefix)] = int(amount[1]) * _UNITS[amount[2]]
    if not (regions and "drm-pdev" in fields):
        return None
    sizes = (
        sum(size for name, size in regions.items() if kind.fullmatch(name))
        for kind in (_ON_THE_CARD, _IN_RAM)
    )
    return Client(fields["drm-pdev"], fields.get("drm-client-id", descriptor), *sizes)


def distinct(clients: Iterable[Client]) -> list[Client]:
    """A descriptor that was duplicated or inherited shows the same client again."""
    return [*{(it.address, it.id): it for it in clients}.values()]


def all_clients(proc: Path) -> list[Client]:
    """Returns the clients of every process that this user may look at."""
    return distinct(it for process in proc.glob("[0-9]*") for it in _clients_of(process))


def _clients_of(process: Path) -> Iterator[Client]:
    with contextlib.suppress(OSError):
        for descriptor, device in open_devices(process).items():
            if device.startswith("/dev/dri/") and (found := client(process, descriptor)):
                yield found
