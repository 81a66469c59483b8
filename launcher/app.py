"""Wires the runtime to its listeners, and handles signals, systemd and the shutdown."""

import asyncio
import contextlib
import logging
import resource
import signal
from collections.abc import AsyncIterator, Sequence

from launcher.backends import machine
from launcher.config.files import Source
from launcher.errors import LauncherError
from launcher.host import heap
from launcher.process.child import KILL_WAIT
from launcher.runtime import watchers
from launcher.runtime.runtime import Runtime, started
from launcher.server import listeners
from launcher.server.application import Applications
from launcher.server.listeners import Listener
from launcher.server.tls import Certificate
from launcher.system import systemd

SHUTDOWN_GRACE = 20  # Running requests get these seconds. Stopping the models comes on top.

log = logging.getLogger(__name__)


async def serve(
    source: Source, addresses: Sequence[Listener], watch: bool, certificate: Certificate | None
) -> None:
    """Serves until a signal says to stop. Raises LauncherError if it cannot start."""
    heap.share_among_threads()
    _raise_open_file_limit()
    loop, stop, hangup = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    loop.add_signal_handler(signal.SIGHUP, hangup.set)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    watchdog = asyncio.create_task(_feed_watchdog())
    tls = certificate.load() if certificate else None

    async with started(source) as runtime, contextlib.AsyncExitStack() as stack:
        apps = Applications(runtime)
        runners = [
            await listeners.start(listener, apps.new(listener.as_ollama), tls, stack)
            for listener in addresses
        ]
        runtime.applied.subscribe(lambda _: _renew(certificate))
        _say_what_is_next(runtime)
        runtime.preload(may_evict=True)
        systemd.ready(runtime.status())
        jobs = [_reload_on(hangup, runtime), heap.keep_trimming(lambda: apps.bodies.released)]
        jobs += watchers.watch_key_files(runtime), watchers.watch_backends(runtime)
        jobs += watchers.watch_library(runtime), watchers.save_last_uses(runtime)
        if watch:
            jobs.append(watchers.watch_config(runtime))
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
            with runtime.supervisor.changes.subscribed(lambda _: systemd.status(runtime.status())):
                await stop.wait()
            for task in tasks:
                task.cancel()
        systemd.stopping(_longest_stop(runtime))
        for site in (site for runner in runners for site in runner.sites):
            await site.stop()
        await _shut_down(runtime, stop)
    watchdog.cancel()


@contextlib.asynccontextmanager
async def serve_privately(source: Source) -> AsyncIterator[tuple[str, str]]:
    """Serves one command on a free port. Gives the URL, and the API key with the most rights."""
    async with started(source, is_service=False) as runtime, contextlib.AsyncExitStack() as stack:
        app = Applications(runtime).new()
        runner = await listeners.start(Listener("127.0.0.1", 0), app, None, stack)
        keys = sorted(runtime.catalog.keyring.keys, key=lambda key: key.models is not None)
        yield f"http://127.0.0.1:{runner.addresses[0][1]}", keys[0].secret if keys else ""


def _say_what_is_next(runtime: Runtime) -> None:
    catalog = runtime.catalog
    if runtime.source.paths() and (catalog.entries or catalog.settings.peers):
        return
    if not runtime.source.paths():
        log.info("there is no config, so ~/models and the pulled models are served")
    if not catalog.builds:
        log.warning(
            "there is no llama-server yet. Run: llama-launcher backend install %s",
            machine.best_kind(),
        )
    if not catalog.entries:
        log.info("to get a model, run: llama-launcher pull ggml-org/gpt-oss-20b-GGUF")
    log.info("to start a coding agent, run: llama-launcher launch claude-code")


async def _shut_down(runtime: Runtime, stop: asyncio.Event) -> None:
    log.info("shutting down; a second signal cuts running requests")
    stop.clear()
    waits = [asyncio.create_task(it) for it in (runtime.drain(SHUTDOWN_GRACE), stop.wait())]
    while not any(it.done() for it in waits):
        await asyncio.wait(waits, timeout=1, return_when=asyncio.FIRST_COMPLETED)
        if runtime.supervisor.is_saving_prompts:  # Each step has a limit, but their sum has none.
            systemd.stopping(_longest_stop(runtime))
    await runtime.drain(0)
    for task in waits:
        task.cancel()


def _longest_stop(runtime: Runtime) -> float:
    catalog = runtime.catalog
    slowest = max((entry.stop_timeout for entry in catalog.entries.values()), default=0)
    return SHUTDOWN_GRACE + catalog.settings.prompt_cache.timeout + slowest + KILL_WAIT


async def _reload_on(hangup: asyncio.Event, runtime: Runtime) -> None:
    while await hangup.wait():
        hangup.clear()
        await runtime.reload()


def _renew(certificate: Certificate | None) -> None:
    try:
        if certificate:
            certificate.load()
    except LauncherError as error:
        log.error("the old certificate stays: %s", error)


async def _feed_watchdog() -> None:
    """Feeds it from the event loop, so that systemd restarts a service whose loop is stuck."""
    while seconds := systemd.watchdog_seconds():
        systemd.feed_watchdog()
        await asyncio.sleep(seconds / 3)


def _raise_open_file_limit() -> None:
    """A running request takes two descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
