"""Defines a launch's states. A test keeps the drawing in docs/architecture.md in step."""

from enum import StrEnum


class State(StrEnum):
    STARTING = "starting"  # It has been spawned, and has not passed its health check.
    WARMING = "warming"  # It answers, and is being identified and probed.
    READY = "ready"
    DRAINING = "draining"  # It finishes its requests, and takes no more.
    STOPPING = "stopping"  # It has been told to end, but its memory still counts as taken.
    STOPPED = "stopped"


TRANSITIONS: dict[State, tuple[State, ...]] = {
    State.STOPPED: (State.STARTING,),
    State.STARTING: (State.WARMING, State.STOPPING),
    State.WARMING: (State.READY, State.STOPPING),
    State.READY: (State.DRAINING, State.STOPPING),
    # It is ready again if the request that it was yielding to is withdrawn.
    State.DRAINING: (State.READY, State.STOPPING),
    State.STOPPING: (State.STOPPED,),
}

LOADING = (State.STARTING, State.WARMING)
SERVING = (State.READY, State.DRAINING)
