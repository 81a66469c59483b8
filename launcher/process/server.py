"""Inspects the llama-server that a command has become. Every function blocks.

A wrapper script may pick the binary, add flags and change directory, so the configured command
does not say what is running.
"""

import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from launcher.process import ports
from launcher.system import process_tree

_LIBRARY = re.compile(r" (/.*/lib(?:llama|ggml|mtmd)[^/\n]*)$", re.MULTILINE)


@dataclass(frozen=True)
class ServerProcess:
    handle: psutil.Process
    argv: list[str] = field(repr=False)
    environment: dict[str, str] = field(repr=False)
    root: Path
    cwd: Path  # This leads to the directory even after it has been renamed.
    binaries: list[os.stat_result]  # These are the executable and llama.cpp's libraries.


def find(root_pid: int, port: int, model_path: str) -> ServerProcess | None:
    """Returns None if it runs elsewhere, may not be inspected, or has lost one of its binaries."""
    try:
        servers = [it for it in process_tree.descendants(root_pid) if _is_llama(it)]
        if len(servers) == 1:  # A proxy in front of it may be the one that listens.
            return _inspect(servers[0])
        if pid := ports.find_listener(root_pid, port).pid:
            listener = psutil.Process(pid)
            if listener in servers or (not servers and model_path in listener.cmdline()):
                return _inspect(listener)
    except (psutil.Error, OSError):
        pass
    return None


def _is_llama(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return "llama" in Path(process.exe()).name or bool(_libraries(process.pid))
    return False


def _inspect(process: psutil.Process) -> ServerProcess:
    links = [Path(f"/proc/{process.pid}", name) for name in ("root", "cwd", "exe")]
    root, cwd, exe = links if psutil.LINUX else map(Path, ("/", process.cwd(), process.exe()))
    # The kernel names a library as we see it under chroot, and as the server does in a namespace.
    inside = ((root / name[1:], Path(name)) for name in _libraries(process.pid))
    binaries = [exe, *(theirs if theirs.exists() else ours for theirs, ours in inside)]
    stats = [it.stat() for it in binaries]
    return ServerProcess(process, process.cmdline(), process.environ(), root, cwd, stats)


def _libraries(pid: int) -> list[str]:
    """psutil's memory_maps would count every page of the weights, which is too slow for a swap."""
    try:
        lines = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines()
    except OSError:
        return []
    code = "\n".join(line for line in lines if " r-xp " in line)
    return sorted(set(_LIBRARY.findall(code)))
