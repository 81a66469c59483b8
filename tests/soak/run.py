"""The soak: requests through faults, and then a check that nothing has been left behind."""

import asyncio
import contextlib
import os
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.client import HTTPException
from random import Random

import psutil

from launcher.host import heap
from tests.soak import store
from tests.soak.clients import Clients
from tests.soak.faults import Faults
from tests.soak.rig import REAL
from tests.soak.talks import OPENINGS
from tests.support.conversations import system, user
from tests.support.harness import eventually

FULL = 10_000  # requests
CLIENTS = 32
WARM_UP = 0.2  # of the requests
MOST_GROWTH = 0.1
LEAST_ANSWERED = 0.75  # or a launcher that failed everything politely would pass
_EVENTS = {
    "loads": r": ready in ",
    "hung servers replaced": r"ERROR.*stopped answering",
    "prompt caches restored": r": restored \d+ tokens",
    "damaged prompt caches found": r"is damaged, and is removed",
    "failed cache writes": r"cannot (save a|keep its) prompt cache|no saved prompt cache",
    "failed database writes": r"activity waits in memory",
}


@dataclass
class Report:
    figures: dict = field(default_factory=dict)
    problems: list = field(default_factory=list)

    def require(self, condition, problem):
        self.problems += [] if condition else [problem]


def soak(rig, seed, requests):
    launcher, report, began = rig.start(), Report(), time.monotonic()
    clients, faults = Clients(launcher.port), Faults(rig, Random(seed))
    randoms = [Random(f"{seed} {number}") for number in range(CLIENTS)]
    try:
        at_rest, memory = _holdings_with_every_file_open(rig), []
        for share in (WARM_UP, 1 - WARM_UP):
            with ThreadPoolExecutor(1) as thread:
                faulting = thread.submit(faults.run)
                try:
                    asyncio.run(clients.run(randoms, round(requests * share)))
                finally:
                    faults.stop()
                faulting.result()
            _fill_the_captures(launcher)
            _check_at_rest(rig, at_rest, report)
            store.check_at_rest(rig, report)
            time.sleep(heap.INTERVAL + 1)
            memory.append(rig.process.memory_info().rss / (1 << 20))
        rows = launcher.get("/api/metrics/activity").json["total"]
        counted = re.findall(r"_requests_total\{.*\} (.+)", launcher.get("/metrics").text)
        report.require(rows == sum(map(float, counted)), f"only {rows} rows were written")
        of_the_store = store.check_use(launcher, faults.store_sizes, report)
    finally:
        launcher.stop()
    answered = clients.outcomes["whole answers"]
    report.problems += clients.problems + faults.problems
    report.require(answered >= LEAST_ANSWERED * requests, f"only {answered} were answered")
    report.require(memory[1] < memory[0] * (1 + MOST_GROWTH), f"memory grew: {memory}")
    report.require("Traceback" not in launcher.log, launcher.log.partition("Traceback")[2][:3000])
    store.check_no_aborts(launcher.log, report)
    _check_no_orphans(rig, report)
    report.figures = {
        **clients.outcomes,
        "faults": faults.counts.total(),
        **{name: len(re.findall(pattern, launcher.log)) for name, pattern in _EVENTS.items()},
        **of_the_store,
        "MiB after warm-up and at the end": [round(it, 1) for it in memory],
        "seconds": round(time.monotonic() - began),
    }
    # Or a fault has stopped biting. A short run may miss the others by chance.
    for event in _EVENTS if requests >= FULL else ["hung servers replaced"]:
        report.require(report.figures[event], f"there were no {event}")
    return report


def _holdings_with_every_file_open(rig):
    """The file of stored responses is made at its first use."""
    assert (
        rig.launcher.post("/v1/responses", {"model": next(iter(REAL)), "input": "Hi"}).status == 200
    )
    rig.launcher.post("/api/models/unload")
    time.sleep(2)
    return rig.holdings()


def _fill_the_captures(launcher):
    """They fill slowly, which a reading of memory would take for a leak."""
    for _ in range(110):
        noise = os.urandom(50_000).hex()  # Neither compression nor an earlier copy makes it small.
        assert launcher.chat("one", messages=[user(noise)]).status == 200


def _check_at_rest(rig, wanted, report):
    def becomes(expected):
        found = {}  # A reading after the one that matched could count that one's connection.
        with contextlib.suppress(AssertionError):
            eventually(lambda: found.update(rig.holdings()) or expected.items() <= found.items())
        report.require(expected.items() <= found.items(), f"it holds {found}, not {expected}")

    becomes({"requests": 0, "leases": 0})  # first, since an unload would take them away
    rig.launcher.post("/api/models/unload")
    becomes(wanted)


def _check_no_orphans(rig, report):
    with contextlib.suppress(AssertionError):  # a spare keeper takes a moment to notice
        eventually(lambda: not rig.marked_processes(), within=5)
    report.require(not (left := rig.marked_processes()), f"left behind: {left}")


def kill_and_restart(rig, seed, times):
    """`kill -9` as it starts, or as it swaps, saves caches and writes rows."""
    random, report, rows_before, restored = Random(seed), Report(), 0, 0
    for turn in range(times):
        launcher, real = rig.start(awaited=turn % 4 != 0), [*REAL][turn % len(REAL)]
        with ThreadPoolExecutor(3) as threads:
            for model in (real, real, "one"):
                threads.submit(_keep_busy, launcher, model)
            time.sleep(random.uniform(0.1, 1.5))
            # Every other time its keepers go too, as they do in a power cut.
            for process in [rig.process, *(rig.process.children() if turn % 2 else ())]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            launcher.process.wait()

        launcher = rig.start()
        try:
            said = launcher.chat(real, messages=_new_session()).said[1]
            rows = launcher.get("/api/metrics/activity").json["total"]
        finally:
            launcher.stop()
        with contextlib.closing(sqlite3.connect(rig.database)) as db:
            (verdict,) = db.execute("PRAGMA integrity_check").fetchone()
        complaints = re.findall(r".*(?:\[WARN\]|\[ERROR\]|Traceback).*", launcher.log)
        report.require(said == REAL[real].reply, f"{real} said {said!r}")
        report.require(verdict == "ok", f"the database: {verdict}")
        report.require(rows > rows_before, f"{rows} rows, after {rows_before}")
        report.require(not complaints, complaints)
        store.check_no_aborts(launcher.log, report)
        _check_no_orphans(rig, report)
        rows_before, restored = rows, restored + (": restored " in launcher.log)
    report.require(restored or times <= len(REAL), "no restart restored a prompt cache")
    report.figures = {"kills": times, "restarts that restored a prompt cache": restored}
    return report


def _new_session():
    return [system(OPENINGS[0]), user(f"{time.time()} {'Pay no heed. ' * 10}")]


def _keep_busy(launcher, model):
    while launcher.process.poll() is None:
        with contextlib.suppress(OSError, HTTPException):
            launcher.chat(model, messages=_new_session())
            launcher.post(f"/api/models/unload/{model}")
        time.sleep(0.02)
