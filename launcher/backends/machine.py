"""Says which kind of build suits this machine, before any build is there to ask."""

import sys

from launcher.config.schema import BackendKind
from launcher.host import gpus


def best_kind() -> BackendKind:
    if sys.platform == "darwin":
        return "metal"
    vendors = {card.vendor for card in gpus.read()}
    return "cuda" if "nvidia" in vendors else "vulkan" if vendors else "cpu"
