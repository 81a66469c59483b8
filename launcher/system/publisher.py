"""Tells subscribers that something has happened."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Publisher(Generic[T]):
    """A subscriber must neither wait nor raise."""

    def __init__(self) -> None:
        # The tuple is replaced whole, so that any thread may publish.
        self._subscribers: tuple[Callable[[T], None], ...] = ()

    def publish(self, value: T) -> None:
        for subscriber in self._subscribers:
            subscriber(value)

    def subscribe(self, subscriber: Callable[[T], None]) -> None:
        self._subscribers += (subscriber,)

    @contextlib.contextmanager
    def subscribed(self, subscriber: Callable[[T], None]) -> Iterator[None]:
        self.subscribe(subscriber)
        try:
            yield
        finally:
            self._subscribers = tuple(it for it in self._subscribers if it is not subscriber)
