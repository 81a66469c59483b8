"""Downloads an `hf` model before its request queues, so that no model is evicted meanwhile."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Container, Mapping
from dataclasses import dataclass, field

from launcher.catalog.entries import Entry
from launcher.errors import LauncherError
from launcher.library.hub import records
from launcher.library.hub.download import Download
from launcher.library.hub.orders import Chosen, Progress


@dataclass
class Fetch:
    download: Download
    task: "asyncio.Task[str]" = field(init=False)
    began: float = field(default_factory=time.monotonic)
    sizes: dict[str, int] = field(default_factory=dict)  # Each file has this many bytes so far.
    waiting: int = 0
    is_complete: bool = False

    async def note(self, event: Chosen | Progress) -> None:
        if isinstance(event, Progress):
            self.sizes[event.file] = event.completed


class Fetcher:
    def __init__(self, refresh_catalog: Callable[[], Awaitable[object]]) -> None:
        self.under_way: dict[str, Fetch] = {}
        self._refresh_catalog = refresh_catalog

    async def wait_for(self, model: str, download: Download) -> str | None:
        """Returns why it failed, nothing if it worked, or None if it was stopped.

        As with a load, a client that leaves does not stop it.
        """
        if (fetch := self.under_way.get(model)) is None:
            fetch = self.under_way[model] = Fetch(download)
            fetch.task = asyncio.create_task(self._run(model, fetch))
            fetch.task.add_done_callback(lambda _: self.under_way.pop(model))
        fetch.waiting += 1
        try:
            await asyncio.wait([fetch.task])
        finally:
            fetch.waiting -= 1
        return None if fetch.task.cancelled() else fetch.task.result()

    async def stop(self, models: Container[str]) -> None:
        if tasks := [it.task for model, it in self.under_way.items() if model in models]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def stop_unwanted(self, entries: Mapping[str, Entry]) -> None:
        for model, fetch in self.under_way.items():
            entry = entries.get(model)
            is_wanted = entry and entry.download in (None, fetch.download)
            if not (is_wanted or fetch.is_complete):
                fetch.task.cancel()

    async def _run(self, model: str, fetch: Fetch) -> str:
        order = fetch.download.order
        try:
            files = await fetch.download.run(model, fetch.note)
            fetch.is_complete = True
            await asyncio.to_thread(
                records.note_files, order.reference, order.with_projector, files
            )
            await asyncio.shield(self._refresh_catalog())
        except LauncherError as error:
            return str(error)
        return ""
