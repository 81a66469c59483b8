"""Runs pulls that no connection waits for, so that a page may be closed during a download."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from launcher.errors import ApiError, internal_error
from launcher.library.hub.download import Listener
from launcher.library.hub.orders import Chosen, Progress
from launcher.system import interrupts

MOST_RUNNING = 4
MOST_KEPT = 20
log = logging.getLogger(__name__)


@dataclass
class PullJob:
    id: int
    source: str
    name: str
    task: "asyncio.Task[None]" = field(init=False)
    chosen: Chosen | None = None
    sizes: dict[str, int] = field(default_factory=dict)  # Each file has this many bytes so far.
    model: str = ""  # Once it has ended, it has either this or an error.
    error: str = ""

    async def note(self, event: Chosen | Progress) -> None:
        if isinstance(event, Chosen):
            self.chosen = event
        else:
            self.sizes[event.file] = event.completed


class PullJobs:
    def __init__(self) -> None:
        self.jobs: dict[int, PullJob] = {}
        self._ids = itertools.count(1)

    def begin(self, source: str, name: str, pull: Callable[[Listener], Awaitable[str]]) -> PullJob:
        """Joins the same pull if that is running, and replaces it if it has ended."""
        running = [it for it in self.jobs.values() if not it.task.done()]
        for job in (it for it in running if (it.source, it.name) == (source, name)):
            return job
        if len(running) >= MOST_RUNNING:
            raise ApiError(409, "conflict", f"{MOST_RUNNING} pulls are running; wait for one")
        for job in [it for it in self.jobs.values() if it.task.done()]:
            if job.source == source or len(self.jobs) >= MOST_KEPT:
                del self.jobs[job.id]
        job = PullJob(next(self._ids), source, name)
        job.task = asyncio.create_task(_run(job, pull))
        return self.jobs.setdefault(job.id, job)

    async def drop(self, job_id: int) -> None:
        """Stops the pull if it is running. What it has fetched stays for the next one."""
        if job := self.jobs.get(job_id):
            job.task.cancel()
            await asyncio.wait([job.task])
            self.jobs.pop(job_id, None)

    async def close(self) -> None:
        await asyncio.gather(*map(self.drop, [*self.jobs]))


async def _run(job: PullJob, pull: Callable[[Listener], Awaitable[str]]) -> None:
    try:
        with interrupts.as_errors():
            job.model = await pull(job.note)
    except ApiError as error:
        job.error = error.message
    except Exception as error:  # No request is there to report it.
        log.exception("the pull of %s went wrong", job.source)
        job.error = internal_error(error).message
