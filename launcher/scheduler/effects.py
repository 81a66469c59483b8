"""Defines the effects, which are what the scheduler tells the supervisor to do."""

from dataclasses import dataclass
from enum import Enum, auto

from launcher.scheduler.states import State


class Refusal(Enum):
    UNKNOWN_MODEL = auto()
    CONCURRENCY_LIMIT = auto()
    QUEUE_FULL = auto()
    START_FAILED = auto()
    UNLOADED = auto()
    SHUTTING_DOWN = auto()


@dataclass
class Start:
    launch: int
    model: str


@dataclass
class Stop:
    launch: int
    why: str


@dataclass
class Grant:
    ticket: int
    launch: int


@dataclass
class Reject:
    ticket: int
    model: str
    refusal: Refusal
    cause: str = ""


@dataclass
class Announce:
    model: str
    state: State


Effect = Start | Stop | Grant | Reject | Announce
