"""Starts launchers without importing their libraries each time, which takes most of a second.

The server imports the package once and then forks for each launcher. That launcher is a process of
its own, with its own arguments, environment, signals and exit status, and it runs the real
`python -m launcher` entry point. Only /proc tells the difference: it shows the server's command
line and environment, and some of the memory is shared.

A test is not the launcher's parent and cannot wait for it. So a small process stands between the
two, and reports the pid and later the exit status over a socket.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

# These draw an identity and read the clock on import, so each launcher imports them for itself.
_NEVER_SHARED = ("launcher.proxy", "launcher.server", "launcher.app", "launcher.cli")


class ForkedProcess:
    """Runs `python -m launcher ARGUMENTS`, and offers the part of Popen that the tests use."""

    def __init__(self, arguments, env, stdout, stderr):
        self.args = [*map(str, arguments)]
        self.returncode = None
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(_server(), [b"+"], [it.fileno() for it in (theirs, stdout, stderr)])
            plan = {"arguments": self.args, "env": {k: str(v) for k, v in env.items()}}
            plan["cwd"] = str(Path.cwd())
            ours.sendall(json.dumps(plan).encode() + b"\n")
            self._reports = ours.makefile("rb", buffering=0)
        self.pid = int(self._reports.readline())

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._reports], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._reports:
                self.returncode = int(self._reports.readline())
        return self.returncode

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _server():
    """Returns the socket to this test process's server, which ends when that socket closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-m", __name__]
        server = subprocess.Popen(command, stdin=theirs, cwd=Path(__file__).parents[2])
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


def _import_the_launcher():
    gc.disable()
    for command in ("main", "serve"):
        importlib.import_module(f"launcher.cli.{command}")
    for name in [it for it in sys.modules if it.startswith(_NEVER_SHARED)]:
        del sys.modules[name]
    gc.freeze()
    gc.enable()


def _fork_for_each_order():
    """Returns only in a new process, with the descriptors that its order brought."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the children.
    with socket.socket(fileno=os.dup(0)) as orders:
        while descriptors := socket.recv_fds(orders, 1, 3)[1]:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
    os._exit(0)


def _fork_and_report(link, outputs):
    """Returns the plan in the launcher's process. Its parent stays here until it has ended."""
    with socket.socket(fileno=link) as reports, reports.makefile("rb") as lines:
        plan = json.loads(lines.readline())
        if (pid := os.fork()) == 0:
            return plan
        for descriptor in outputs:
            os.close(descriptor)
        with contextlib.suppress(OSError, KeyboardInterrupt):
            reports.sendall(b"%d\n" % pid)
            reports.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def main():
    _import_the_launcher()
    link, *outputs = _fork_for_each_order()
    plan = _fork_and_report(link, outputs)
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(plan["cwd"])
    os.environ.clear()
    os.environ.update(plan["env"])
    sys.argv[1:] = plan["arguments"]
    runpy.run_module("launcher", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
