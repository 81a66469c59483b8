"""Reads the GPUs from their drivers: NVIDIA's through NVML, and AMD's and Intel's from sysfs.

A figure that a card does not report is 0, as in llama-swap.
"""

import contextlib
import ctypes
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from launcher.host import fdinfo

ROOT = Path("/")
_AMD, _INTEL = "0x1002", "0x8086"
_ONLY_WITH_OWN_MEMORY = ("mem_info_vram_vendor", "mem_busy_percent")


@dataclass(frozen=True)
class Gpu:
    vendor: str
    name: str
    uuid: str = ""
    id: int = 0
    memory_used: int = 0  # Memory is counted in bytes.
    memory_total: int = 0
    busy_percent: float = 0
    temperature: float = 0
    memory_temperature: float = 0
    fan_percent: float = 0
    watts: float = 0
    is_unified: bool = False  # A unified GPU shares the host's RAM.
    address: str = ""  # This is its place on the PCI bus, as in 0000:c3:00.0.
    borrowable: int = 0  # This much of a unified GPU's total is RAM, and the rest is its own.
    borrowed: int = 0

    @property
    def memory_percent(self) -> float:
        return 100 * self.memory_used / self.memory_total if self.memory_total else 0


def read() -> list[Gpu]:
    nvml, drm = started_nvml(), ROOT / "sys/class/drm"
    return numbered(nvidia(nvml) if nvml else (), amd(drm), intel(drm))


def started_nvml() -> Any:
    if nvml := _import_nvml():
        with contextlib.suppress(nvml.NVMLError):
            _start(nvml)
            return nvml
    return None


def numbered(*by_vendor: Iterable[Gpu]) -> list[Gpu]:
    found = [gpu for each in by_vendor for gpu in each]
    return [replace(gpu, id=index) for index, gpu in enumerate(found)]


def nvidia(nvml: Any) -> Iterator[Gpu]:
    def ask(function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except nvml.NVMLError:  # A data-centre card has no fan, and a DGX Spark no memory figure.
            return 0

    for index in range(ask(nvml.nvmlDeviceGetCount)):
        if not (card := ask(nvml.nvmlDeviceGetHandleByIndex, index)):
            continue
        memory = ask(nvml.nvmlDeviceGetMemoryInfo, card)
        yield Gpu(
            "nvidia",
            ask(nvml.nvmlDeviceGetName, card) or "NVIDIA GPU",
            ask(nvml.nvmlDeviceGetUUID, card) or "",
            memory_used=memory and memory.total - memory.free,
            memory_total=memory and memory.total,
            busy_percent=getattr(ask(nvml.nvmlDeviceGetUtilizationRates, card), "gpu", 0),
            temperature=ask(nvml.nvmlDeviceGetTemperature, card, nvml.NVML_TEMPERATURE_GPU),
            fan_percent=ask(nvml.nvmlDeviceGetFanSpeed, card),
            watts=ask(nvml.nvmlDeviceGetPowerUsage, card) / 1000,
            is_unified=not memory,
            address=nvidia_address(ask(nvml.nvmlDeviceGetPciInfo, card)),
        )


def nvidia_address(pci: Any) -> str:
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else ""


def amd(drm: Path) -> Iterator[Gpu]:
    for device in _devices(drm, _AMD):
        is_unified = not any((device / name).exists() for name in _ONLY_WITH_OWN_MEMORY)
        # An APU borrows RAM up to the size of its GTT. A card can too, but is then far too slow.
        borrowable, borrowed = (
            _number(device / f"mem_info_gtt_{it}") if is_unified else 0 for it in ("total", "used")
        )
        gpu = Gpu(
            "amd",
            _text(device / "product_name") or f"AMD GPU {_text(device / 'device')}",
            _text(device / "unique_id"),
            memory_used=_number(device / "mem_info_vram_used") + borrowed,
            memory_total=_number(device / "mem_info_vram_total") + borrowable,
            is_unified=is_unified,
            address=device.resolve().name,
            borrowable=borrowable,
            borrowed=borrowed,
        )
        # Asking a sleeping card for its temperature would wake it.
        is_asleep = _text(device / "power/runtime_status") == "suspended"
        yield gpu if is_asleep else _with_sensors(gpu, device)


def intel(drm: Path) -> Iterator[Gpu]:
    """These drivers give no total of the memory in use, and only some give the card's size."""
    for device in _devices(drm, _INTEL):
        address = device.resolve().name
        gpu = Gpu("intel", f"Intel GPU {_text(device / 'device')}", address=address)
        if address.startswith("0000:00:"):  # Only an integrated GPU is on the first bus.
            yield replace(gpu, is_unified=True)
            continue
        sizes = (
            *device.glob("tile*/physical_vram_size_bytes"),
            *device.glob("drm/*/lmem_total_bytes"),
        )
        clients = fdinfo.all_clients(ROOT / "proc")
        used = sum(it.on_the_card for it in clients if it.address == address)
        yield replace(gpu, memory_total=sum(map(_number, sizes)), memory_used=used)


def _devices(drm: Path, vendor: str) -> Iterator[Path]:
    cards = [card for card in drm.glob("card*") if card.name[4:].isdecimal()]
    for card in sorted(cards, key=lambda card: int(card.name[4:])):
        if _text(card / "device/vendor") == vendor:
            yield card / "device"


def _with_sensors(gpu: Gpu, device: Path) -> Gpu:
    sensors = next(device.glob("hwmon/hwmon*"), device)
    microwatts = _number(sensors / "power1_average") or _number(sensors / "power1_input")
    return replace(
        gpu,
        busy_percent=_number(device / "gpu_busy_percent"),
        temperature=_number(sensors / "temp1_input") / 1000,
        memory_temperature=_number(sensors / "temp3_input") / 1000,
        fan_percent=round(_number(sensors / "pwm1") * 100 / 255),
        watts=microwatts / 1e6,
    )


@functools.cache
def _import_nvml() -> Any:
    """Imports pynvml only where the driver is installed, since the module takes 3 MB."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    import pynvml

    return pynvml


@functools.cache
def _start(nvml: Any) -> None:
    """A failure is not cached, which matters at boot, when the driver may come late."""
    nvml.nvmlInit()


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _number(path: Path) -> int:
    text = _text(path)
    return (
        int(text, 16) if re.fullmatch("0x[0-9a-f]+", text) else int(text) if text.isdecimal() else 0
    )
