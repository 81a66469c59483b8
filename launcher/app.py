"""Wires the launcher together, and owns its life: start-up, signals, reloads and shutdown."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from launcher import logs, paths, systemd
from launcher.activity.history import History
from launcher.backends.builds import Inspector
from launcher.catalog import builder, keys
from launcher.catalog.entries import Catalog
from launcher.config import loader, watching
from launcher.config.files import Source
from launcher.config.schema import Settings
from launcher.errors import LauncherError
from launcher.host import heap
from launcher.llama.verdicts import VerdictStore
from launcher.memory.footprints import FootprintStore
from launcher.memory.planner import Planner
from launcher.memory.pools import Pools
from launcher.process import ledger
from launcher.process.child import KILL_WAIT
from launcher.prompts.cache import Archive
from launcher.router import listening, upstream
from launcher.router.listening import Door
from launcher.router.parts import Parts
from launcher.router.tls import Certificate
from launcher.scheduler.states import State
from launcher.supervisor.launch import Services
from launcher.supervisor.supervisor import Supervisor

SHUTDOWN_GRACE = 20  # seconds for running requests; stopping the models comes on top
WATCH_INTERVAL = 0.5
BACKEND_RETRY_INTERVAL = 30
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    source: Source
    doors: Sequence[Door]
    watch: bool = False
    certificate: Certificate | None = None  # for the launcher's own address
    quiet: bool = False  # log nothing, for a command that has output of its own


class App:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._inspector = Inspector()
        self._journal = logs.Journal()
        self._history = History()
        self._preloading: asyncio.Task[None] | None = None
        self._reload_asked = asyncio.Event()
        self._reload_askers: list[asyncio.Future[str]] = []
        self._reload_failure = ""
        self._stop_asked = asyncio.Event()
        self._reloading = asyncio.Lock()

    async def run(self) -> None:
        """Raises LauncherError if it cannot start."""
        heap.share_among_threads()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload_asked.set)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop_asked.set)
        watchdog = asyncio.create_task(_feed_watchdog())  # also while it stops
        async with self.listening(), asyncio.TaskGroup() as group:
            systemd.ready(self._status())
            self._preload(may_evict=True)
            chores = [self._reload_when_asked(), self._retry_backends()]
            chores.append(heap.keep_tidy(lambda: self._parts.intake.released))
            chores += [self._watch(), self._watch_keys()] if self._options.watch else []
            tasks = [group.create_task(chore) for chore in chores]
            with self._supervisor.changes.heard_by(lambda _: systemd.status(self._status())):
                await self._stop_asked.wait()
            systemd.stopping(self._longest_stop())
            for task in tasks:
                task.cancel()
        watchdog.cancel()

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[tuple[str, str]]:
        """Serves until the block ends. Gives the URL, and the API key with the most rights."""
        _raise_open_file_limit()
        self._stamp = self._options.source.stamp()
        certificate = self._options.certificate
        tls = certificate.load() if certificate else None
        ledger_dir = paths.state_dir() / "launches"

        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._history.close)
            catalog = await self._load()
            await asyncio.to_thread(ledger.sweep, ledger_dir)
            session = await stack.enter_async_context(upstream.new_session())
            verdicts = VerdictStore(paths.cache_dir() / "verdicts")
            prompts = Archive(catalog.settings.prompt_cache, catalog.prompt_folder)
            stack.push_async_callback(prompts.close)
            memory = Planner(Pools(), FootprintStore(paths.cache_dir() / "footprints"))
            mask, meters = self._journal.mask, self._history.meters
            services = Services(session, verdicts, ledger_dir, mask, prompts, memory, meters)
            self._supervisor = Supervisor(catalog, services)
            self._parts = Parts(
                self._supervisor, session, self._history, self._journal, self._ask_for_reload
            )
            stack.callback(self._parts.close)
            sites = [
                await listening.open_door(it, self._parts, tls, stack) for it in self._options.doors
            ]
            stack.push_async_callback(self._shut_down)
            for site in sites:
                stack.push_async_callback(site.stop)
            widest = min(catalog.keyring.keys, key=lambda key: key.models is not None, default=None)
            yield sites[0].name, widest.secret if widest else ""

    async def _shut_down(self) -> None:
        log.info("shutting down; a second signal cuts running requests")
        self._stop_asked.clear()
        self._parts.close()
        if self._preloading:
            self._preloading.cancel()
        drained = asyncio.create_task(self._drain())
        impatient = asyncio.create_task(self._stop_asked.wait())
        await asyncio.wait([drained, impatient], return_when=asyncio.FIRST_COMPLETED)
        impatient.cancel()
        await self._supervisor.shut_down(0)
        drained.cancel()

    async def _drain(self) -> None:
        deadline = time.monotonic() + SHUTDOWN_GRACE
        await self._supervisor.shut_down(SHUTDOWN_GRACE)
        await self._parts.in_flight.see_out(deadline - time.monotonic())  # those with peers

    def _longest_stop(self) -> float:
        catalog = self._supervisor.catalog
        slowest = max((entry.stop_timeout for entry in catalog.entries.values()), default=0)
        return SHUTDOWN_GRACE + catalog.settings.prompt_cache.timeout + slowest + KILL_WAIT

    async def _load(self, running: Catalog | None = None) -> Catalog:
        self._inspector.forget_failures()
        config = await asyncio.to_thread(loader.load, self._options.source, os.environ)
        catalog = await asyncio.to_thread(builder.build, config, self._inspector, running)
        settings = config.settings
        # A launcher that was started for one question keeps out of the service's file.
        await self._history.configure(Settings() if self._options.quiet else settings)
        self._config: loader.Config = config
        self._journal.mask.learn(catalog.secrets)
        self._journal.configure(
            settings.log_level,
            settings.log_to_stdout,
            settings.log_time_format,
            prints=not self._options.quiet,
        )
        for warning in catalog.warnings:
            log.warning("%s", warning)
        for error in catalog.errors:
            log.error("%s", error)
        for door in self._options.doors:
            if not (door.host is None or door.is_private or catalog.keyring.is_required):
                log.warning(
                    "open to the network with no API key: anyone who can reach port %d can use "
                    "these models. Set apiKeys, or listen on 127.0.0.1:%d",
                    *(door.port, door.port),
                )
        return catalog

    async def _ask_for_reload(self) -> str:
        outcome: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._reload_askers.append(outcome)
        self._reload_asked.set()
        return await asyncio.shield(outcome)

    async def _reload_when_asked(self) -> None:
        while await self._reload_asked.wait():
            self._reload_asked.clear()
            askers, self._reload_askers = self._reload_askers, []
            self._stamp = self._options.source.stamp()
            systemd.reloading()
            async with self._reloading:
                self._reload_failure = await self._reload()
            systemd.ready(self._status())
            for asker in askers:
                asker.set_result(self._reload_failure)

    async def _reload(self) -> str:
        """Returns why it failed, or nothing."""
        try:
            self._parts.configure(await self._load(self._supervisor.catalog))
        except Exception as error:  # whatever a file holds, the old config must go on serving
            log.error("reload failed, so the old config stays")
            for line in str(error).splitlines():
                log.error("%s", line)
            return str(error) or repr(error)
        self._renew_certificate()
        self._preload(may_evict=False)
        log.info("config reloaded")
        return ""

    def _renew_certificate(self) -> None:
        try:
            if self._options.certificate:
                self._options.certificate.load()
        except LauncherError as error:
            log.error("the old certificate stays: %s", error)

    def _preload(self, may_evict: bool) -> None:
        if self._preloading:
            self._preloading.cancel()
        self._preloading = asyncio.create_task(self._supervisor.preload(may_evict))

    async def _watch(self) -> None:
        settling = watching.Settling(self._options.source, os.environ)
        while True:
            await asyncio.sleep(WATCH_INTERVAL)
            async with self._reloading:
                if await asyncio.to_thread(settling.is_due, self._config, self._stamp):
                    self._reload_asked.set()

    async def _watch_keys(self) -> None:
        """Key files apply to the running config, so a broken edit delays no revocation."""
        seen: object = None
        handled: object = None
        while True:
            await asyncio.sleep(WATCH_INTERVAL)
            async with self._reloading:
                running, found = self._supervisor.catalog.keyring, object()
                try:
                    found = await asyncio.to_thread(keys.gather, self._config, running)
                except LauncherError as error:
                    found = str(error)
                if found == seen and found not in (running, handled):
                    await self._reload_keys()
                    handled = found if isinstance(found, str) else None
                seen = found

    async def _reload_keys(self) -> None:
        try:
            self._parts.configure(catalog := await self._rebuild())
        except LauncherError as error:
            log.error("the old API keys stay: %s", error)
            return
        for problem in catalog.keyring.emptied:
            log.error("%s", problem)
        log.info("API keys reloaded")

    async def _rebuild(self) -> Catalog:
        running = self._supervisor.catalog
        catalog = await asyncio.to_thread(builder.build, self._config, self._inspector, running)
        self._journal.mask.learn(catalog.secrets)
        return catalog

    async def _retry_backends(self) -> None:
        """At boot, the service can be up before the GPU's driver is."""
        while True:
            await asyncio.sleep(BACKEND_RETRY_INTERVAL)
            async with self._reloading:
                with contextlib.suppress(LauncherError):  # a file of keys may have gone meanwhile
                    await self._look_for_backends()

    async def _look_for_backends(self) -> None:
        if before := _unavailable(self._supervisor.catalog):
            self._inspector.forget_failures()
            catalog = await self._rebuild()
            if found := before - _unavailable(catalog):
                log.info("found a backend for %s", ", ".join(sorted(found)))
                self._parts.configure(catalog)
                self._preload(may_evict=False)

    def _status(self) -> str:
        states = sorted(self._supervisor.states().items())
        loaded = (
            model if state == State.READY else f"{model} ({state})" for model, state in states
        )
        count, failed = len(self._supervisor.catalog.entries), bool(self._reload_failure)
        status = f"{count} models configured{'; the last reload failed' * failed}"
        return f"{status}; loaded: {', '.join(loaded) or 'none'}"


async def _feed_watchdog() -> None:
    """From the event loop, so that one which is stuck gets the service restarted."""
    while seconds := systemd.watchdog_seconds():
        systemd.feed_watchdog()
        await asyncio.sleep(seconds / 3)


def _unavailable(catalog: Catalog) -> set[str]:
    return {entry.id for entry in catalog.entries.values() if entry.unavailable}


def _raise_open_file_limit() -> None:
    """A running request takes two descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
