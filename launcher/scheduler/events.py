"""What happened. Any event may arrive late or twice, and is then ignored."""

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
    generates: bool = True  # False for a look at /slots or /metrics, which need not take turns
    keep_alive: float | None = None  # in place of the ttl, until the next request that generates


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
    slots: int = 0  # how many requests it generates for at once; 0 if it does not say


@dataclass
class Failed:
    """The launch did not come up, or ended unasked."""

    launch: int
    cause: str
    tries_again: bool = False  # it lacked memory, so its waiters stay while more is evicted


@dataclass
class Stopped:
    """The last process of the launch is gone."""

    launch: int


@dataclass
class Unstartable:
    """A launch of this model is known to be hopeless, so nothing should be evicted for it."""

    model: str
    cause: str


@dataclass
class UnloadAsked:
    model: str


@dataclass
class ShutdownAsked:
    grace: float  # how long running requests may go on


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
