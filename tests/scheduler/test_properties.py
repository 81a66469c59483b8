"""The scheduler under any order of events, checked against an outside view of the world."""

import itertools

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from launcher.scheduler import effects, events
from launcher.scheduler.backoff import LONGEST_DELAY
from launcher.scheduler.eviction import one_at_a_time
from launcher.scheduler.machine import Scheduler
from launcher.scheduler.policies import expressions
from launcher.scheduler.policies.capacity import CapacityPolicy, Tenant
from launcher.scheduler.policies.groups import GroupPolicy, GroupRules
from launcher.scheduler.policies.matrix import MatrixPolicy
from launcher.scheduler.rules import ModelRules, Rules

MODELS = "abcd"
MAX_WAIT = 5
LOAD, REQUEST, STOP = 2, 3, 1  # the longest that the world takes for each


def two_at_a_time(wanted, resident):
    return set(sorted(resident)[1:])


def a_with_b(wanted, resident):
    return {other for other in resident if {wanted, other} != {"a", "b"}}


POLICIES = [
    *(one_at_a_time, two_at_a_time, a_with_b),
    GroupPolicy(dict.fromkeys("ab", GroupRules(swap=False)) | {"c": GroupRules(exclusive=False)}),
    MatrixPolicy({"only": expressions.parse("(a | b) & c | a & d", str)}, {"c": 2}),
    CapacityPolicy({"x": 5}, {model: Tenant({"x": size}) for size, model in enumerate(MODELS, 1)}),
]
model_rules = st.builds(
    ModelRules,
    revision=st.integers(0, 1),
    ttl=st.sampled_from([0, 4]),
    concurrency_limit=st.sampled_from([0, 0, 3]),
    serialize=st.booleans(),
    priority=st.sampled_from([0, 0, 1]),
)
model_sets = st.dictionaries(st.sampled_from(MODELS), model_rules, min_size=3)


class World(RuleBasedStateMachine):
    @initialize(models=model_sets, policy=st.sampled_from(POLICIES))
    def begin(self, models, policy):
        self.scheduler, self.now, self.policy = Scheduler(), 0.0, policy
        self.tickets = itertools.count()
        self.waiting = {}  # ticket -> model
        self.leases = {}  # ticket -> launch
        self.launches = {}  # launch -> (model, revision)
        self.loading, self.stopping = set(), set()
        self.crashes = 0
        self.due = []  # (time, event) that the world owes the scheduler
        self.reconfigure(models)

    def tell(self, event):
        for effect in self.scheduler.step(event, self.now):
            match effect:
                case effects.Start(launch, model):
                    resident = {name for name, _ in self.launches.values()}
                    assert model not in resident
                    assert not self.policy(model, resident), "started before there was room"
                    self.launches[launch] = model, self.models[model].revision
                    self.loading.add(launch)
                    self.due.append((self.now + 1, events.Answered(launch)))
                    self.due.append((self.now + LOAD, events.Warmed(launch, slots=launch % 3)))
                case effects.Stop(launch):
                    assert launch not in self.leases.values(), "evicted under a lease"
                    assert launch not in self.stopping
                    self.leases = {k: v for k, v in self.leases.items() if v != launch}
                    self.stopping.add(launch)
                    self.due.append((self.now + STOP, events.Stopped(launch)))
                case effects.Grant(ticket, launch):
                    model = self.waiting.pop(ticket)  # a second settlement is a KeyError
                    assert self.launches[launch] == (model, self.models[model].revision)
                    assert launch not in self.loading | self.stopping
                    assert not (self.models[model].serialize and launch in self.leases.values())
                    self.leases[ticket] = launch
                    self.due.append((self.now + 1 + ticket % REQUEST, events.Released(ticket)))
                case effects.Reject(ticket):
                    del self.waiting[ticket]

    def deliver(self, event):
        match event:
            case events.Warmed(launch):
                self.loading.discard(launch)
            case events.Stopped(launch):
                del self.launches[launch]
            case events.Released(ticket):
                self.waiting.pop(ticket, None)
                self.leases.pop(ticket, None)
        self.tell(event)

    def advance(self, seconds):
        """Ticks only when the scheduler asked for one, so a forgotten deadline shows as a hang."""
        end = self.now + seconds
        while True:
            tick = self.scheduler.next_deadline()
            coming = self.due + ([] if tick is None else [(tick, events.Tick())])
            time, event = min(coming, key=lambda it: it[0], default=(end + 1, None))
            if time > end:
                break
            if not isinstance(event, events.Tick):
                self.due.remove((time, event))
            self.now = time
            self.deliver(event)
        self.now = end

    @rule(model=st.sampled_from(MODELS), count=st.integers(1, 3))
    def request(self, model, count):
        for ticket in itertools.islice(self.tickets, count):
            self.waiting[ticket] = model
            self.tell(events.Requested(ticket, model))

    @rule(seconds=st.sampled_from([0.5, 1, 2, 6]))
    def wait(self, seconds):
        self.advance(seconds)

    @precondition(lambda self: self.waiting or self.leases)
    @rule(data=st.data())
    def leave(self, data):
        self.deliver(events.Released(data.draw(st.sampled_from([*self.waiting, *self.leases]))))

    @precondition(lambda self: self.launches)
    @rule(data=st.data())
    def crash(self, data):
        launch = data.draw(st.sampled_from(list(self.launches)))
        self.leases = {k: v for k, v in self.leases.items() if v != launch}
        self.crashes += 1
        self.tell(events.Failed(launch, "crashed"))

    @rule(model=st.sampled_from(MODELS))
    def unload(self, model):
        self.leases = {k: v for k, v in self.leases.items() if self.launches[v][0] != model}
        self.tell(events.UnloadAsked(model))

    @rule(models=model_sets)
    def reconfigure(self, models):
        self.models = models
        self.tell(
            events.Configured(Rules(models, MAX_WAIT, max_queue=40, policy=self.policy, linger=1.5))
        )

    @precondition(lambda self: self.waiting)
    @rule(hogs=st.lists(st.sampled_from(MODELS), min_size=1, max_size=2))
    def waits_are_bounded_under_steady_traffic(self, hogs):
        """Every awaited model gets a turn within one round, whatever the others' backlogs."""
        watched = {model: ticket for ticket, model in reversed(self.waiting.items())}.values()
        turn = LOAD + MAX_WAIT + REQUEST + STOP
        resting = LONGEST_DELAY if self.crashes else 0
        deadline = self.now + resting + turn * (len(MODELS) + 1)  # the loaded one may get two
        while self.waiting.keys() & watched:
            assert self.now <= deadline, "starved"
            for model in hogs:
                self.request(model, 1)
            self.advance(0.5)

    @invariant()
    def both_sides_agree(self):
        assert self.scheduler.states().keys() == {model for model, _ in self.launches.values()}
        assert self.scheduler.awaited_models() == set(self.waiting.values())

    def teardown(self):
        if hasattr(self, "scheduler"):
            self.tell(events.ShutdownAsked(grace=REQUEST + 1))
            self.advance(REQUEST + STOP)
            assert not (self.waiting or self.leases or self.launches)


TestWorld = World.TestCase
TestWorld.settings = settings(max_examples=200, stateful_step_count=30, phases=[Phase.generate])
