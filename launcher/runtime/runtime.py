"""Starts the launcher's long-lived parts, and moves them from one catalog to the next.

A reload has two steps. Building a catalog reads files and may be refused, but changes nothing.
`apply` cannot be refused, and tells each part only of what has changed for it.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from dataclasses import replace

import aiohttp

from launcher.activity.history import History
from launcher.activity.inflight import InFlight
from launcher.catalog import flag_checks
from launcher.catalog.entries import Catalog, Entry
from launcher.catalog.reader import CatalogReader
from launcher.config.files import Source
from launcher.config.problems import ConfigError
from launcher.config.schema import Settings
from launcher.host.monitor import Monitor
from launcher.library.last_used import LastUsed
from launcher.llama.verdicts import VerdictStore
from launcher.memory.footprints import FootprintStore
from launcher.memory.planner import Planner
from launcher.memory.pools import Pools
from launcher.process import ledger
from launcher.prompt_cache.archive import Archive
from launcher.prompt_cache.tuning import FindingsStore
from launcher.proxy.stores import Stores
from launcher.routing.names import NameResolver
from launcher.routing.peers.directory import PeerDirectory
from launcher.runtime.pull_jobs import PullJobs
from launcher.runtime.survey import Survey
from launcher.scheduler.states import State
from launcher.supervisor.fetching import Fetcher
from launcher.supervisor.launch import Services
from launcher.supervisor.supervisor import Supervisor
from launcher.system import http_client, paths, systemd
from launcher.system.logs import LogHandler
from launcher.system.publisher import Publisher

_MOST_NAMED = 10
_KEEPS_NOTHING = Settings.model_validate({"history": False})
log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def started(source: Source, is_service: bool = True) -> AsyncIterator["Runtime"]:
    """Runs until the block ends. One that is no service prints no log and stores no activity."""
    async with contextlib.AsyncExitStack() as stack:
        stamp, reader = source.stamp(), CatalogReader(source, is_service)
        catalog = await asyncio.to_thread(reader.read)
        session = await stack.enter_async_context(http_client.new_session(keep_alive=False))
        peer_session = await stack.enter_async_context(http_client.new_session())
        runtime = Runtime(reader, catalog, session, peer_session, is_service)
        runtime.last_read = stamp
        stack.push_async_callback(runtime.close)
        await runtime.apply(catalog)
        await asyncio.to_thread(ledger.sweep, paths.state_dir() / "launches")
        yield runtime


class Runtime:
    def __init__(
        self,
        reader: CatalogReader,
        catalog: Catalog,
        session: aiohttp.ClientSession,
        peer_session: aiohttp.ClientSession,
        is_service: bool,
    ) -> None:
        self.reader = reader
        self.source = reader.source
        self.last_read = self.source.stamp()
        self.last_used = LastUsed()
        self.lock = asyncio.Lock()  # Hold it from reading a catalog until that is applied.
        self.applied: Publisher[Catalog] = Publisher()
        self.closing: Publisher[None] = Publisher()
        self.log = LogHandler()
        self.history = History(self.log.mask)
        self.log.lines.subscribe(self.history.note_line)
        self.in_flight = InFlight()
        self.stores = Stores()
        self.monitor = Monitor()
        self.peers = PeerDirectory(peer_session)
        cache, ledger_dir = paths.cache_dir(), paths.state_dir() / "launches"
        verdicts = VerdictStore(cache / "verdicts")
        memory = Planner(Pools(reader.inspector), FootprintStore(cache / "footprints"))
        mask, metrics = self.log.mask, self.history.metrics
        self.prompts = Archive(catalog.settings.prompt_cache, catalog.prompt_folder, metrics)
        findings = FindingsStore(cache / "slots")
        services = Services(
            *(session, verdicts, ledger_dir, mask, self.prompts, findings, memory, metrics),
            self.last_used,
            self.history.states,
        )
        self.supervisor = Supervisor(catalog, services, Fetcher(self._take_in_download))
        self.names = NameResolver(self.supervisor, self.peers)
        self.survey = Survey(self.supervisor, Pools(reader.inspector), self.prompts)
        self.pulls = PullJobs()
        self._is_service = is_service
        self._settings: Settings | None = None
        self.reload_failure: str | None = None  # This says why the last reload was refused.
        self._preloading: asyncio.Task[None] | None = None

    @property
    def catalog(self) -> Catalog:
        return self.supervisor.catalog

    async def apply(self, catalog: Catalog, repeats_problems: bool = True) -> None:
        """Makes `catalog` the running one. Only the activity file's move takes any time."""
        known = set() if repeats_problems else {*self.catalog.warnings, *self.catalog.errors}
        old, new = self._settings, catalog.settings
        self._settings = None  # If this fails half way, the next one configures every part.

        def changed(*keys: str) -> bool:
            return old is None or any(getattr(old, key) != getattr(new, key) for key in keys)

        self.log.mask.learn(catalog.secrets)
        self.log.configure(new.log_level, new.log_to_stdout, new.log_time_format, self._is_service)
        for warning in (it for it in catalog.warnings if it not in known):
            log.warning("%s", warning)
        for error in (it for it in catalog.errors if it not in known):
            log.error("%s", error)
        self.supervisor.configure(catalog)
        if changed("peers", "selectors", "owners"):
            self.peers.configure(new)
        self.stores.keys_are_checked = catalog.keyring.is_required
        if changed("history"):
            self.stores.configure(new, self._is_service)
        if changed("performance"):
            self.monitor.configure(new.performance)
        first_profile, active = new.hooks.on_startup.profile, self.names.profile
        is_gone = active is not None and active not in new.profiles
        if old is None or is_gone or first_profile != old.hooks.on_startup.profile:
            self.names.activate(first_profile or None)
        self.applied.publish(catalog)
        if changed("store", "history", "metrics_max_in_memory", "capture_buffer"):
            await self.history.configure(new if self._is_service else _KEEPS_NOTHING)
        self._settings = new

    async def reload(self) -> str | None:
        """Reads and applies the config's files. Returns the reason if they are refused."""
        async with self.lock:
            self.last_read, failure = self.source.stamp(), None
            systemd.reloading()
            try:
                catalog = await asyncio.to_thread(_read_again, self.reader, self.catalog)
            except Exception as error:  # Whatever a file holds, the old config must go on serving.
                failure = str(error) or repr(error)
                for line in ("reload failed, so the old config stays", *failure.splitlines()):
                    log.error("%s", line)
            else:
                try:
                    await self.apply(catalog)
                    self.preload(may_evict=False)
                    log.info("config reloaded")
                except Exception as error:  # A bug here must not take the running models down.
                    failure = f"a bug ({type(error).__name__}), so only part of the new one applies"
                    log.exception("reload failed because of %s", failure)
            self.reload_failure = failure
            systemd.ready(self.status())
            return failure

    async def rebuild(self) -> Catalog:
        """Builds the running config again, with today's key files and devices. It may raise."""
        return await asyncio.to_thread(self.reader.rebuild, self.catalog)

    async def apply_library(self) -> None:
        """Takes in the library's changes, and no others. Hold the lock. It may raise."""
        before = self.catalog.entries.keys()
        catalog = await asyncio.to_thread(self.reader.with_library, self.catalog, {})
        await self.apply(catalog, repeats_problems=False)
        after = catalog.entries.keys()
        for verb, names in (("added", after - before), ("removed", before - after)):
            if names:
                shown = (
                    ", ".join(sorted(names))
                    if len(names) <= _MOST_NAMED
                    else f"{len(names)} models"
                )
                log.info("library: %s %s", verb, shown)

    async def _take_in_download(self) -> None:
        async with self.lock:
            await self.apply_library()

    def preload(self, may_evict: bool) -> None:
        if self._preloading:
            self._preloading.cancel()
        self._preloading = asyncio.create_task(self.supervisor.preload(may_evict))

    def status(self) -> str:
        """Returns the line that `systemctl status` shows."""
        states = sorted(self.supervisor.states().items())
        loaded = (model if it == State.READY else f"{model} ({it})" for model, it in states)
        failed = "; the last reload failed" if self.reload_failure else ""
        configured = f"{len(self.catalog.entries)} models configured{failed}"
        return f"{configured}; loaded: {', '.join(loaded) or 'none'}"

    async def drain(self, grace: float) -> None:
        """Refuses new work, gives running requests `grace` seconds, and stops every model."""
        deadline = time.monotonic() + grace
        self.closing.publish(None)
        self.peers.close()
        self.monitor.close()
        if self._preloading:
            self._preloading.cancel()
        await asyncio.gather(self.supervisor.shut_down(grace), self.pulls.close())
        await self.in_flight.drain(deadline - time.monotonic())  # These are with peers.

    async def close(self) -> None:
        await self.drain(0)
        if self._is_service:
            await asyncio.to_thread(self.last_used.save)
        await self.prompts.close()
        await self.stores.close()
        await self.history.close()


def _read_again(reader: CatalogReader, running: Catalog) -> Catalog:
    """A wrong flag refuses the reload only if it is new, since a new build may drop any flag."""
    catalog = reader.read(running)
    edited, others = list[Entry](), list[Entry]()
    for entry in catalog.entries.values():
        old = running.entries.get(entry.id)
        is_same = old and (old.config.cmd, old.config.flags) == (
            entry.config.cmd,
            entry.config.flags,
        )
        (others if is_same else edited).append(entry)
    if problems := flag_checks.problems(catalog, edited):
        raise ConfigError(*problems)
    return replace(catalog, errors=(*catalog.errors, *flag_checks.problems(catalog, others)))
