"""Stands between the launcher and one command, and ends the command's whole tree.

PDEATHSIG reaches only a direct child, so it misses what `sh -c` starts. The keeper holds a socket
to the launcher instead, which the kernel closes however the launcher dies. It is also a subreaper,
so a process that detaches stays its descendant. To stop the tree, it runs the stop command or sends
SIGTERM, and sends SIGKILL after the grace period. When the keeper exits, the tree is gone.

It runs as a script under `python -I -S`, to start fast, so it imports the standard library only.
The socket carries lines of JSON:

    in:  {"argv": [...], "env": {...}, "stop": [...], "executables": {"name": "path"}, "grace": 10,
          "entry": "ledger file"}, and later {"grace": 10} to stop
    out: {"pid": 123} or {"error": "..."}, later {"exit": 1}
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from typing import Any

ORPHAN_GRACE = 1.0  # With the launcher gone, no request is left to finish.
PID = "${PID}"
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _descendants() -> list[int]:
    """Includes processes that left the process group. It finds none where there is no /proc."""
    children: dict[int, list[int]] = {}
    with contextlib.suppress(OSError):
        for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                parent = int(stat.read().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


class Keeper:
    def __init__(self, link: socket.socket, plan: dict[str, Any]) -> None:
        self._link = link
        self._plan = plan
        self._exits: dict[int, int] = {}
        self._orphaned = False
        # A dropped Popen would reap its process before we can.
        self._children: list[subprocess.Popen[bytes]] = []
        self._wakeups, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        # These get handlers, since the command would inherit SIG_IGN.
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)

    def run(self) -> None:
        try:
            self._pid = self._spawn(self._plan["argv"])
        except (OSError, ValueError) as error:
            self._report({"error": getattr(error, "strerror", None) or str(error)})
            return
        self._report({"pid": self._pid})
        while not self._pause(None):
            self._reap()
        self._end_tree()
        with contextlib.suppress(OSError):
            os.unlink(self._plan["entry"])  # noqa: PTH108

    def _end_tree(self) -> None:
        began = time.monotonic()
        self._reap()
        stopper = self._run_stop_command()
        terminated = False
        while self._reap():
            stopping = stopper is not None and stopper not in self._exits
            hurried = self._orphaned and not stopping
            grace = min(self._plan["grace"], ORPHAN_GRACE) if hurried else self._plan["grace"]
            # A stop command that succeeded is trusted for as long as the command itself lives.
            trusted = self._exits.get(stopper or 0) == 0 and self._pid not in self._exits
            if time.monotonic() >= began + grace:
                self._signal_tree(signal.SIGKILL)
            elif not (terminated or stopping or trusted):
                self._signal_tree(signal.SIGTERM)
                terminated = True
            self._pause(0.05)

    def _run_stop_command(self) -> int | None:
        words: list[str] = self._plan["stop"]
        names_a_dead_pid = self._pid in self._exits and any(PID in word for word in words)
        if not words or names_a_dead_pid:
            return None
        try:
            return self._spawn([word.replace(PID, str(self._pid)) for word in words])
        except OSError as error:
            with contextlib.suppress(OSError):
                print(f"cannot run the stop command {words[0]}: {error.strerror}", flush=True)
            return None

    def _spawn(self, argv: list[str]) -> int:
        child = subprocess.Popen(
            argv,
            executable=self._plan["executables"].get(argv[0]),
            env=self._plan["env"],
            stdout=subprocess.DEVNULL if self._orphaned else None,  # The pipe has no reader.
            stderr=subprocess.STDOUT,
            process_group=0,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        self._children.append(child)
        return child.pid

    def _reap(self) -> bool:
        """Reaps the processes that have ended, and returns whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = ended[0], os.waitstatus_to_exitcode(ended[1])
                if any(pid == child.pid for child in self._children):
                    self._exits[pid] = code
                if pid == self._pid:
                    self._report({"exit": code})
        except ChildProcessError:
            # With no subreaper, grandchildren are not ours to wait for.
            return sys.platform != "linux" and self._signal_group(0)
        return True

    def _signal_tree(self, number: int) -> None:
        # No process is signalled twice, since llama-server aborts at a second SIGTERM.
        descendants = _descendants()
        for pid in descendants:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        if not descendants:
            self._signal_group(number)

    def _signal_group(self, number: int) -> bool:
        try:
            os.killpg(self._pid, number)
        except OSError:
            return False
        return True

    def _pause(self, timeout: float | None) -> bool:
        """Waits for a signal or the launcher. Returns whether it is time to stop."""
        sources = [self._wakeups] if self._orphaned else [self._wakeups, self._link.fileno()]
        readable = select.select(sources, [], [], timeout)[0]
        if self._link.fileno() in readable:
            message = _receive(self._link)
            self._plan |= message or {}
            self._orphaned = message is None
            return True
        return self._wakeups in readable and signal.SIGTERM in os.read(self._wakeups, 512)

    def _report(self, message: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):
            self._link.sendall(json.dumps(message).encode() + b"\n")


def _receive(link: socket.socket) -> dict[str, Any] | None:
    """Reads exactly one line, or returns None once the launcher is gone."""
    line = b""
    with contextlib.suppress(OSError):
        while ahead := link.recv(1 << 16, socket.MSG_PEEK):
            line += link.recv(ahead.find(b"\n") + 1 or len(ahead))
            if line.endswith(b"\n"):
                return dict(json.loads(line))
    return None


def main() -> None:
    # The socket arrives as stdin, which gives it a number low enough for select().
    link = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if plan := _receive(link):
        Keeper(link, plan).run()
    os._exit(0)  # A swap is waiting, and there is nothing to clean up.


if __name__ == "__main__":
    main()
