"""What the routes work with. It is made once, and outlives every reload."""

from collections.abc import Awaitable, Callable

import aiohttp

from launcher.activity.history import History
from launcher.activity.inflight import InFlight
from launcher.catalog.entries import Catalog
from launcher.chat.memory import Memory, Shelf
from launcher.config.schema import Settings
from launcher.host.monitor import Monitor
from launcher.logs import Journal
from launcher.notices import Notices
from launcher.peers.directory import Directory
from launcher.router.auth import Callers
from launcher.router.intake import Intake
from launcher.router.naming import Names
from launcher.supervisor.supervisor import Supervisor

REMEMBERED_REASONING_BYTES = 32 << 20
STORED_RESPONSES_BYTES = 64 << 20


class Parts:
    def __init__(
        self,
        supervisor: Supervisor,
        session: aiohttp.ClientSession,
        history: History,
        journal: Journal,
        ask_for_reload: Callable[[], Awaitable[str]],
    ) -> None:
        """`ask_for_reload` gives why it failed, or nothing."""
        self.ask_for_reload = ask_for_reload
        self.supervisor = supervisor
        self.session = session
        self.history = history
        self.journal = journal
        self.callers = Callers()
        self.intake = Intake()
        self.in_flight = InFlight()
        self.monitor = Monitor()
        self.peers = Directory(session)
        self.names = Names(supervisor, self.peers)
        self.reloads: Notices[None] = Notices()
        self.closing: Notices[None] = Notices()
        self._thoughts = Memory(REMEMBERED_REASONING_BYTES)
        self._responses = Memory(STORED_RESPONSES_BYTES)
        self._follow_settings()

    @property
    def catalog(self) -> Catalog:
        return self.supervisor.catalog

    @property
    def settings(self) -> Settings:
        return self.supervisor.catalog.settings

    def configure(self, catalog: Catalog) -> None:
        self.supervisor.configure(catalog)
        self.callers.configure(catalog)
        self._follow_settings()
        self.reloads.send(None)

    def close(self) -> None:
        self.closing.send(None)
        self.peers.close()
        self.monitor.close()

    def shelves(self, key: bytes) -> tuple[Shelf, Shelf]:
        """The stored responses, and the remembered reasoning, of the client with this API key."""
        return self._responses.shelf(key), self._thoughts.shelf(key)

    def _follow_settings(self) -> None:
        self.peers.configure(self.settings)
        self.monitor.configure(self.settings.performance)
        self.names.activate(self.settings.hooks.on_startup.profile or None)
