"""Notices changes on disk and in the machine, and has the runtime apply them."""

import asyncio
import logging
import os
import time

from launcher.backends import builds
from launcher.catalog import keys
from launcher.catalog.entries import Catalog
from launcher.config.watching import EditDebouncer
from launcher.errors import LauncherError
from launcher.runtime.runtime import Runtime

WATCH_INTERVAL = 0.5
SCAN_INTERVAL = 1
BACKEND_RETRY_INTERVAL = 30
SAVE_INTERVAL = 15

log = logging.getLogger(__name__)


async def watch_config(runtime: Runtime) -> None:
    debouncer = EditDebouncer(runtime.source, os.environ)
    while True:
        await asyncio.sleep(WATCH_INTERVAL)
        async with runtime.lock:
            running = runtime.catalog.config, runtime.last_read
            is_due = await asyncio.to_thread(debouncer.is_due, *running)
        if is_due:
            await runtime.reload()


async def watch_key_files(runtime: Runtime) -> None:
    """Applies key files to the running config, so that a broken edit delays no revocation."""
    seen: object = None
    refused: object = None
    while True:
        await asyncio.sleep(WATCH_INTERVAL)
        if not runtime.catalog.keyring.files:
            continue
        async with runtime.lock:
            found = await asyncio.to_thread(_keyring_or_error, runtime.catalog)
            # A file must read the same twice, since it may be half written.
            if found == seen and found not in (runtime.catalog.keyring, refused):
                try:
                    await runtime.apply(await runtime.rebuild())
                    log.info("API keys reloaded")
                    refused = None
                except Exception as error:  # No failure may end the launcher.
                    log.error("the old API keys stay: %s", error)
                    refused = found
            seen = found


async def watch_library(runtime: Runtime) -> None:
    refused: object = None
    while True:
        began = time.monotonic()
        state = None
        try:
            state = await asyncio.to_thread(runtime.reader.library_state, runtime.catalog)
            if state not in (runtime.catalog.library_state, refused):
                async with runtime.lock:
                    await runtime.apply_library()
        except Exception as error:  # No failure may end the launcher.
            log.error("the library's changes are not taken in: %s", error)
            refused = state
        # A slow disk is left in peace for at least half of the time.
        await asyncio.sleep(max(SCAN_INTERVAL, min(time.monotonic() - began, 30)))


async def save_last_uses(runtime: Runtime) -> None:
    while True:
        await asyncio.sleep(SAVE_INTERVAL)
        await asyncio.to_thread(runtime.last_used.save)


async def watch_backends(runtime: Runtime) -> None:
    """Takes in builds that come, go or are chosen, and looks again for a missing device.

    At boot, a driver can come after the service.
    """
    due = time.monotonic() + BACKEND_RETRY_INTERVAL
    seen: object = None
    while True:
        await asyncio.sleep(WATCH_INTERVAL)
        running = runtime.catalog
        try:
            found = tuple(await asyncio.to_thread(builds.discover, running.config))
            # The builds must read the same twice, since an install writes two files.
            is_new, seen = found == seen and found != running.builds, found
            if is_new or (time.monotonic() > due and _unavailable(running)):
                due = time.monotonic() + BACKEND_RETRY_INTERVAL
                await _take_in_backends(runtime, is_new)
        except Exception as error:  # A key file may have become invalid meanwhile.
            log.debug("cannot look for backends: %s", error)


async def _take_in_backends(runtime: Runtime, has_a_new_build: bool) -> None:
    async with runtime.lock:
        if not ((before := _unavailable(runtime.catalog)) or has_a_new_build):
            return
        catalog = await runtime.rebuild()
        if found := before - _unavailable(catalog):
            log.info("found a backend for %s", ", ".join(sorted(found)))
        if found or has_a_new_build:
            await runtime.apply(catalog)
            runtime.preload(may_evict=False)
        if has_a_new_build:
            log.info("the builds have changed; each model takes its own from its next start")


def _keyring_or_error(catalog: Catalog) -> keys.Keyring | str:
    try:
        return keys.gather(catalog.config, catalog.keyring)
    except LauncherError as error:
        return str(error)


def _unavailable(catalog: Catalog) -> set[str]:
    return {entry.id for entry in catalog.entries.values() if entry.unavailable}
