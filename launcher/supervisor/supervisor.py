"""Feeds events to the scheduler and carries out its effects, in order and without awaiting.

Launches run in tasks of their own, so a client that leaves cannot cancel a load.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import assert_never

from launcher.catalog import preflight, rules
from launcher.catalog.entries import Catalog, Entry, LaunchSpec
from launcher.errors import ApiError
from launcher.scheduler import effects, events
from launcher.scheduler.effects import Refusal
from launcher.scheduler.eviction import Policy
from launcher.scheduler.machine import Scheduler
from launcher.scheduler.states import LOADING, State
from launcher.supervisor import readiness, refusals
from launcher.supervisor.faults import Faults
from launcher.supervisor.fetching import Fetcher
from launcher.supervisor.launch import Launch, Services
from launcher.supervisor.readahead import Readahead
from launcher.supervisor.timeline import Timeline
from launcher.supervisor.warmup import LlamaServer
from launcher.system.publisher import Publisher

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, catalog: Catalog, services: Services, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        self._services = services
        self._loop = asyncio.get_running_loop()
        self._scheduler = Scheduler()
        self._ticket_ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Launch | ApiError]] = {}
        self._launches: dict[int, Launch] = {}
        # This remembers what each command turned out to be.
        self._seen: dict[LaunchSpec, LlamaServer | None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._readahead = Readahead()
        self._is_closing = False
        self.timeline = Timeline(services.metrics, services.states)
        self.faults = Faults()
        self.changes: Publisher[str] = Publisher()  # It publishes a model whose state changed.
        self.configure(catalog)

    def configure(self, catalog: Catalog) -> None:
        self.catalog = catalog.with_earlier_specs(self._irreplaceable(catalog))
        self.faults.drop_mended(self.catalog.entries)
        specs = {entry.spec for entry in self.catalog.entries.values()}
        self._seen = {spec: seen for spec, seen in self._seen.items() if spec in specs}
        self._services.prompts.configure(catalog.settings.prompt_cache, catalog.prompt_folder)
        for launch in self._launches.values():
            launch.hang_timeout = self.current_entry(launch).hang_timeout
        given = rules.of(self.catalog)
        if self._goes_by_memory:
            given = replace(given, policy=self._memory_policy())
        self._handle(events.Configured(given))
        self._reject_unstartable()
        self.fetcher.stop_unwanted(self.catalog.entries)

    @contextlib.asynccontextmanager
    async def lease(
        self, model: str, generates: bool = True, keep_alive: float | None = None
    ) -> AsyncIterator[Launch]:
        """Waits for the model, and keeps it from being evicted until the block ends."""
        if cause := self._obstacle(model) or await self._remote_obstacle(model):
            raise self._explain(model, Refusal.START_FAILED, cause)
        await self._download(model)
        await self._estimate_size(model)
        ticket = next(self._ticket_ids)
        outcome = self._waiting[ticket] = self._loop.create_future()
        try:
            self._handle(events.Requested(ticket, model, generates, keep_alive))
            launch = await outcome
            if isinstance(launch, ApiError):
                raise launch
            self._services.last_used.note(model)
            yield launch
        finally:
            self._handle(events.Released(ticket))
            del self._waiting[ticket]
            if self._scheduler.next_to_load():
                self._reconsider()  # A model that has fallen idle is the better one to evict.

    async def load(self, model: str, keep_alive: float | None = None) -> None:
        async with self.lease(model, generates=False, keep_alive=keep_alive):
            pass

    async def preload(self, may_evict: bool) -> None:
        for name in self.catalog.settings.hooks.on_startup.preload:
            entry = self.catalog.names.get(name)
            if entry and (may_evict or await self._fits_beside_the_others(entry.id)):
                try:
                    await self.load(entry.id)
                except ApiError as error:
                    log.error("%s: was not preloaded: %s", entry.id, error.message.split("\n")[0])

    def states(self) -> dict[str, State]:
        """Returns the state of each model that is not stopped."""
        return self._scheduler.states()

    def busy_models(self) -> set[str]:
        """Returns the models that are not stopped, or that a request waits for."""
        return {
            *self._scheduler.states(),
            *self._scheduler.awaited_models(),
            *self.fetcher.under_way,
        }

    def requests_for(self, model: str) -> tuple[int, int]:
        fetch = self.fetcher.under_way.get(model)
        return (0, fetch.waiting) if fetch else self._scheduler.requests_for(model)

    def measured(self, model: str) -> Mapping[str, int]:
        """Returns the model's size in each pool, as the memory router has measured it."""
        return self._services.memory.size_of(model)

    def place_in_line(self, model: str) -> int | None:
        return self._scheduler.place_in_line(model)

    def would_evict(self, model: str) -> bool:
        return self._scheduler.would_evict(model)

    def launch_of(self, model: str) -> Launch | None:
        return next((it for it in self._launches.values() if it.entry.id == model), None)

    def running(self) -> list[tuple[Launch, State]]:
        states = self._scheduler.states()
        launches = sorted(self._launches.values(), key=lambda launch: launch.entry.id)
        return [(launch, states[launch.entry.id]) for launch in launches]

    def is_ready(self, model: str) -> bool:
        return self._scheduler.states().get(model) == State.READY

    def current_entry(self, launch: Launch) -> Entry:
        """Returns the launch's latest settings, which a reload may change without a restart."""
        return self.catalog.entries.get(launch.entry.id, launch.entry)

    def is_llama(self, entry: Entry) -> bool | None:
        """Tells whether a model's server is llama-server, or None if that is not known yet."""
        if entry.spec in self._seen:
            return self._seen[entry.spec] is not None
        return entry.spec.runs_llama_server or None

    def last_seen(self, entry: Entry) -> LlamaServer | None:
        return self._seen.get(entry.spec)

    def time_to_live(self, model: str) -> float | None:
        expiry = self._scheduler.expiry(model)
        return None if expiry is None else expiry - self._loop.time()

    async def unload(self, models: Iterable[str] | None = None) -> None:
        """Stops the models, or all if None, cuts their requests, and waits until they are gone."""
        chosen = self.busy_models() if models is None else set(models)
        # Waiting models go first, or stopping one model could start the next.
        for model in sorted(chosen, key=lambda model: model in self._scheduler.states()):
            self._handle(events.UnloadAsked(model))
        await self.fetcher.stop(chosen)
        await _gone(launch for launch in self._launches.values() if launch.entry.id in chosen)

    @property
    def is_saving_prompts(self) -> bool:
        return any(launch.is_saving for launch in self._launches.values())

    async def shut_down(self, grace: float) -> None:
        """With no grace, no prompt cache is saved either."""
        for launch in self._launches.values() if not grace else ():
            launch.abandon_cache()
        self._handle(events.ShutdownAsked(grace))
        self._is_closing = True
        await self.fetcher.stop(self.fetcher.under_way)
        await _gone(self._launches.values())

    async def _download(self, model: str) -> None:
        entry, fetches = self.catalog.entries.get(model), self.fetcher.under_way.values()
        if not (entry and entry.download) or self._is_closing:
            return
        if sum(it.waiting for it in fetches) >= self.catalog.settings.max_queue:
            raise self._explain(model, Refusal.QUEUE_FULL, "")
        failure = await self.fetcher.wait_for(model, entry.download)
        if failure is None:
            raise self._explain(model, Refusal.UNLOADED, "")
        if failure:
            self.faults.note(entry, "download", self._services.mask(failure))
            raise self._explain(model, Refusal.START_FAILED, failure)

    async def _fits_beside_the_others(self, model: str) -> bool:
        await self._estimate_size(model)  # A reload may remove the model meanwhile.
        return model in self.catalog.entries and not self.would_evict(model)

    def _irreplaceable(self, catalog: Catalog) -> Iterator[Entry]:
        """Yields the running models whose new command could not start."""
        for launch in self._launches.values():
            old, new = launch.entry, catalog.entries.get(launch.entry.id)
            changed = new and not launch.ending and new.spec != old.spec
            if new and changed and (cause := preflight.obstacle(new)):
                log.error(
                    "%s: keeps its old command, as the new one cannot start: %s", old.id, cause
                )
                yield old

    def _reject_unstartable(self) -> None:
        for model in self._scheduler.awaited_models():
            if cause := self._obstacle(model):
                self._handle(events.Unstartable(model, cause))

    def _obstacle(self, model: str) -> str | None:
        entry = self.catalog.entries.get(model)
        if entry is None:
            return None
        for launch in self._launches.values():
            if launch.entry.id == model and launch.entry.spec == entry.spec and not launch.ending:
                return None
        return preflight.obstacle(entry)

    async def _remote_obstacle(self, model: str) -> str | None:
        entry = self.catalog.entries.get(model)
        if entry is None or not entry.spec.rpc_servers:
            return None
        # An RPC server takes one client at a time, so one that is in use would not answer.
        in_use = {each for it in self._launches.values() for each in it.spec.rpc_servers}
        silent = await readiness.unreachable(
            it for it in entry.spec.rpc_servers if it not in in_use
        )
        return f"no RPC server answers at {', '.join(silent)}" if silent else None

    @property
    def _goes_by_memory(self) -> bool:
        return self.catalog.settings.router.use == "memory"

    def _memory_policy(self) -> Policy:
        now = self._loop.time()
        return self._services.memory.policy(
            self.catalog, lambda it: self._scheduler.idle_for(it, now)
        )

    async def _estimate_size(self, model: str) -> None:
        entry, launch = self.catalog.entries.get(model), self.launch_of(model)
        is_loaded = entry and launch and not launch.ending and launch.entry.spec == entry.spec
        if entry and self._goes_by_memory and not is_loaded:
            await self._services.memory.prepare(entry)
            self._reconsider()

    def _reconsider(self) -> None:
        if self._goes_by_memory:
            self._handle(events.Measured(self._memory_policy()))

    def _on_launch_event(self, event: events.Event) -> None:
        if isinstance(event, events.Stopped):
            del self._launches[event.launch]
        elif isinstance(event, events.Warmed):
            launch = self._launches[event.launch]
            self._seen[launch.entry.spec] = launch.llama
            self.faults.clear(launch.entry.id)
            self.timeline.loaded(launch.entry.id, launch.ready_at - launch.began)
        elif isinstance(event, events.Failed) and (failed := self._launches.get(event.launch)):
            if failed.crashed:
                has_served = failed.ready_at > failed.began
                self.faults.note(failed.entry, "crash" if has_served else "start", event.cause)
                self.timeline.failed(failed.entry.id, event.cause)
            if not event.tries_again:
                event = replace(event, tries_again=self._may_retry_alone(failed, event.cause))
        if isinstance(event, events.Warmed | events.Failed):
            self._reconsider()  # The model's size has changed.
        self._handle(event)
        if not self.busy_models():
            self._services.spare.drop()
        elif isinstance(event, events.Warmed) and len(self.catalog.entries) > 1:
            self._services.spare.want()

    def _may_retry_alone(self, launch: Launch, cause: str) -> bool:
        if not (self._goes_by_memory and self.states()[launch.entry.id] in LOADING):
            return False
        output = cause, *launch.recent_output()
        return self._services.memory.may_retry_alone(launch.entry.id, output, self.catalog)

    def _handle(self, event: events.Event) -> None:
        if isinstance(event, events.Released | events.Tick):  # These lead to evictions.
            self._reject_unstartable()
        for effect in self._scheduler.step(event, self._loop.time()):
            self._perform(effect)
        next_up = self.catalog.entries.get(self._scheduler.next_to_load() or "")
        self._readahead.prefetch(next_up, (launch.entry for launch in self._launches.values()))
        if self._timer:
            self._timer.cancel()
        if (deadline := self._scheduler.next_deadline()) is not None:
            self._timer = self._loop.call_at(deadline, self._handle, events.Tick())

    def _perform(self, effect: effects.Effect) -> None:
        match effect:
            case effects.Start(launch_id, model):
                log.info("%s: starting", model)
                entry = self.catalog.entries[model]
                self._launches[launch_id] = Launch(
                    launch_id,
                    entry,
                    self._services,
                    self._on_launch_event,
                    self._goes_by_memory,
                    lambda: self.catalog,
                )
            case effects.Stop(launch_id, why):
                launch = self._launches[launch_id]
                log.info("%s: stopping: %s", launch.entry.id, why)
                launch.stop(why, self.current_entry(launch).stop_timeout)
            case effects.Grant(ticket, launch_id):
                self._settle(ticket, self._launches[launch_id])
            case effects.Reject(ticket, model, refusal, cause):
                self._settle(ticket, self._explain(model, refusal, cause))
            case effects.Announce(model, state):
                log.debug("%s: is %s", model, state)
                self.timeline.moved(model, state)
                self.changes.publish(model)
            case _:
                assert_never(effect)

    def _settle(self, ticket: int, outcome: Launch | ApiError) -> None:
        # A cancelled waiter has not run its `finally` yet; that releases the ticket.
        if not self._waiting[ticket].cancelled():
            self._waiting[ticket].set_result(outcome)

    def _explain(self, model: str, refusal: Refusal, cause: str) -> ApiError:
        cause = self._services.mask(cause)
        return refusals.as_error(refusal, model, cause, self.catalog.settings.max_queue)


async def _gone(launches: Iterable[Launch]) -> None:
    # wait(), unlike gather(), leaves the tasks running if the caller is cancelled.
    if tasks := [launch.task for launch in launches]:
        await asyncio.wait(tasks)
