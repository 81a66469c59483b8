"""Runs one model's command, from its spawn until its last process is gone.

A launch decides nothing: it reports events, and ends only when it is told to stop.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import aiohttp
from yarl import URL

from launcher.activity.journal import Journal
from launcher.activity.metrics import Metrics
from launcher.backends import devices
from launcher.catalog.entries import Catalog, Entry, LaunchSpec
from launcher.errors import LauncherError
from launcher.library.last_used import LastUsed
from launcher.llama.client import LlamaClient
from launcher.llama.verdicts import VerdictStore
from launcher.memory.planner import Planner, Shortage
from launcher.process import ports
from launcher.process.child import Child
from launcher.process.spare import Spare
from launcher.prompt_cache.archive import Archive
from launcher.prompt_cache.pool import SlotPool
from launcher.prompt_cache.tuning import FindingsStore
from launcher.quantities import MIB
from launcher.scheduler import events
from launcher.supervisor import abandoned, downloads, placement, readiness, server_key, warmup
from launcher.supervisor.admission import Admission
from launcher.supervisor.cache_setup import CacheSetup
from launcher.supervisor.hang_detector import HangDetector
from launcher.supervisor.health import HealthCheck
from launcher.system import http_client, logs
from launcher.system.http_client import ServerClient

_EXIT_DELAY = 1.0  # An exit may show this many seconds after the connection broke.
log = logging.getLogger(__name__)
upstream_log = logging.getLogger(logs.UPSTREAM)


@dataclass(frozen=True)
class Services:
    session: aiohttp.ClientSession
    verdicts: VerdictStore
    ledger_dir: Path
    mask: logs.Masker
    prompts: Archive
    cache_findings: FindingsStore
    memory: Planner
    metrics: Metrics
    last_used: LastUsed
    states: Journal
    spare: Spare = field(default_factory=Spare)


class _MustEvictError(Exception):
    """The server lacked memory that other models hold."""


class _MemoryCameFreeError(Exception):
    """The server lacked memory that is free by now."""


class Launch:
    def __init__(
        self,
        launch_id: int,
        entry: Entry,
        services: Services,
        report: Callable[[events.Event], None],
        is_measured: bool,
        catalog: Callable[[], Catalog],
    ) -> None:
        self.id = launch_id
        self.entry = entry
        self.spec = entry.spec.on_port(entry.port)
        self._client: ServerClient | None = None
        self.llama: warmup.LlamaServer | None = None
        self.key: server_key.ServerKey | None = None
        self.admission: Admission | None = None  # Only llama-server has one.
        self.began = self.ready_at = time.monotonic()
        self.placement = placement.Placement()
        self.downloaded = 0  # This counts bytes.
        self.ending = ""  # If set, this says why it is no longer serving.
        self.crashed = False
        self._services = services
        self._report = report
        self._catalog = catalog
        self._has_waited_for_memory = False
        self._has_lost_a_port = False
        self._memory = services.memory if is_measured else None
        self._child: Child | None = None
        self.hang_timeout = entry.hang_timeout
        self._is_ready = False
        self._cache_setup = None
        if folder := entry.spec.slot_folder:
            self._cache_setup = CacheSetup(
                entry, folder, services.prompts, services.cache_findings, services.memory
            )
        self._may_save = True
        self._saving: asyncio.Task[None] | None = None
        self._ending_abandoned: asyncio.Task[None] | None = None
        self._stop_asked = asyncio.Event()
        self._stop_timeout = entry.stop_timeout
        self.task = asyncio.create_task(self._run(), name=f"launch {entry.id}")

    @property
    def client(self) -> ServerClient:
        """The client exists once the server has passed its health check."""
        assert self._client
        return self._client

    @property
    def cache(self) -> SlotPool | None:
        return self.admission.pool if self.admission else None

    @property
    def is_saving(self) -> bool:
        return self._saving is not None and not self._saving.done()

    @property
    def root_pid(self) -> int | None:
        return self._child.root_pid if self._child and self._child.has_keeper else None

    def stop(self, why: str, timeout: float) -> None:
        self.ending = self.ending or f"was stopped: {why}"
        self._stop_timeout = timeout
        self._stop_asked.set()
        self._services.memory.stopping(self.entry.id)

    def recent_output(self) -> list[str]:
        return list(self._child.output.lines)[-50:] if self._child else []

    def abandon_request(self) -> None:
        """Ends the generation of an unstreamed request whose connection has closed."""
        process = self.llama.loaded.process if self.llama else None
        if self._ending_abandoned:
            self._ending_abandoned.cancel()
        if process and not self._stop_asked.is_set():
            ending = abandoned.end_generation(self.client, process.handle)
            self._ending_abandoned = asyncio.create_task(ending)

    def abandon_cache(self) -> None:
        self._may_save = False
        if self._saving:
            self._saving.cancel()

    async def has_ended(self) -> bool:
        """A connection breaks a moment before the exit behind it is known, hence the wait."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stop_asked.wait(), _EXIT_DELAY)
        return self._stop_asked.is_set()

    async def _run(self) -> None:
        serving = asyncio.create_task(self._serve())
        try:
            await self._stop_asked.wait()
            serving.cancel()
            if self._ending_abandoned:
                self._ending_abandoned.cancel()
            await asyncio.wait([serving])
            if self._client and not self.crashed:
                # A busy slot cannot be saved, and an idle connection delays the exit.
                await self._client.close()
            if self._memory and not self.crashed:
                await self._memory.measure_before_stop(self.entry.id)
            if self.cache and self._may_save and not self.crashed:
                self._saving = asyncio.create_task(self.cache.save_all())
                await asyncio.wait([self._saving])
            if self.cache:
                self.cache.close()
            if self._child:
                await self._child.stop(self._stop_timeout)
            if self._client:  # A process that is stuck in a driver keeps its connections open.
                await self._client.close()
        finally:
            self._services.memory.stopped(self.entry.id)
            self._report(events.Stopped(self.id))

    async def _serve(self) -> None:
        try:
            while True:
                try:
                    await self._attempt()
                except readiness.PortTakenError:
                    if self._has_lost_a_port or self.entry.port is None:
                        raise
                    self._has_lost_a_port = True
                except _MemoryCameFreeError:
                    self._has_waited_for_memory = True
                except LauncherError as error:
                    setup = self._cache_setup
                    if self._is_ready or not (setup and setup.may_start_again(error)):
                        raise
                if self._child:
                    await self._child.stop(0)
        except _MustEvictError as error:
            self._report(events.Failed(self.id, str(error), tries_again=True))
        except LauncherError as error:
            self.fail(str(error))
        except Exception as error:
            log.exception("%s: the launch went wrong", self.entry.id)
            self.fail(repr(error))

    async def _attempt(self) -> None:
        """Brings the server up and watches it. Ends only by raising."""
        began = time.monotonic()
        if self._memory:
            await self._memory.starting(self.entry.id)
        port = ports.unused() if self._has_lost_a_port else self.entry.port
        spec = self.entry.spec.on_port(port and ports.choose(port))
        command, self.key = server_key.provide(self.entry, spec.command)
        self.spec = replace(spec, command=command)
        await readiness.require_vacant_port(self.spec)
        if self.spec.unpinned_gpus:
            await asyncio.to_thread(_require_gpus, self.spec)
        if self._cache_setup:
            self.spec = replace(self.spec, command=await self._cache_setup.prepare(self.spec))
        inspector = self._services.memory.inspector
        prepared = await asyncio.to_thread(
            placement.prepare, self.entry, self.spec.command, inspector
        )
        self.spec = replace(self.spec, command=prepared.command)
        self._child = child = self._services.spare.take()
        child.output.watcher = prepared.watch
        await child.start(
            self.spec.command, self._log_output, self._services.ledger_dir, self.entry.stop_timeout
        )

        exit_ = asyncio.create_task(child.wait())
        load = asyncio.create_task(self._load(child, prepared))
        try:
            await asyncio.wait([exit_, load], return_when=asyncio.FIRST_COMPLETED)
            if exit_.done():
                await readiness.require_vacant_port(self.spec)  # It may have lost a race for it.
                ending = f"upstream command exited prematurely: it {exit_.result()}"
                # After a roll-back, a newer build's closed connections block an older one's port.
                is_blocked = any("couldn't bind" in line for line in child.output.lines)
                if is_blocked and port and not self._has_lost_a_port:
                    raise readiness.PortTakenError(port)
                if damage := await asyncio.to_thread(readiness.damage_in_weights, self.spec):
                    ending += f", and {damage}"
            else:
                load.result()
                log.info("%s: ready in %.1f s", self.entry.id, time.monotonic() - began)
                self._is_ready, self.ready_at = True, time.monotonic()
                self._report(events.Warmed(self.id, self.llama.slots if self.llama else 0))
                ending = await self._exit_or_hang(child, exit_)
            raise LauncherError(ending + child.output.quoted(self._services.mask))
        finally:
            exit_.cancel()
            load.cancel()

    async def _exit_or_hang(self, child: Child, exit_: "asyncio.Task[str]") -> str:
        llama = self.llama.client if self.llama else None
        detector = HangDetector(
            self._services.session,
            self.spec,
            self.client,
            llama,
            child.root_pid,
            lambda: self.hang_timeout,
        )
        hang = asyncio.create_task(detector.until_hung())
        try:
            await asyncio.wait([exit_, hang], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hang.cancel()
        if exit_.done():
            return f"its server {exit_.result()}"
        return f"{hang.result()} (hangTimeout)"

    async def _load(self, child: Child, prepared: placement.Preparation) -> None:
        services, seconds = self._services, self.entry.start_timeout
        deadline, command = asyncio.timeout(seconds), self.spec.command
        api_key = self.key.secret if self.key else None
        check = HealthCheck(services.session, api_key)

        def on_download(size: int) -> None:
            self.downloaded = size
            if not deadline.expired():
                deadline.reschedule(asyncio.get_running_loop().time() + seconds)

        watching = asyncio.create_task(downloads.watch(self.entry.id, child.root_pid, on_download))
        try:
            async with deadline:
                url = await readiness.wait_until_healthy(check, self.spec, child.root_pid)
                session = self._client.session if self._client else http_client.new_session()
                self._client = ServerClient(session, URL(url))
                self._report(events.Answered(self.id))
                client = LlamaClient(services.session, url, api_key)
                self.llama = await warmup.recognise(
                    client, self.entry.id, command, services.verdicts, child.root_pid
                )
                self.key = await server_key.confirm(self.entry.id, self.key, client, self.llama)
        except TimeoutError:
            raise LauncherError(
                f"health check timed out after {seconds:g} s at {self.spec.proxy}"
                f"{self.spec.check_endpoint or ''}; {check.hint()}"
                f"{child.output.quoted(services.mask)}"
            ) from None
        finally:
            watching.cancel()
        child.output.watcher = None
        lacked = await self._check_placement(prepared)
        setup = self._cache_setup if self._cache_setup and self._cache_setup.is_enabled else None
        pool = await setup.finish(self.llama, child.root_pid) if setup else None
        if llama := self.llama:
            self.admission = Admission(self.entry.id, llama, services.prompts, bool(setup), pool)
        if self._memory:
            await self._memory.loaded(self.entry, child.root_pid, lacked)
        if self.placement.loss:
            log.warning("%s: %s", self.entry.id, self.placement.loss)

    async def _check_placement(self, prepared: placement.Preparation) -> Shortage | None:
        """Raises if another start would do better. Otherwise returns what the server lacks."""
        if not (llama := self.llama):
            return None
        got = self.placement = placement.of(self.entry, prepared, llama.settings, llama.context)
        if not got.missing:
            return None
        lacked, memory = Shortage(got.needed, got.missing), self._services.memory
        margin = llama.settings.number(1024, "-fitt", "--fit-target") * MIB
        if not self._has_waited_for_memory and await memory.has_room_by_now(
            self.entry, lacked, margin
        ):
            log.info("%s: starts again, now that there is room: %s", self.entry.id, got.loss)
            raise _MemoryCameFreeError
        if self._memory and await memory.may_evict_for(self.entry, lacked, self._catalog()):
            log.info("%s: makes room and starts again: %s", self.entry.id, got.loss)
            raise _MustEvictError(got.loss)
        if self._cache_setup and self._cache_setup.adds_full_window:
            raise LauncherError(got.loss)  # The next attempt goes without it.
        return lacked

    def fail(self, cause: str) -> None:
        cause = self._services.mask(cause)
        for line in cause.splitlines():
            log.error("%s: %s", self.entry.id, line)
        if not self.ending:
            self.ending, self.crashed = f"failed: {cause}", True
        self._report(events.Failed(self.id, cause))

    def _log_output(self, line: str) -> None:
        upstream_log.info("%s", line, extra={"model": self.entry.id})


def _require_gpus(spec: LaunchSpec) -> None:
    """A driver can go away after start-up, and llama-server would then take the CPU."""
    listing = devices.ask(spec.command.argv[0], spec.command.environment())
    if not listing.of_kind(spec.unpinned_gpus):
        raise LauncherError(f"its backend has no {spec.unpinned_gpus} device any more ({listing})")
