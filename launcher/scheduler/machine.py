"""Owns all lifecycle state. `step(event, now)` returns the effects to carry out.

Each request is a ticket in one queue. A granted ticket becomes a lease on a launch, which is one
run of a model's server. The scheduler guarantees three things:

- A launch with a lease is stopped only by a crash, an unload or the end of shutdown's grace.
- A ticket is granted or rejected at most once, and is left waiting only for a reason that ends.
- A model starts only after the models that it displaces are gone.

An event only records a fact. `_advance` then derives every decision from the facts, so no decision
depends on which event came last. Swaps are slow, so a busy model keeps serving until a ticket for
another model has waited `max_wait` and is overdue. The busy model then drains and stops.
"""

import itertools
import math
from collections.abc import Iterable, Set
from dataclasses import dataclass, field, replace
from typing import assert_never

from launcher.scheduler import events
from launcher.scheduler.backoff import Backoff
from launcher.scheduler.effects import Announce, Effect, Grant, Refusal, Reject, Start, Stop
from launcher.scheduler.rules import Rules
from launcher.scheduler.states import LOADING, SERVING, TRANSITIONS, State


@dataclass
class _Ticket:
    id: int
    model: str
    generates: bool
    keep_alive: float | None
    arrived: float
    found_busy: bool = False  # A model that it would displace has been busy while it waited.


@dataclass
class _LaunchState:
    id: int
    model: str
    state: State = State.STOPPED
    leases: dict[int, _Ticket] = field(default_factory=dict)
    slots: int = 0
    ready_since: float | None = None
    last_used: float = 0
    keep_alive: float | None = None
    retired: str = ""  # If set, this says why it must stop once its requests are done.


class Scheduler:
    def __init__(self) -> None:
        self._rules = Rules()
        self._queue: dict[int, _Ticket] = {}  # Tickets are served in this order.
        self._launches: dict[str, _LaunchState] = {}  # The key is the model.
        self._launch_ids = itertools.count(1)
        self._backoff = Backoff()
        self._shutdown_by: float | None = None
        self._now = 0.0
        self._effects: list[Effect] = []

    def step(self, event: events.Event, now: float) -> list[Effect]:
        self._now, self._effects = now, []
        self._record(event)
        self._advance()
        return self._effects

    def next_deadline(self) -> float | None:
        """Returns when a `Tick` is next needed, if no other event comes first."""
        times = [self._expiry(launch) for launch in self._launches.values()]
        times.append(self._shutdown_by)
        if self._queue:
            for launch in self._launches.values():
                times += self._end_of_turn(launch), launch.last_used + self._rules.linger
            times += [ticket.arrived + self._rules.max_wait for ticket in self._queue.values()]
            times += map(self._backoff.until, self.awaited_models())
        return min((time for time in times if time is not None and time > self._now), default=None)

    def states(self) -> dict[str, State]:
        """Returns the state of each model that is not stopped."""
        return {model: launch.state for model, launch in self._launches.items()}

    def expiry(self, model: str) -> float | None:
        """Returns when the model's ttl runs out, or None if it is busy or has no ttl."""
        return self._expiry(self._launches[model])

    def idle_for(self, model: str, now: float) -> float | None:
        """Returns None if the model is stopped, loading or busy."""
        launch = self._launches.get(model)
        if launch is None or launch.leases or launch.state in LOADING:
            return None
        return now - launch.last_used

    def requests_for(self, model: str) -> tuple[int, int]:
        """Counts the model's running requests and its waiting ones."""
        launch = self._launches.get(model)
        return len(launch.leases) if launch else 0, len(self._waiters(model))

    def awaited_models(self) -> set[str]:
        return {ticket.model for ticket in self._queue.values()}

    def place_in_line(self, model: str) -> int | None:
        """Returns the model's place, from 1, among those whose load has yet to begin."""
        line = self._line()
        return line.index(model) + 1 if model in line else None

    def next_to_load(self) -> str | None:
        return next(iter(self._line()), None)

    def would_evict(self, model: str) -> bool:
        staying = (it for it in self._staying() if not self._launches[it].retired)
        return bool(self._victims(model, {*staying, *self.awaited_models()}))

    def _record(self, event: events.Event) -> None:
        match event:
            case events.Configured(rules):
                self._configure(rules)
            case events.Measured(policy):
                self._rules = replace(self._rules, policy=policy)
            case events.Requested(ticket, model, generates, keep_alive):
                self._admit(_Ticket(ticket, model, generates, keep_alive, self._now))
            case events.Released(ticket):
                self._release(ticket)
            case events.Answered(launch_id):
                if launch := self._find(launch_id, State.STARTING):
                    self._move(launch, State.WARMING)
            case events.Warmed(launch_id, slots):
                if launch := self._find(launch_id, State.WARMING):
                    launch.slots = slots
                    self._open(launch)
            case events.Failed(launch_id, tries_again=True):
                if launch := self._find(launch_id, *LOADING):
                    self._stop(launch, "it ran out of memory")
            case events.Failed(launch_id, cause):
                if launch := self._find(launch_id, *LOADING, *SERVING):
                    self._fail(launch, cause)
            case events.Stopped(launch_id):
                if launch := self._find(launch_id, State.STOPPING):
                    self._move(launch, State.STOPPED)
                    del self._launches[launch.model]
            case events.Unstartable(model, cause):
                self._reject_waiters(model, Refusal.START_FAILED, cause)
            case events.UnloadAsked(model):
                self._unload(model)
            case events.ShutdownAsked(grace):
                self._shut_down(grace)
            case events.Tick():
                pass
            case _:
                assert_never(event)

    def _configure(self, rules: Rules) -> None:
        for model, before in self._rules.models.items():
            after = rules.models.get(model)
            if after is None:
                self._reject_waiters(model, Refusal.UNKNOWN_MODEL)
            if after is None or after.revision != before.revision:
                self._backoff.forget(model)
                if launch := self._launches.get(model):
                    launch.retired = "its config changed"
        self._rules = rules

    def _admit(self, ticket: _Ticket) -> None:
        if refusal := self._refusal(ticket.model):
            self._effects.append(Reject(ticket.id, ticket.model, refusal))
        else:
            self._enqueue(ticket)

    def _enqueue(self, ticket: _Ticket) -> None:
        """Queues it ahead of lower priorities, unless one has waited `max_wait` for a load."""
        priority, passed = self._rules.models[ticket.model].priority, []
        for other in reversed(self._queue.values()):
            is_owed_a_load = self._is_overdue(other) and other.model not in self._launches
            if self._rules.models[other.model].priority >= priority or is_owed_a_load:
                break
            passed.append(other.id)
        self._queue[ticket.id] = ticket
        for other_id in reversed(passed):
            self._queue[other_id] = self._queue.pop(other_id)

    def _refusal(self, model: str) -> Refusal | None:
        if self._shutdown_by is not None:
            return Refusal.SHUTTING_DOWN
        if model not in self._rules.models:
            return Refusal.UNKNOWN_MODEL
        limit = self._rules.models[model].concurrency_limit
        if limit and sum(self.requests_for(model)) >= limit:
            return Refusal.CONCURRENCY_LIMIT
        leased = sum(len(launch.leases) for launch in self._launches.values())
        return Refusal.QUEUE_FULL if len(self._queue) + leased >= self._rules.max_queue else None

    def _release(self, ticket: int) -> None:
        self._queue.pop(ticket, None)
        for launch in self._launches.values():
            if launch.leases.pop(ticket, None):
                launch.last_used = self._now

    def _open(self, launch: _LaunchState) -> None:
        launch.ready_since = launch.last_used = self._now
        self._move(launch, State.READY)
        # Those who waited for this load go first, even if another model is overdue. Otherwise a
        # deep queue would pay for a load with every request.
        batch = self._waiters(launch.model)
        self._queue = {ticket.id: ticket for ticket in batch} | self._queue
        for ticket in batch:
            if self._has_room(launch, ticket):
                self._grant(ticket, launch)

    def _fail(self, launch: _LaunchState, cause: str) -> None:
        if launch.state in LOADING:
            self._reject_waiters(launch.model, Refusal.START_FAILED, cause)
        if not launch.retired:
            served_for = 0 if launch.ready_since is None else self._now - launch.ready_since
            self._backoff.failed(launch.model, self._now, served_for)
        self._stop(launch, "it failed")

    def _unload(self, model: str) -> None:
        self._reject_waiters(model, Refusal.UNLOADED)
        self._backoff.forget(model)
        if (launch := self._launches.get(model)) and launch.state != State.STOPPING:
            self._stop(launch, "it was unloaded")

    def _shut_down(self, grace: float) -> None:
        self._shutdown_by = self._now + grace
        for model in self.awaited_models():
            self._reject_waiters(model, Refusal.SHUTTING_DOWN)
        for launch in self._launches.values():
            launch.retired = "the launcher is shutting down"

    def _advance(self) -> None:
        self._cut_backlogs()
        yielding = self._serve_queue()
        out_of_time = self._shutdown_by is not None and self._now >= self._shutdown_by
        for launch in self._launches.values():
            if launch.state == State.STOPPING:
                continue
            why = launch.retired or yielding.get(launch.model)
            expiry = self._expiry(launch)
            if launch.retired and (out_of_time or not launch.leases):
                self._stop(launch, launch.retired)
            elif launch.state in LOADING:
                continue  # A load that has begun is finished, even if its client has left.
            elif why and not launch.leases:
                self._stop_cleanly(launch, why)
            elif expiry is not None and self._now >= expiry and not self._waiters(launch.model):
                self._stop_cleanly(launch, "it was idle for its ttl")
            else:
                self._move(launch, State.DRAINING if why else State.READY)

    def _cut_backlogs(self) -> None:
        """Moves a model's backlog behind an overdue ticket, once it has served for `max_wait`."""
        for launch in self._launches.values():
            end = self._end_of_turn(launch)
            if end is None or self._now < end or not (backlog := self._waiters(launch.model)):
                continue
            overdue = {it.model for it in self._queue.values() if self._is_overdue(it)}
            rivals = (model for model in overdue if self._now >= self._backoff.until(model))
            if any(launch.model in self._in_the_way(it) for it in rivals):
                for ticket in backlog:
                    # This moves it to the back.
                    self._queue[ticket.id] = self._queue.pop(ticket.id)

    def _serve_queue(self) -> dict[str, str]:
        """Grants and starts what it can, in order. Returns the models to yield, and why."""
        yielding: dict[str, str] = {}
        ahead: set[str] = set()  # An earlier ticket still waits for each of these models.
        unavailable: dict[str, None] = {}  # These wait for a load, not a slot, in order.
        full: set[str] = set()  # These have no free slot, so their backlog is skipped quickly.
        for ticket in list(self._queue.values()):
            model = ticket.model
            if (ticket.generates and model in full) or model in unavailable:
                continue
            if self._now < self._backoff.until(model):
                continue
            launch = self._launches.get(model)
            victims = self._in_the_way(model)
            if launch and launch.state in SERVING and not (victims or model in yielding):
                if self._has_room(launch, ticket):
                    self._grant(ticket, launch)
                else:
                    ahead.add(model)
                    full.add(model)
                continue
            full.clear()  # What follows may make one of them yield.
            if not self._would_delay(model, ahead - {model}, unavailable):
                if victims and self._may_displace(victims, ticket):
                    yielding |= dict.fromkeys(victims, f"to make room for {model}")
                elif not victims and not launch:
                    self._start(model)
            ahead.add(model)
            unavailable[model] = None
        return yielding

    def _in_the_way(self, model: str) -> Set[str]:
        """Returns the models to evict, or those that are already stopping if they are enough."""
        staying = self._staying()
        if model in staying and not self._rules.loaded_models_evict:
            return set()
        victims, leaving = self._victims(model, staying), self._launches.keys() - staying
        if victims or not leaving:
            return victims
        return leaving if self._victims(model, self._launches.keys()) else set()

    def _victims(self, model: str, resident: Set[str]) -> Set[str]:
        return self._rules.policy(model, resident - {model})

    def _would_delay(self, model: str, ahead: Set[str], unavailable: Iterable[str]) -> bool:
        """Tells whether loading `model` would come at the cost of one that was asked for first.

        The earlier loads are played through, with and without it. It must add no eviction to any.
        """
        without_it = self._staying()
        victims = self._victims(model, without_it)
        if not victims.isdisjoint(ahead):
            return True
        with_it = (without_it - victims) | {model}
        for other in unavailable:
            anyway, now = self._victims(other, without_it), self._victims(other, with_it)
            if not now <= anyway:
                return True
            without_it, with_it = (without_it - anyway) | {other}, (with_it - now) | {other}
        return False

    def _staying(self) -> set[str]:
        return {it.model for it in self._launches.values() if it.state != State.STOPPING}

    def _may_displace(self, victims: Set[str], ticket: _Ticket) -> bool:
        """A busy model keeps its place, and takes new requests, until the ticket is overdue.

        So does one that was busy a moment ago: its client is likely to be straight back.
        """
        launches = [self._launches[victim] for victim in victims]
        busy = any(launch.leases or launch.state in LOADING for launch in launches)
        ticket.found_busy |= busy
        lingers = ticket.found_busy and any(
            launch.state == State.READY and self._now < launch.last_used + self._rules.linger
            for launch in launches
        )
        return not (busy or lingers) or self._is_overdue(ticket)

    def _is_overdue(self, ticket: _Ticket) -> bool:
        return self._now >= ticket.arrived + self._rules.max_wait

    def _end_of_turn(self, launch: _LaunchState) -> float | None:
        if launch.state not in SERVING or launch.ready_since is None:
            return None
        return launch.ready_since + self._rules.max_wait

    def _has_room(self, launch: _LaunchState, ticket: _Ticket) -> bool:
        if launch.retired:
            return False
        # Requests beyond its slots wait here. Inside the server, a swap would wait for them all.
        slots = 1 if self._rules.models[launch.model].serialize else launch.slots
        if not (slots and ticket.generates):
            return True
        return sum(lease.generates for lease in launch.leases.values()) < slots

    def _expiry(self, launch: _LaunchState) -> float | None:
        if launch.state not in SERVING or launch.leases or launch.retired:
            return None
        ttl = self._ttl(launch)
        return None if ttl == math.inf else launch.last_used + ttl

    def _ttl(self, launch: _LaunchState) -> float:
        if launch.keep_alive is not None:
            return launch.keep_alive
        return self._rules.models[launch.model].ttl or math.inf

    def _find(self, launch_id: int, *states: State) -> _LaunchState | None:
        launches = self._launches.values()
        return next((it for it in launches if it.id == launch_id and it.state in states), None)

    def _line(self) -> list[str]:
        awaited = dict.fromkeys(ticket.model for ticket in self._queue.values())
        return [model for model in awaited if model not in self._launches]

    def _waiters(self, model: str) -> list[_Ticket]:
        return [ticket for ticket in self._queue.values() if ticket.model == model]

    def _start(self, model: str) -> None:
        launch = _LaunchState(next(self._launch_ids), model)
        self._launches[model] = launch
        self._move(launch, State.STARTING)
        self._effects.append(Start(launch.id, model))

    def _stop_cleanly(self, launch: _LaunchState, why: str) -> None:
        """Stops a launch that did its work, which ends any crash loop."""
        self._backoff.forget(launch.model)
        self._stop(launch, why)

    def _stop(self, launch: _LaunchState, why: str) -> None:
        launch.leases.clear()
        self._move(launch, State.STOPPING)
        self._effects.append(Stop(launch.id, why))

    def _grant(self, ticket: _Ticket, launch: _LaunchState) -> None:
        self._move(launch, State.READY)
        if ticket.generates or ticket.keep_alive is not None:
            launch.keep_alive = ticket.keep_alive
        launch.leases[ticket.id] = self._queue.pop(ticket.id)
        self._effects.append(Grant(ticket.id, launch.id))

    def _reject_waiters(self, model: str, refusal: Refusal, cause: str = "") -> None:
        for ticket in self._waiters(model):
            del self._queue[ticket.id]
            self._effects.append(Reject(ticket.id, model, refusal, cause))

    def _move(self, launch: _LaunchState, state: State) -> None:
        if state == launch.state:
            return
        if state not in TRANSITIONS[launch.state]:
            raise AssertionError(f"{launch.model}: cannot go from {launch.state} to {state}")
        launch.state = state
        self._effects.append(Announce(launch.model, state))
