"""Defines an eviction policy, which names the models to stop. The scheduler stops them."""

from collections.abc import Callable, Set

# A policy takes the wanted model and the others that hold memory, and returns those that must go.
Policy = Callable[[str, Set[str]], Set[str]]


def one_at_a_time(wanted: str, resident: Set[str]) -> Set[str]:
    return resident
