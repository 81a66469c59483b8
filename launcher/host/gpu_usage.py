"""Reads how much of each GPU's memory some processes hold, where the drivers say. It blocks."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from launcher.host import fdinfo, gpus, kfd


class Usage(NamedTuple):
    """Each maps a card's PCI address to bytes."""

    on_the_card: Counter[str]
    in_ram: Counter[str]  # The card has borrowed this, and no process's resident size shows it.


def of(pids: Sequence[int]) -> Usage | None:
    """Returns None if a process uses a GPU whose driver does not say how much of it."""
    usage, clients, opened = Usage(Counter(), Counter()), [], set()
    for process in (gpus.ROOT / "proc" / str(pid) for pid in pids):
        try:
            devices = fdinfo.open_devices(process)
        except OSError:
            return None
        opened |= {*devices.values()}
        clients += [fdinfo.client(process, k) for k, v in devices.items() if "/dri/" in v]
    for client in fdinfo.distinct(filter(None, clients)):
        usage.on_the_card[client.address] += client.on_the_card
        usage.in_ram[client.address] += client.in_ram
    # Older kernels leave ROCm's memory out of fdinfo.
    for address, size in kfd.held_by(pids).items() if "/dev/kfd" in opened else ():
        known = usage.on_the_card[address] + usage.in_ram[address]
        usage.on_the_card[address] += max(size - known, 0)
    if any(it.startswith(("/dev/nvidia", "/dev/dxg")) for it in opened):
        # NVML knows a container's processes by other numbers, and under WSL gives no sizes.
        if not (in_nvml := _in_nvml(pids)):
            return None
        usage.on_the_card.update(in_nvml)
    elif not all(clients):
        return None
    return usage if pids else None


def _in_nvml(pids: Sequence[int]) -> Counter[str]:
    sizes: dict[tuple[str, int], int] = {}
    if nvml := gpus.started_nvml():
        with contextlib.suppress(nvml.NVMLError):
            for address, process in _nvml_processes(nvml):
                if process.pid in pids and process.usedGpuMemory:
                    sizes[address, process.pid] = process.usedGpuMemory
    total: Counter[str] = Counter()
    for (address, _), size in sizes.items():
        total[address] += size
    return total


def _nvml_processes(nvml: Any) -> Iterator[tuple[str, Any]]:
    """Vulkan counts as graphics, and a process that uses both is in both lists."""
    for card in map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())):
        address = gpus.nvidia_address(nvml.nvmlDeviceGetPciInfo(card))
        for listed in (
            nvml.nvmlDeviceGetComputeRunningProcesses,
            nvml.nvmlDeviceGetGraphicsRunningProcesses,
        ):
            yield from ((address, process) for process in listed(card))
