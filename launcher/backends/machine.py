"""Says which kind of build suits this machine, before any build is there to ask."""

import os
import platform
import re
import sys
from collections.abc import Mapping

from launcher.config.schema import BackendKind
from launcher.host import gpus, kfd

# AMD's Lemonade publishes one ROCm build under each of these names.
_ROCM_FAMILIES = {
    "gfx103X": ("gfx1030", "gfx1031", "gfx1032", "gfx1034"),
    "gfx110X": ("gfx1100", "gfx1101", "gfx1102", "gfx1103"),
    "gfx120X": ("gfx1200", "gfx1201"),
    **{it: (it,) for it in ("gfx1150", "gfx1151", "gfx908", "gfx90a")},
}
_WITHOUT_GRAPHICS = ("gfx908", "gfx90a")  # Vulkan does not run on an Instinct.
_VULKAN_DRIVERS = ("etc", "usr/share", "usr/local/share", "run/opengl-driver/share")


def best_kind() -> BackendKind:
    """Vulkan is preferred to ROCm, since it is far smaller and needs no more than Mesa."""
    if sys.platform == "darwin":
        return "metal" if platform.machine() == "arm64" else "cpu"
    vendors = {card.vendor for card in gpus.read()}
    if "nvidia" in vendors:
        return "cuda"
    family = rocm_family(gfx_target(os.environ))
    if family and (family in _WITHOUT_GRAPHICS or not _has_amds_vulkan_driver()):
        return "rocm"
    return "vulkan" if vendors else "cpu"


def gfx_target(environment: Mapping[str, str]) -> str:
    """Names the AMD GPU's architecture, as in `gfx1151`. A discrete card's comes first."""
    override = environment.get("HSA_OVERRIDE_GFX_VERSION", "")
    if parts := re.fullmatch(r"(\d\d?)\.(\d)\.(\d\d?)", override):
        return _gfx_name(*map(int, parts.groups()))
    unified = {card.address for card in gpus.read() if card.is_unified}
    nodes = [it for it in kfd.nodes() if it.properties.get("gfx_target_version")]
    if not nodes:
        return ""
    best = max(
        nodes, key=lambda it: (it.address not in unified, it.properties.get("simd_count", 0))
    )
    version = best.properties["gfx_target_version"]
    return _gfx_name(version // 10000, version // 100 % 100, version % 100)


def rocm_family(target: str) -> str | None:
    return next((name for name, members in _ROCM_FAMILIES.items() if target in members), None)


def _gfx_name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def _has_amds_vulkan_driver() -> bool:
    files = (it for base in _VULKAN_DRIVERS for it in gpus.ROOT.glob(f"{base}/vulkan/icd.d/*"))
    return any(it.name.startswith(("radeon", "amd")) for it in files)
