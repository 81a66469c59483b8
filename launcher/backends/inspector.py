"""Asks each build about its devices, and keeps the answer until the binary changes.

Asking takes GPU memory, which a loaded model may have used up, so a reload must not ask again.
"""

import contextlib
import shutil
from pathlib import Path

from launcher.backends import cards, devices
from launcher.backends.cards import Match
from launcher.backends.devices import Listing
from launcher.host import gpus
from launcher.system.environment import environment_with

_Key = tuple[str, tuple[str, ...], tuple[str, ...], int]


class Inspector:
    def __init__(self) -> None:
        self._listings: dict[_Key, Listing] = {}
        self._matches: dict[_Key, list[Match]] = {}

    def listing(
        self, binary: str, env: tuple[str, ...], subcommand: tuple[str, ...] = ()
    ) -> Listing:
        key = _key(binary, env, subcommand)
        if (listing := self._listings.get(key)) is None:
            listing = self._listings[key] = devices.ask(binary, environment_with(env), subcommand)
        return listing

    def matches(
        self, binary: str, env: tuple[str, ...], subcommand: tuple[str, ...] = ()
    ) -> list[Match]:
        """Returns each of the build's devices with the card behind it."""
        key, environment = _key(binary, env, subcommand), environment_with(env)
        if (matches := self._matches.get(key)) is None:
            listed, present = self.listing(binary, env, subcommand).gpus, gpus.read()
            unclear = cards.in_doubt(listed, present)
            known = (
                devices.addresses([binary, *subcommand], environment, unclear) if unclear else {}
            )
            matches = self._matches[key] = cards.match(listed, present, environment, known)
        return matches

    def forget_failures(self) -> None:
        """Forgets the listings with no GPU, since a driver may have been loaded after them."""
        self._listings = {key: it for key, it in self._listings.copy().items() if it.gpus}
        self._matches = {key: it for key, it in self._matches.copy().items() if it}


def _key(binary: str, env: tuple[str, ...], subcommand: tuple[str, ...]) -> _Key:
    modified = 0
    with contextlib.suppress(OSError):
        modified = Path(shutil.which(binary) or binary).stat().st_mtime_ns
    return binary, env, subcommand, modified
