"""Clears the machine for a measurement, and notices what spoils one."""

import contextlib
import json
import time
from collections.abc import Iterator

import psutil

from launcher.backends.builds import BINARY
from launcher.cli.diagnoses import say
from launcher.cli.remote import LauncherClient
from launcher.errors import LauncherError
from launcher.host import gpus

_TAKEN = 33  # A card is in use if this percentage of its time or memory is. A desktop takes less.
_SETTLING = 5  # A driver frees a stopped server's memory within these seconds.


class Room:
    def __init__(self, launcher: LauncherClient | None) -> None:
        self._launcher = launcher
        self._last_change: object = None

    @contextlib.contextmanager
    def cleared(self, force: bool) -> Iterator[None]:
        """Unloads the launcher's idle models, and loads them again after the block."""
        loaded = self._loaded()
        try:
            if self._launcher and loaded:
                say(f"Unloading {', '.join(loaded)} for the measurement")
                self._launcher.ask("/api/models/unload", b"")
            self._last_change = self._latest_change()
            _wait_for_the_gpus(force)
            yield
        except LauncherError:
            self._load_again(loaded)
            raise
        self._load_again(loaded)

    def require_undisturbed(self) -> None:
        if self._latest_change() != self._last_change:
            raise LauncherError("the launcher loaded a model meanwhile, which spoils the figures")

    def _loaded(self) -> list[str]:
        rows = self._launcher.ask("/api/status")["models"] if self._launcher else []
        for row in (it for it in rows if it["running"] or it["waiting"]):
            raise LauncherError(f"{row['id']} is answering a request; try again once it is idle")
        return [it["id"] for it in rows]

    def _latest_change(self) -> object:
        return self._launcher and self._launcher.ask("/api/metrics/timeline")["changes"][-1:]

    def _load_again(self, models: list[str]) -> None:
        try:
            # A model that a client has asked for meanwhile must not be evicted.
            if self._launcher and models and not self._launcher.ask("/api/status")["models"]:
                for model in models:
                    say(f"Loading {model} again")
                    self._launcher.ask("/models/load", json.dumps({"model": model}).encode())
        except LauncherError as error:
            say(f"warning: {error}")


def warn_of_a_busy_cpu() -> None:
    if (percent := psutil.cpu_percent(0.2)) > _TAKEN:
        say(f"warning: other programs take {percent:.0f}% of the CPU, which may slow this")


def _wait_for_the_gpus(force: bool) -> None:
    deadline = time.monotonic() + _SETTLING
    while taken := [it for it in gpus.read() if max(it.busy_percent, it.memory_percent) > _TAKEN]:
        card = taken[0]
        use = f"{card.busy_percent:.0f}% of its time and {card.memory_percent:.0f}% of its memory"
        if force:
            say(f"warning: another program has {card.name}: {use}")
            break
        if time.monotonic() > deadline:
            raise LauncherError(f"another program has {card.name}: {use}. Stop it, or add -force")
        time.sleep(0.25)
    if others := [str(it.pid) for it in psutil.process_iter(["name"]) if it.info["name"] == BINARY]:
        say(
            f"warning: another {BINARY} is running (process {', '.join(others)}), and may slow this"
        )
