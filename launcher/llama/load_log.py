"""Reads from llama-server's log where it put a model. No route of the server says that.

Before the real load, `--fit` makes trial loads that log the same lines, but with empty buffers.
A draft model's load follows the model's own.
"""

import re
from dataclasses import dataclass, field

from launcher.quantities import MIB

_OFFLOADED = re.compile(r"offloaded (\d+)/(\d+) layers to GPU")
_WEIGHTS = re.compile(r"(\S+) model buffer size = +(\d+\.\d+) MiB")
_PROJECTED = re.compile(r"projected to use (\d+) MiB of device memory")
_MISSING = re.compile(r"need to (?:reduce device memory by|use) (\d+) MiB")
_SHRUNK = re.compile(r"context size reduced from (\d+) to \d+")
_FITTED = re.compile(r"fit\w*: +- (\S+) \(.*\): +(\d+) layers(?: \( *(\d+) overflowing\))?,")
_IN_RAM = re.compile(r"CPU|.*_Host$|BLAS|AMX")


@dataclass
class LoadLog:
    is_fitting: bool = False
    has_no_gpu: bool = False
    needed: int = 0  # This and the next are bytes of GPU memory, as --fit has worked them out.
    missing: int = 0
    wanted_context: int = 0  # This is set if --fit has shrunk the context.
    fitted: dict[str, int] = field(default_factory=dict)  # --fit gave each device these layers.
    split_layers: int = 0  # --fit left a part of so many layers, such as their experts, in RAM.
    offloaded: int = 0
    layers: int = 0
    weights: dict[str, float] = field(default_factory=dict)  # Each buffer has so many MiB.
    _is_over: bool = False

    @property
    def is_known(self) -> bool:
        return any(self.weights.values())

    @property
    def gpu_weights(self) -> dict[str, float]:
        on_gpus: dict[str, float] = {}
        for buffer, size in self.weights.items():
            if size and not _IN_RAM.match(buffer):
                device = re.split(r"[_\[]", buffer)[0]  # An example is CUDA0_Split.
                on_gpus[device] = on_gpus.get(device, 0) + size
        return on_gpus

    def feed(self, line: str) -> None:
        if found := _WEIGHTS.search(line):
            if not self._is_over:
                self.weights[found[1]] = self.weights.get(found[1], 0) + float(found[2])
        elif self.is_known:
            self._is_over, self.is_fitting = True, False
        elif found := _OFFLOADED.search(line):
            self.offloaded, self.layers, self.weights = int(found[1]), int(found[2]), {}
        elif "fit" in line:
            self._feed_fit(line)
        elif "no usable GPU found" in line:
            self.has_no_gpu = True

    def _feed_fit(self, line: str) -> None:
        if "fitting params to" in line:
            self.is_fitting = " took " not in line
        elif found := _PROJECTED.search(line):
            self.needed = int(found[1]) * MIB
        elif self.needed and (found := _MISSING.search(line)):
            # With no GPU the same words are about all of the RAM, which no eviction can add to.
            self.missing = int(found[1]) * MIB
        elif found := _SHRUNK.search(line):
            self.wanted_context = int(found[1])
        elif found := _FITTED.search(line):
            self.fitted[found[1]] = int(found[2])
            self.split_layers += int(found[3] or 0)
