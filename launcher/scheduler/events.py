"""Defines what the scheduler is told. An event that arrives late or twice is ignored."""

from dataclasses import dataclass

from launcher.scheduler.eviction import Policy
from launcher.scheduler.rules import Rules


@dataclass
class Configured:
    rules: Rules


@dataclass
class Measured:
    """Memory has been read, or models have been used, so others may now be the ones to evict."""

    policy: Policy


@dataclass
class Requested:
    ticket: int
    model: str
    generates: bool = True  # A look at /slots or /metrics does not, so it needs no slot.
    keep_alive: float | None = None  # It replaces the ttl until the next request that generates.


@dataclass
class Released:
    """The request ended or its client left, whether it was still waiting or being served."""

    ticket: int


@dataclass
class Answered:
    """The launch passed its health check."""

    launch: int


@dataclass
class Warmed:
    launch: int
    slots: int = 0  # The server generates for this many requests at once, or for any number if 0.


@dataclass
class Failed:
    """The launch did not come up, or ended unasked."""

    launch: int
    cause: str
    tries_again: bool = False  # It lacked memory, so its requests wait while more is evicted.


@dataclass
class Stopped:
    """The last process of the launch is gone."""

    launch: int


@dataclass
class Unstartable:
    """A launch of this model is known to fail, so nothing should be evicted for it."""

    model: str
    cause: str


@dataclass
class UnloadAsked:
    model: str


@dataclass
class ShutdownAsked:
    grace: float  # Running requests may go on for this many seconds.


@dataclass
class Tick:
    """Time passed."""


Event = (
    Configured
    | Measured
    | Requested
    | Released
    | Answered
    | Warmed
    | Failed
    | Stopped
    | Unstartable
    | UnloadAsked
    | ShutdownAsked
    | Tick
)
