"""Runs a launcher of its own for one command, and leaves nothing of it behind."""

import asyncio
import contextlib
import os
import secrets
import signal
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import yaml

from launcher.app import serve_privately
from launcher.backends.selection import BackendChoice
from launcher.chat.types import Json
from launcher.cli.remote import LauncherClient
from launcher.config.files import Source
from launcher.errors import LauncherError
from launcher.process import ports
from launcher.setup import self_check
from launcher.setup.diagnosis import Diagnosis
from launcher.system.interrupts import current_task

SELF_CHECK_LIMIT = 300  # A GPU's driver may compile its kernels at their first use.
# These move only the launcher's own folders. The drivers keep their compiled kernels under XDG's.
_FOLDERS = {"CACHE_DIRECTORY": "cache", "STATE_DIRECTORY": "state"}
T = TypeVar("T")


def check(choice: BackendChoice) -> list[Diagnosis]:
    topic = f"build {choice.build}"
    try:
        return with_launcher(
            lambda folder: self_check.config_for(choice, folder),
            lambda launcher: [*self_check.run(choice, topic, launcher.ask)],
            SELF_CHECK_LIMIT,
        )
    except TimeoutError:
        text = f"its self-check did not end in {SELF_CHECK_LIMIT} s"
        return [Diagnosis("error", topic, text, "Check the GPU's driver, or use another build")]


def with_launcher(
    config_in: Callable[[Path], Json], work: Callable[[LauncherClient], T], limit: int | None = None
) -> T:
    """Does the work on a launcher that has neither the user's models nor the user's caches."""

    async def serve(file: Path) -> T:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, current_task().cancel)
        async with serve_privately(Source(file)) as (url, key), asyncio.timeout(limit):
            return await asyncio.to_thread(work, LauncherClient(url, key))

    with _own_folders() as folder:
        # Without a key, any user of this machine could reach it.
        config = config_in(folder) | {"apiKeys": [secrets.token_hex()]}
        config["startPort"] = ports.unused()  # A service's models must find their own ports free.
        (file := folder / "config.yaml").write_text(yaml.safe_dump(config))
        try:
            return asyncio.run(serve(file))
        except asyncio.CancelledError:
            raise SystemExit(128 + signal.SIGTERM) from None


@contextlib.contextmanager
def _own_folders() -> Iterator[Path]:
    before = {name: os.environ[name] for name in _FOLDERS if name in os.environ}
    try:
        temporary = tempfile.TemporaryDirectory(prefix="llama-launcher-")
    except OSError as error:
        raise LauncherError(f"cannot make a temporary folder ({error}); set TMPDIR") from None
    with temporary as folder:
        os.environ.update({name: f"{folder}/{it}/llama-launcher" for name, it in _FOLDERS.items()})
        try:
            yield Path(folder)
        finally:
            for name in _FOLDERS:
                del os.environ[name]
            os.environ.update(before)
