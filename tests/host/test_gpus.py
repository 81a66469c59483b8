"""The readers, on made-up driver answers. Neither has met a real card."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pynvml

from launcher.activity.metrics import Metrics
from launcher.host import gpus
from launcher.host.gpus import Gpu
from launcher.host.monitor import LoadSample
from launcher.server.api import prometheus


def write_card(drm, name, files):
    for path, text in files.items():
        file = drm / name / "device" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")


def test_amd_cards_are_read_and_a_sleeping_one_is_not_woken(tmp_path):
    card = {
        "vendor": "0x1002",
        "device": "0x744c",
        "gpu_busy_percent": 40,
        "mem_info_vram_used": 1 << 30,
        "mem_info_vram_total": 4 << 30,
        "hwmon/hwmon3/temp1_input": 51000,
        "hwmon/hwmon3/temp3_input": 60000,
        "hwmon/hwmon3/pwm1": 51,
        "hwmon/hwmon3/power1_average": 120_000_000,
    }
    card["mem_busy_percent"] = 1  # which an APU lacks
    write_card(tmp_path, "card0", {"vendor": "0x8086"})
    write_card(tmp_path, "card2", card)
    write_card(tmp_path, "card2-DP-1", card)
    write_card(tmp_path, "card10", card | {"power/runtime_status": "suspended"})
    known = "amd", "AMD GPU 0x744c", "", 0, 1 << 30, 4 << 30
    awake, asleep = (replace(it, address="") for it in gpus.amd(tmp_path))
    assert (awake, asleep) == (Gpu(*known, 40, 51, 60, 20, 120), Gpu(*known))


def test_an_nvidia_card_is_read_though_it_lacks_a_figure(monkeypatch):
    def unsupported(card):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name, answer in {
        "GetCount": lambda: 1,
        "GetHandleByIndex": lambda index: "handle",
        "GetName": lambda card: 'A "card"',
        "GetUUID": lambda card: "GPU-1",
        "GetMemoryInfo": lambda card: SimpleNamespace(total=800, free=600),
        "GetUtilizationRates": lambda card: SimpleNamespace(gpu=7),
        "GetTemperature": lambda card, sensor: 45,
        "GetPciInfo": lambda card: SimpleNamespace(domain=0, bus=0x2B, device=0),
        "GetFanSpeed": unsupported,
        "GetPowerUsage": lambda card: 70500,
    }.items():
        monkeypatch.setattr(pynvml, f"nvmlDevice{name}", answer)  # fails for a name that it lacks
    found = list(gpus.nvidia(pynvml))
    assert found == [
        Gpu("nvidia", 'A "card"', "GPU-1", 0, 200, 800, 7, 45, 0, 0, 70.5, address="0000:2b:00.0")
    ]

    async def scrape():
        sample = LoadSample(0, [], 0, 0, 0, 0, 0, (0, 0, 0), {}, found)
        return prometheus.exposition(sample, Metrics(), lambda model: True).decode()

    text = asyncio.run(scrape())
    assert 'llamaswap_gpu_memory_util_percent{id="0",name="A \\"card\\"",uuid="GPU-1"} 25.0' in text
