"""Derives a saved slot's key from what must stay the same: the weights, the build and some flags.

All of it comes from the server's own process. Every function blocks, and raises OSError if there
is no telling what the server has loaded.
"""

import contextlib
import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from launcher.llama import arguments
from launcher.process.command import Command, script_text
from launcher.process.server import ServerProcess
from launcher.prompt_cache.lookups import PathSnapshot, PathStep, walk
from launcher.system import paths

# These change the cache's values or layout. Sampling, the context size and offloading do not.
_MATTERS = re.compile(
    r"^-(ctk|ctv|fa|np|kvu|no-kvu|mla|khad|vhad|ser|mmu?|gan|gaw)$|cache-type|flash-attn|parallel$"
    r"|kv-unified|rope|yarn|swa-full|lora|control-vector|override-kv|attention|attn-rot|hadamard"
    r"|mmproj|grp-attn"
)
_ADAPTER_FLAG = re.compile(r"--(lora|control-vector)(-scaled)?")
_SCALE = re.compile(r":[-+.\deE]+$")


@dataclass(frozen=True)
class Loaded:
    """Holds what a running server says of itself."""

    process: ServerProcess | None
    build: str
    model_path: str
    has_projector: bool


@dataclass(frozen=True)
class Identity:
    key: str
    process: ServerProcess
    files: Sequence[str]  # They are named as the server names them.
    snapshot: PathSnapshot

    def confirm(self) -> None:
        """A server reads mapped weights as it goes, and opens them again when it wakes."""
        for name in self.files:
            if not all(map(self.snapshot.still_holds, _steps(self.process, name))):
                raise OSError(f"{name} has changed since it was loaded")


def before_launch(command: Command) -> PathSnapshot:
    """Looks at every path that the server is likely to open."""
    words = arguments.words([*command.argv, *command.env, script_text(command.argv[0])])
    names = {word.rpartition("=")[2] for word in (*command.argv, *words) if "/" in word}
    weights = map(str, arguments.weights(command.argv))
    downloads = str(paths.cache_dir().parent)  # -hf puts its files there.
    return PathSnapshot.take({*names, *weights, downloads})


def identify(loaded: Loaded, launch: PathSnapshot) -> Identity:
    process = loaded.process
    if process is None:
        raise OSError("its llama-server process cannot be inspected")
    if not all(map(launch.is_after, process.binaries)):
        raise OSError("its llama-server has changed during the load")
    presets = _presets(process)
    flags = [it for it in flags_of(process) if _MATTERS.search(it[0])]
    files = [*map(str, arguments.shards(Path(loaded.model_path))), *presets]
    files += _adapters(process, flags)
    files += _projectors(process, flags, loaded.model_path) if loaded.has_projector else ()
    walked: list[PathStep] = []
    versions = [paths.version(it) for it in process.binaries]
    for name in files:
        steps = _steps(process, name)
        if not all(map(launch.still_holds, steps)):
            raise OSError(f"{name} may have changed during the load")
        walked += steps
        versions.append(paths.version(steps[-1].entry))
    key = hashlib.sha256(ascii([loaded.build, flags, files, versions]).encode()).hexdigest()[:24]
    snapshot = PathSnapshot(launch.time_ns, {it.place: it.entry for it in walked})
    return Identity(key, process, files, snapshot)


def flags_of(process: ServerProcess) -> list[list[str]]:
    presets = [reach(process, name).read_text(errors="replace") for name in _presets(process)]
    return arguments.in_effect(process.argv, process.environment, presets)


def _presets(process: ServerProcess) -> list[str]:
    names = map(str, arguments.preset_files(process.environment))
    return [name for name in names if reach(process, name).exists()]


def _adapters(process: ServerProcess, flags: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yields the adapters' files. A value is one FILE, or a list of FILE or FILE:SCALE."""
    for value in (it[1] for it in flags if _ADAPTER_FLAG.fullmatch(it[0]) and it[1:]):
        if reach(process, value).is_file():
            yield value
        else:
            yield from (_SCALE.sub("", it.strip('"')) for it in value.split(",") if it)


def _projectors(process: ServerProcess, flags: Sequence[Sequence[str]], model: str) -> list[str]:
    if named := [it[1] for it in flags if it[0] in ("-mm", "--mmproj", "--mm") and it[1:]]:
        return named[-1:]
    # -hf fetches one unasked. It lies beside the weights, or above their quantisation's folder.
    for folder in Path(model).parents[:2]:
        if found := sorted(reach(process, str(folder)).glob("*mmproj*.gguf")):
            return [str(folder / it.name) for it in found]
    raise OSError("its projector's file cannot be found")


def _steps(process: ServerProcess, name: str) -> list[PathStep]:
    # A sandbox builds its folders anew for each launch, so ours say more if they lead there too.
    root = process.root
    with contextlib.suppress(OSError):
        root = Path("/") if reach(process, name).samefile(name) else root
    if steps := list(walk(name, root, process.cwd)):
        return steps
    raise OSError("the server does not say which file it has loaded")


def reach(process: ServerProcess, name: str) -> Path:
    """Returns the path by which the launcher gets to a file that the server names."""
    return process.root / name.lstrip("/") if name.startswith("/") else process.cwd / name
