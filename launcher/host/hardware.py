"""Describes the machine under the headings of llama-swap's `/api/hardware`."""

import contextlib
import platform
import re
from datetime import UTC, datetime
from pathlib import Path

import psutil

from launcher.chat.types import Json
from launcher.host import gpus


def describe() -> Json:
    release: dict[str, str] = {}
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
    return {
        "schema_version": 1,
        "captured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "capture": {"method": "detected"},
        "architecture": {"name": platform.machine()},
        "operating_system": {
            "family": platform.system().lower(),
            "name": release.get("NAME", platform.system()),
            "version": release.get("VERSION_ID", platform.mac_ver()[0]),
            "kernel": platform.release(),
        },
        "environment": {"kind": _environment()},
        "cpu": {
            "model": _cpu_model(),
            "physical_core_count": psutil.cpu_count(logical=False),
            "logical_thread_count": psutil.cpu_count(),
        },
        "memory": {"capacity_bytes": psutil.virtual_memory().total},
        "accelerators": [
            {
                "index": gpu.id,
                "kind": "gpu",
                "vendor": gpu.vendor,
                "model": gpu.name,
                "memory": {"capacity_bytes": gpu.memory_total},
            }
            for gpu in gpus.read()
        ],
    }


def _environment() -> str:
    if Path("/.dockerenv").exists() or Path("/run/.containerenv").exists():
        return "container"
    return "wsl" if "microsoft" in platform.release().lower() else "native"


def _cpu_model() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor()
