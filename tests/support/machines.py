"""Whole machines, as their drivers and llama.cpp's builds describe them. None has met a real card.

The layouts follow the kernel's documents on amdgpu's sysfs and on DRM usage stats. The sizes are
those of public reports: a 128 GB Strix Halo has "63968M of GTT memory" by default, and with
ttm.pages_limit=25165824 its ROCm build lists 98304 MiB. Sizes are in MiB.
"""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pynvml

from launcher.host import gpus, ram
from tests.support import machine_standin

MIB = 1 << 20
RTX_3090 = {"driver": "nvidia", "name": "NVIDIA GeForce RTX 3090", "vram": 24576}
RTX_4090 = {"driver": "nvidia", "name": "NVIDIA GeForce RTX 4090", "vram": 24564}
RX_7900 = {"driver": "amdgpu", "id": "0x744c", "vram": 24560, "gtt": 24000}
RAPHAEL = {"driver": "amdgpu", "id": "0x164e", "vram": 512, "gtt": 24000, "is_apu": True}
ARC_B580 = {"driver": "xe", "id": "0xe20b", "vram": 12216}
UHD_770 = {"driver": "i915", "id": "0x4680", "vram": 0, "is_apu": True}
BUS_1, BUS_2, BUS_3, ON_CHIP = (f"0000:{it}.0" for it in ("01:00", "02:00", "03:00", "00:02"))


def strix_halo(gtt, vram=512):
    card = {"driver": "amdgpu", "id": "0x1586", "vram": vram, "gtt": gtt, "is_apu": True}
    return {
        "ram": 128448 - vram,
        "cards": {"0000:c3:00.0": card},
        "devices": [
            ("ROCm0", "Radeon 8060S Graphics", max(gtt, vram), "0000:c3:00.0"),
            ("Vulkan0", "Radeon 8060S Graphics (RADV GFX1151)", gtt + vram, "0000:c3:00.0"),
        ],
    }


def nvidia(cards, cuda_order):
    """conda-forge's CUDA build has Vulkan too. NVML and Vulkan go by the bus, and CUDA by speed."""
    in_cuda = [
        (f"CUDA{n}", cards[it]["name"], cards[it]["vram"] - 450, it)
        for n, it in enumerate(cuda_order)
    ]
    in_vulkan = [
        (f"Vulkan{n}", it["name"], it["vram"] + 246, at) for n, (at, it) in enumerate(cards.items())
    ]
    return {"ram": 64000, "cards": cards, "devices": in_cuda + in_vulkan}


RADEON_AND_IGPU = {
    "ram": 48000,  # Half of this is the iGPU's GTT, which is then as large as the card.
    "cards": {BUS_3: RX_7900, "0000:13:00.0": RAPHAEL},
    "devices": [
        ("ROCm0", "AMD Radeon RX 7900 XTX", 24560, BUS_3),
        ("ROCm1", "AMD Ryzen 9 7950X 16-Core Processor", 24000, "0000:13:00.0"),
        ("Vulkan0", "AMD Radeon Graphics (RADV RAPHAEL_MENDOCINO)", 24512, "0000:13:00.0"),
        ("Vulkan1", "AMD Radeon RX 7900 XTX (RADV NAVI31)", 24560, BUS_3),
    ],
}
ARC = {
    "ram": 32000,
    "cards": {ON_CHIP: UHD_770, BUS_3: ARC_B580},
    "devices": [
        ("SYCL0", "Intel(R) Arc(TM) B580 Graphics", 11605, BUS_3),
        ("Vulkan0", "Intel(R) UHD Graphics 770 (ADL-S GT1)", 24000, ON_CHIP),
        ("Vulkan1", "Intel(R) Arc(tm) B580 Graphics (BMG G21)", 12216, BUS_3),
    ],
}
_VENDORS = {"amdgpu": "0x1002", "xe": "0x8086", "i915": "0x8086", "nvidia": "0x10de"}


class Machine:
    """Makes this process see the machine. `server` plays its llama-server."""

    def __init__(self, root, description, monkeypatch):
        self.root, self._description = root, description
        (root / "users").mkdir(parents=True)
        (root / "machine.json").write_text(json.dumps(description))
        for number, (address, card) in enumerate(description["cards"].items()):
            self._write_card(number, address, card)
        machine_standin.publish(root)
        self.server = str(root / "llama-server")
        standin = Path(machine_standin.__file__)
        Path(self.server).write_text(f'#!/bin/sh\nexec {sys.executable} -S {standin} {root} "$@"')
        os.chmod(self.server, 0o755)  # noqa: PTH101
        monkeypatch.setattr(gpus, "ROOT", root)
        monkeypatch.setattr(gpus, "started_nvml", self._nvml)
        monkeypatch.setattr(ram, "read", self._ram)

    def let_another_program_take(self, address, mib):
        machine_standin.take(self.root, 1, address, mib)

    def _write_card(self, number, address, card):
        files = {"vendor": _VENDORS[card["driver"]], "device": card.get("id", "0x2204")}
        if card["driver"] == "amdgpu":
            files |= {f"mem_info_{it}_total": card[it] * MIB for it in ("vram", "gtt")}
            files |= {} if card.get("is_apu") else {"mem_info_vram_vendor": "samsung"}
        (device := self.root / "sys/bus/pci/devices" / address).mkdir(parents=True)
        for name, value in files.items():
            (device / name).write_text(f"{value}\n")
        (entry := self.root / f"sys/class/drm/card{number}").mkdir(parents=True)
        (entry / "device").symlink_to(device)

    def _ram(self):
        total = self._description["ram"]
        borrowed = sum(it["gtt"] for it in machine_standin.users(self.root))
        return ram.Pool(total * MIB, (total - 2000 - borrowed) * MIB)

    def _nvml(self):
        cards = self._description["cards"]
        own = sorted(it for it in cards if cards[it]["driver"] == "nvidia")

        def processes(address):
            users = (it for it in machine_standin.users(self.root) if it["address"] == address)
            return [SimpleNamespace(pid=it["pid"], usedGpuMemory=it["vram"] * MIB) for it in users]

        def memory(address):
            total = cards[address]["vram"] * MIB
            return SimpleNamespace(
                total=total, free=total - sum(it.usedGpuMemory for it in processes(address))
            )

        def unsupported(*_):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

        answers = {
            "Count": lambda: len(own),
            "HandleByIndex": own.__getitem__,
            "Name": lambda it: cards[it]["name"],
            "UUID": lambda it: f"GPU-{it[5:7] * 4}-0000",
            "PciInfo": lambda it: SimpleNamespace(domain=0, bus=int(it[5:7], 16), device=0),
            "MemoryInfo": memory,
            "ComputeRunningProcesses": processes,
            "GraphicsRunningProcesses": processes,
        } | dict.fromkeys(
            ("UtilizationRates", "Temperature", "FanSpeed", "PowerUsage"), unsupported
        )
        calls = {f"nvmlDeviceGet{name}": answer for name, answer in answers.items()}
        assert all(hasattr(pynvml, name) for name in calls)
        return SimpleNamespace(NVMLError=pynvml.NVMLError, NVML_TEMPERATURE_GPU=0, **calls)
