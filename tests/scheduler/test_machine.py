"""Dialogues with the scheduler: what it is told, and what it answers."""

import re

from launcher.scheduler.effects import Announce, Grant, Refusal, Reject, Start, Stop
from launcher.scheduler.events import (
    Answered,
    Configured,
    Failed,
    Released,
    Requested,
    ShutdownAsked,
    Stopped,
    Tick,
    Warmed,
)
from launcher.scheduler.machine import Scheduler
from launcher.scheduler.policies import expressions
from launcher.scheduler.policies.matrix import MatrixPolicy
from launcher.scheduler.rules import ModelRules, Rules
from launcher.scheduler.states import TRANSITIONS
from tests.support.harness import ROOT

ROOM_FOR_B = Stop(1, "to make room for b")


class Dialogue:
    """Starts with model a ready as launch 1, and serving ticket 1."""

    def __init__(self, linger=0, **rules_of_a):
        self.scheduler, self.now = Scheduler(), 0
        self(
            Configured(
                Rules(
                    {"a": ModelRules(**rules_of_a), "b": ModelRules()}, max_wait=60, linger=linger
                )
            )
        )
        assert self(Requested(1, "a")) == [Start(1, "a")]
        assert self(Answered(1), Warmed(1)) == [Grant(1, 1)]

    def __call__(self, *events, at=None):
        self.now = self.now if at is None else at
        effects = [effect for event in events for effect in self.scheduler.step(event, self.now)]
        return [effect for effect in effects if not isinstance(effect, Announce)]


def test_an_idle_model_yields_at_once_and_its_successor_waits_for_its_end():
    say = Dialogue()
    assert say(Released(1), Requested(2, "b")) == [ROOM_FOR_B]
    assert say(Stopped(1)) == [Start(2, "b")]


def test_a_busy_model_takes_requests_until_max_wait_and_then_drains():
    say = Dialogue()
    assert say(Requested(2, "b"), at=60) == []
    assert say.scheduler.next_deadline() == 120
    assert say(Requested(3, "a"), at=119) == [Grant(3, 1)]
    assert say(Tick(), Requested(4, "a"), Released(1), at=120) == []
    assert say(Released(3), Stopped(1)) == [ROOM_FOR_B, Start(2, "b")]
    assert say(Answered(2), Warmed(2)) == [Grant(2, 2)]


def test_a_model_that_was_busy_lingers_for_its_next_request_within_max_wait():
    say = Dialogue(linger=1)
    assert say(Requested(2, "b"), Released(1), at=10) == []
    assert say.scheduler.next_deadline() == 11
    assert say(Requested(3, "a"), at=10.5) == [Grant(3, 1)]
    assert say(Released(3), at=69.5) == []
    assert say(Tick(), at=70) == [ROOM_FOR_B]


def test_a_model_that_is_found_idle_does_not_linger():
    assert Dialogue(linger=1)(Released(1), Requested(2, "b")) == [ROOM_FOR_B]


def test_a_backlog_yields_too_once_its_model_has_had_max_wait_for_it():
    say = Dialogue(serialize=True)
    assert say(Requested(2, "a"), Requested(3, "a"), Requested(4, "b")) == []
    assert say(Released(1), at=59) == [Grant(2, 1)]
    assert say(Released(2), Stopped(1), at=60) == [ROOM_FOR_B, Start(2, "b")]
    assert say(Answered(2), Warmed(2), Released(4), Stopped(2))[-1] == Start(3, "a")


def test_one_load_serves_all_who_waited_for_it_even_one_at_a_time():
    say = Dialogue()
    say(Released(1), Requested(2, "b"), Stopped(1), Requested(3, "a"), Requested(4, "b"))
    assert say(Answered(2), Warmed(2, slots=1)) == [Grant(2, 2)]
    assert say(Released(2)) == [Grant(4, 2)]


def test_a_model_that_conflicts_with_nothing_does_not_wait_behind_a_swap():
    say, policy = Dialogue(), MatrixPolicy({"only": expressions.parse("(a | b) & c", str)}, {})
    say(Configured(Rules(dict.fromkeys("abcd", ModelRules()), policy=policy)))
    assert say(Requested(2, "b"), Requested(3, "c"), Requested(4, "d")) == [Start(2, "c")]


def test_the_ttl_counts_from_the_end_of_the_last_request():
    say = Dialogue(ttl=30)
    assert say(Tick(), at=100) == []
    assert say(Released(1)) == []
    assert say.scheduler.next_deadline() == 130
    assert say(Tick(), at=130) == [Stop(1, "it was idle for its ttl")]


def test_the_back_off_doubles_up_to_a_limit_and_evicts_nothing_meanwhile():
    say, delays = Dialogue(), []
    for launch in range(1, 9):
        say(Failed(launch, "crashed"), Stopped(launch))
        assert say(Requested(launch + 1, "a")) == []
        delays.append(say.scheduler.next_deadline() - say.now)
        assert say(Tick(), at=say.scheduler.next_deadline()) == [Start(launch + 1, "a")]
    assert delays == [0.5, 1, 2, 4, 8, 16, 30, 30]


def test_a_serialized_model_takes_turns_but_can_be_looked_at():
    say = Dialogue(serialize=True)
    assert say(Requested(2, "a"), Requested(3, "a", generates=False)) == [Grant(3, 1)]
    assert say(Released(1)) == [Grant(2, 1)]


def test_shutdown_refuses_waiters_and_cuts_requests_only_after_the_grace():
    say = Dialogue()
    assert say(Requested(2, "b"), ShutdownAsked(20)) == [Reject(2, "b", Refusal.SHUTTING_DOWN)]
    assert say(Tick(), at=20) == [Stop(1, "the launcher is shutting down")]


def test_the_diagram_in_the_docs_is_the_table():
    drawn = re.findall(r"(\w+) --> (\w+)", (ROOT / "docs/architecture.md").read_text())
    assert set(drawn) == {(a, b) for a, targets in TRANSITIONS.items() for b in targets}
