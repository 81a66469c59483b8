"""What a long history costs the dashboard, and what a stalled browser costs inference."""

import asyncio
import contextlib
import shutil
import sqlite3
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import Browser, sync_playwright

from benchmarks.overhead import CHAT, ROUNDS, SMALL
from benchmarks.rig import Program, Rig
from tests.support.harness import OFFLINE_BROWSER

ROWS = (1000, 100_000)


def with_history(rig: Rig, count: int) -> Program:
    file = rig.folder / f"{count}.sqlite"
    launcher = rig.launcher({}, store={"path": str(file)})
    rows = (
        (number, f"model-{number % 4}", 200 if number % 9 else 500, number * 7919 % 1000 + 1)
        for number in range(count)
    )
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        columns = "ts_created, model_id, resp_status_code, tokens_per_second"
        db.executemany(f"INSERT INTO activity ({columns}) VALUES (?, ?, ?, ?)", rows)
    return launcher


def seconds_to_draw(browser: Browser, launcher: Program) -> float:
    """From asking for the Activity page until its rows are there."""
    with browser.new_page() as page:
        began = time.perf_counter()
        page.goto(f"{launcher.url}/ui/#/activity")
        page.wait_for_function("() => document.querySelector('tbody tr')", polling=5)
        return time.perf_counter() - began


def seconds_to_answer(launcher: Program, query: str) -> float:
    began = time.perf_counter()
    assert launcher.client.get(f"/api/metrics/activity?{query}").json["data"]
    return time.perf_counter() - began


def compare_histories(rig: Rig) -> None:
    launchers = [with_history(rig, count) for count in ROWS]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE_BROWSER
        )
        runs = [[seconds_to_draw(browser, it) for it in launchers] for _ in range(9)]
    short, long = (statistics.median(column) for column in zip(*runs, strict=True))
    print(f"Activity page, 100,000 rows against 1,000: {long * 1000:.0f} ms, {long / short:.2f}x")
    for query in ("page=4000", "min_status=400", "model=model-1&page=1000"):
        seconds = statistics.median(seconds_to_answer(launchers[1], query) for _ in range(9))
        print(f"  {query}: {seconds * 1000:.0f} ms, {seconds / long:.2f} of that")


def compare_during_totals(rig: Rig) -> None:
    launcher = with_history(rig, 1_000_000)
    row = "min_id=5&max_id=5"
    idle = statistics.median(seconds_to_answer(launcher, row) for _ in range(200))
    with ThreadPoolExecutor(1) as thread:
        began, busy = time.perf_counter(), []
        totals = thread.submit(launcher.client.get, "/api/metrics/stats")
        while not totals.done():
            busy.append(seconds_to_answer(launcher, row))
    assert totals.result().json["total_requests"] == 1_000_000
    print(f"Totals over a million rows: {time.perf_counter() - began:.2f} s")
    usual, longest = statistics.median(busy), max(busy)
    print(f"  another request meanwhile: {usual / idle:.2f}x, at most {longest * 1000:.0f} ms")


def compare_stalled(rig: Rig) -> None:
    models = {"a": {"cmd": "sleep 1d", "proxy": rig.script("upstream").url}}
    watched, alone = rig.launcher(models), rig.launcher(models)
    for path in ("/api/events", "/logs/stream"):
        rig.enter_context(contextlib.closing(watched.client.send("GET", path)))
    asyncio.run(SMALL.send(watched, "a", CHAT, 10_000))  # until the sockets are full
    asyncio.run(SMALL.send(alone, "a", CHAT, 10_000))
    ratios = [SMALL.cost(watched, "a", CHAT) / SMALL.cost(alone, "a", CHAT) for _ in range(ROUNDS)]
    print(f"CPU for a 1 KB request, with a stalled browser: {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    with Rig() as rig:
        compare_histories(rig)
        compare_during_totals(rig)
        compare_stalled(rig)
