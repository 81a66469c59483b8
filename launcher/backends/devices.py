"""Asks a build which devices it can use. Its name and version say nothing reliable about that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from launcher.backends import tools, trial_load
from launcher.config.schema import BackendKind

_KINDS: dict[str, BackendKind] = {
    "cuda": "cuda",
    "rocm": "rocm",
    "hip": "rocm",
    "metal": "metal",
    "mtl": "metal",
    "sycl": "sycl",
    "vulkan": "vulkan",
}
_NOT_GPUS = ("cpu", "blas")
_LINE = re.compile(r"^\s+(\S+): (.*) \((\d+) MiB, (\d+) MiB free\)\s*$", re.MULTILINE)
_ADDRESS = re.compile(
    r"using device (\S+) .*\(([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d)\)", re.IGNORECASE
)


@dataclass(frozen=True)
class Device:
    name: str
    description: str
    total_mib: int
    free_mib: int

    @property
    def kind(self) -> BackendKind | None:
        return kind_of(self.name)


@dataclass(frozen=True)
class Listing:
    gpus: tuple[Device, ...] = ()
    failure: str = ""  # This says why the build could not be asked.

    def of_kind(self, kind: BackendKind | None) -> list[Device]:
        return [device for device in self.gpus if device.kind == kind]

    def __str__(self) -> str:
        return self.failure or ", ".join(device.name for device in self.gpus) or "no GPU"


def kind_of(name: str) -> BackendKind | None:
    """Returns the kind of a device such as `CUDA0`, or of a build such as `rocm-nightly`."""
    family = re.split(r"[^a-z]", name.lower(), maxsplit=1)[0]
    return "cpu" if family == "cpu" else _KINDS.get(family)


def parse(output: str) -> Listing:
    found = (Device(m[1], m[2], int(m[3]), int(m[4])) for m in _LINE.finditer(output))
    return Listing(tuple(each for each in found if not each.name.lower().startswith(_NOT_GPUS)))


def ask(binary: str, environment: dict[str, str], subcommand: tuple[str, ...] = ()) -> Listing:
    result = tools.run([binary, *subcommand, "--list-devices"], environment)
    if result.failure:
        return Listing(failure=result.failure)
    return parse(f"{result.stdout}\n{result.stderr}")


def addresses(
    server: Sequence[str], environment: dict[str, str], devices: Sequence[Device]
) -> dict[str, str]:
    """Returns the devices' PCI addresses, which a build prints only as it begins a load."""
    flags = "-v", "--device", ",".join(it.name for it in devices)
    output = trial_load.log_of([*server, *flags], environment)
    return {name: it.lower() for name, it in _ADDRESS.findall(output)}
