"""Picks the build and the devices for one model, or says why there are none.

llama-server runs on the CPU without complaint when it finds no GPU. So a backend that was asked
for by name must show a device, and that device is named on the command line wherever possible.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from launcher.backends import cards, devices, machine
from launcher.backends.builds import BINARY, ON_PATH, Build
from launcher.backends.cards import Match
from launcher.backends.devices import Listing
from launcher.backends.inspector import Inspector
from launcher.config.schema import BACKEND_KINDS, Backend, BackendKind
from launcher.errors import LauncherError

_KINDS: tuple[BackendKind | None, ...] = (*BACKEND_KINDS[:-1], None, "cpu")


class NoBuildError(LauncherError):
    def __init__(self, message: str, binary: str = BINARY) -> None:
        super().__init__(message)
        self.binary = binary


class NoDeviceError(LauncherError):
    pass


@dataclass(frozen=True)
class BackendChoice:
    binary: str
    env: tuple[str, ...]
    kind: BackendKind | None  # None stands for a GPU of an unknown kind.
    devices: tuple[str, ...]  # These go to --device. With none, llama-server chooses.
    gpus: tuple[Match, ...] = field(default=(), compare=False)  # It may run on these.
    build: str = field(default="", compare=False)  # This is the build's name.


class BackendSelector:
    def __init__(
        self, builds: Sequence[Build], backends: Mapping[str, Backend], inspector: Inspector
    ) -> None:
        self._builds = builds
        self._backends = backends
        self._inspector = inspector

    def choose(
        self, backend: str, wanted: Sequence[str] = (), model_env: Sequence[str] = ()
    ) -> BackendChoice:
        named = self.named(backend)
        builds = [build for build in ([named] if named else self._builds) if build.exists]
        if not builds or not (named or backend in ("auto", *BACKEND_KINDS)):
            raise _no_build(backend, named)

        kind = named.kind if named else devices.kind_of(backend)
        asked: dict[str, Listing] = {}
        for each_kind, build in _in_order(builds, kind):
            env = (*self._env_of(build, each_kind), *model_env)
            listing = asked[build.binary] = self._inspector.listing(build.binary, env)
            # A fork may lack --list-devices. One that was named for the CPU is trusted.
            trusted = named is not None or len(builds) == 1
            matches = self._inspector.matches(build.binary, env)
            chosen = _devices_for(listing, matches, each_kind, wanted, trusted)
            if chosen is not None:
                used = [it for it in matches if it.device.name in chosen]
                used = used if chosen else cards.preferred(matches)
                return BackendChoice(build.binary, env, each_kind, chosen, tuple(used), build.name)
        missing = f"device {', '.join(wanted)}" if wanted else f"{kind or 'usable'} device"
        seen = "; ".join(f"{binary}: {listing}" for binary, listing in asked.items())
        raise NoDeviceError(
            f"backend {backend} has no {missing} ({seen}). Check the driver and "
            "'llama-launcher backend list', or set 'backend: cpu' to run on the CPU"
        )

    def named(self, backend: str) -> Build | None:
        """Returns the one build that this name stands for. A config's name hides any other."""
        return next((it for it in self._builds if it.name == backend), None)

    def listing(self, build: Build) -> Listing:
        return self._inspector.listing(build.binary, self._env_of(build, build.kind))

    def _env_of(self, build: Build, kind: BackendKind | None) -> tuple[str, ...]:
        # An entry with `env` and no `binary` applies to whichever build serves that kind.
        shared = self._backends.get(kind or "")
        kind_env = shared.env if shared and not shared.binary else []
        return (*kind_env, *build.env)


def _in_order(
    builds: Sequence[Build], kind: BackendKind | None
) -> Iterator[tuple[BackendKind | None, Build]]:
    """Yields each kind and build to try. One that failed its self-check is the last resort."""
    for build in (it for it in builds if "auto" in it.chosen_for and not kind):
        # One that has lost its GPU gives way to the others, and does not take the CPU.
        may_take_the_cpu = build.kind == "cpu" or "cpu" in build.chosen_for
        yield from ((it, build) for it in _KINDS if it != "cpu" or may_take_the_cpu)
    sound = [it for it in builds if it.chosen_for or not it.failure]
    for group in (sound, [it for it in builds if it not in sound]):
        for each in [kind] if kind else _KINDS:
            ranked = sorted(
                group,
                key=lambda it: (each not in it.chosen_for, it.kind != each, not it.chosen_for),
            )
            yield from ((each, build) for build in ranked)


def _devices_for(
    listing: Listing,
    matches: Sequence[Match],
    kind: BackendKind | None,
    wanted: Sequence[str],
    trusted: bool,
) -> tuple[str, ...] | None:
    """Returns what goes to --device, or None if this build does not fit."""
    if kind == "cpu":
        if [name for name in wanted if name != "none"] or (listing.failure and not trusted):
            return None
        return ("none",) if listing.gpus else ()

    names = [device.name for device in listing.of_kind(kind)]
    if wanted:
        spelled = {device.name.lower(): device.name for device in listing.gpus}
        chosen = [spelled.get(name.lower(), "") for name in wanted]
        if not all(chosen) or not set(chosen) & set(names):
            return None
        names = chosen
    elif not names:
        return None
    elif 1 < len(names) == len(listing.gpus):
        names = []  # llama-server knows best which GPU is integrated, and skips that.
    else:  # Once devices are named, llama-server takes them all.
        names = [
            it.device.name
            for it in cards.preferred([it for it in matches if it.device.kind == kind])
        ]
    return tuple(names)


def _no_build(backend: str, named: Build | None) -> NoBuildError:
    if named:
        mend = f"fix backends.{backend}.binary"
        mend = mend if named.configured else f"run 'llama-launcher backend remove {backend}'"
        return NoBuildError(f"{named.binary} is missing or not executable; {mend}", named.binary)
    if backend == ON_PATH:
        return NoBuildError(f"there is no {BINARY} on PATH. Put one there, or name another backend")
    if backend not in ("auto", *BACKEND_KINDS):
        family, _, number = backend.partition("-")
        return NoBuildError(
            f"the build {backend} is not installed. Run 'llama-launcher backend install {family} "
            f"-build {number}', or name one that 'llama-launcher backend list' shows"
        )
    kind = devices.kind_of(backend) or machine.best_kind()
    return NoBuildError(
        f"no {BINARY} was found. Run 'llama-launcher backend install {kind}', put one on PATH, "
        f"or set backends.{kind}.binary"
    )
