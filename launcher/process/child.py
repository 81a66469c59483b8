"""Runs one command behind its keeper. `stop` is safe at any stage, and leaves nothing behind."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from launcher.errors import LauncherError
from launcher.process import keeper, ledger
from launcher.process.command import Command
from launcher.process.output import Output

_FINAL_OUTPUT_WAIT = 0.02  # The keeper holds the pipe open, so its end cannot be awaited.
KILL_WAIT = 30  # A process inside a GPU driver can take this long to die.


class Child:
    def __init__(self) -> None:
        self.output = Output()
        self._keeper: asyncio.subprocess.Process | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._entry: ledger.LedgerEntry | None = None
        self._resources = contextlib.ExitStack()

    @property
    def root_pid(self) -> int:
        """Every process of the command descends from this one."""
        assert self._keeper
        return self._keeper.pid

    @property
    def has_keeper(self) -> bool:
        return self._keeper is not None and self._keeper.returncode is None

    def dismiss(self) -> None:
        """Discards a child that was never started. Its keeper exits when the socket closes."""
        self._resources.close()

    async def start(
        self, command: Command, on_line: Callable[[str], None], ledger_dir: Path, grace: float
    ) -> None:
        self.output.on_line = on_line
        self._entry = ledger.LedgerEntry(ledger_dir, command, grace)
        self._resources.callback(self._entry.close)
        if self._keeper is None:
            await self.spawn_keeper()
        env = command.environment() | {ledger.MARK: self._entry.mark}
        argv, stop = command.argv, command.stop_argv
        found = {it[0]: Command(it, command.env).executable() for it in (argv, stop) if it}
        plan = {"argv": argv, "env": env, "stop": stop, "executables": found}
        self._send(plan | {"grace": grace, "entry": str(self._entry.path)})
        report = await self._next_report()
        if "pid" not in report:
            raise LauncherError(f"cannot run {argv[0]}: {report.get('error', 'its keeper failed')}")

    async def wait(self) -> str:
        """Returns, in words, how the command ended."""
        code = (await self._next_report()).get("exit")
        await asyncio.sleep(_FINAL_OUTPUT_WAIT)
        self.output.flush()
        if code is None:
            return "was killed"
        if code < 0:
            return f"was killed by signal {-code} ({signal.strsignal(-code)})"
        return f"exited with status {code}"

    async def stop(self, grace: float) -> None:
        """Asks the tree to end, kills it after `grace` seconds, and returns once it is gone."""
        with self._resources:
            if self._keeper is None or self._entry is None:
                return
            self._send({"grace": grace})
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._keeper.wait(), grace + KILL_WAIT)
            if self._keeper.returncode is None:
                self._keeper.kill()
            if self._keeper.returncode != 0:
                await asyncio.to_thread(self._entry.clean_up)

    async def spawn_keeper(self) -> None:
        with contextlib.ExitStack() as keepers_ends:
            ours, theirs = socket.socketpair()
            self._resources.enter_context(ours)
            keepers_ends.enter_context(theirs)
            reading, writing = os.pipe()
            self._resources.callback(os.close, reading)
            keepers_ends.callback(os.close, writing)

            # uvloop's pipe transport closes its descriptor twice, and so may close another.
            os.set_blocking(reading, False)
            loop = asyncio.get_running_loop()
            loop.add_reader(reading, self._read_output, reading)
            self._resources.callback(loop.remove_reader, reading)
            self._resources.callback(self._read_output, reading)  # This reads the final output.
            self._reader, self._writer = await asyncio.open_connection(sock=ours)
            self._resources.callback(self._writer.close)
            # Its own session keeps the terminal's Ctrl-C for the launcher, which drains first.
            self._keeper = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", keeper.__file__),
                stdin=theirs.fileno(),
                stdout=writing,
                stderr=writing,
                start_new_session=True,
            )

    def _read_output(self, descriptor: int) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(descriptor, 1 << 16):
                self.output.feed(data)
            else:
                asyncio.get_running_loop().remove_reader(descriptor)
                self.output.flush()

    def _send(self, message: dict[str, Any]) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(json.dumps(message).encode() + b"\n")

    async def _next_report(self) -> dict[str, Any]:
        try:
            return dict(json.loads(await self._reader.readline()))
        except (OSError, ValueError):
            return {}
