"""Holds the configured peers, and polls their health and their models.

A peer is polled only if the answer can change something. Polling would wake a machine that is
meant to sleep until it is needed, and is of no use against a paid API with no alternative.
"""

import asyncio
import logging
import time
from collections.abc import Iterable

import aiohttp

from launcher.config.schema import Settings
from launcher.routing.peers.peer import Peer
from launcher.system.publisher import Publisher

DISCOVERY_INTERVAL = 60
log = logging.getLogger(__name__)


class PeerDirectory:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.peers: dict[str, Peer] = {}
        self.changes: Publisher[str] = Publisher()  # It publishes a peer whose models changed.
        self._session = session
        self._tasks: list[asyncio.Task[None]] = []
        self._knocks: dict[str, asyncio.Task[None]] = {}

    def configure(self, settings: Settings) -> None:
        self.close()
        before, self.peers = self.peers, {}
        for peer_id, config in sorted(settings.peers.items()):
            is_unchanged = peer_id in before and before[peer_id].config == config
            self.peers[peer_id] = (
                before[peer_id] if is_unchanged else Peer(peer_id, config, self._session)
            )
        choices = [it.targets for it in settings.selectors.values() if it.targets[1:]]
        alternatives = [name for names in choices for name in names if name not in settings.owners]
        for peer in self.peers.values():
            is_one = any(it in peer.models or it.startswith(f"{peer.id}/") for it in alternatives)
            if is_one and peer.config.check_interval:
                self._tasks.append(asyncio.create_task(self._keep_checking(peer)))
            if peer.config.discover:
                self._tasks.append(asyncio.create_task(self._keep_discovering(peer)))

    def close(self) -> None:
        while self._tasks:
            self._tasks.pop().cancel()
        while self._knocks:
            self._knocks.popitem()[1].cancel()

    def look_at(self, peers: Iterable[Peer]) -> None:
        """Has someone who is watching learn soon whether these are up, unless that is known."""
        for peer in peers:
            interval, knock = peer.config.check_interval, self._knocks.get(peer.id)
            is_due = peer.heard_at is None or time.monotonic() > peer.heard_at + interval
            # Behind an HTTP proxy, a connection of our own would say nothing about the peer.
            if interval and is_due and not peer.client.proxy and (not knock or knock.done()):
                self._knocks[peer.id] = asyncio.create_task(peer.knock())

    def find(self, name: str) -> list[tuple[Peer, str]]:
        """Returns the peer and model that `PEER/MODEL` names, or each peer with a bare name."""
        for peer in self.peers.values():
            model = name.removeprefix(f"{peer.id}/")
            if model != name and model in peer.models:
                return [(peer, model)]
        hosts = [(peer, name) for peer in self.peers.values() if name in peer.models]
        # A configured model wins over a discovered one.
        return [it for it in hosts if name in it[0].config.models] or hosts

    def guess(self, name: str) -> list[tuple[Peer, str]]:
        """A peer with `discover` may have gained a model since it was asked, or been down then."""
        for peer in self.peers.values():
            model = name.removeprefix(f"{peer.id}/")
            if peer.config.discover and model not in (name, ""):
                return [(peer, model)]
        return []

    def models(self) -> list[tuple[Peer, str]]:
        return [(peer, model) for peer in self.peers.values() for model in peer.models]

    async def _keep_checking(self, peer: Peer) -> None:
        while True:
            began = time.monotonic()
            await peer.check()
            await asyncio.sleep(max(peer.config.check_interval - (time.monotonic() - began), 0.05))

    async def _keep_discovering(self, peer: Peer) -> None:
        has_warned = False
        while True:
            before, pause = peer.models, float(DISCOVERY_INTERVAL)
            try:
                await peer.discover()
                has_warned = False
            except ValueError as error:
                if not has_warned:
                    log.warning("peer %s: cannot list its models: %s", peer.id, error)
                has_warned, pause = True, max(peer.config.check_interval or pause, 0.05)
            if peer.models != before:
                self.changes.publish(peer.id)
            await asyncio.sleep(pause)
