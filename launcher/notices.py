"""Tells whoever is listening that something happened. With no listener, that costs nothing."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Notices(Generic[T]):
    def __init__(self) -> None:
        self._listeners: tuple[Callable[[T], None], ...] = ()  # replaced whole, for threads' sake

    def send(self, notice: T) -> None:
        for listener in self._listeners:
            listener(notice)

    @contextlib.contextmanager
    def heard_by(self, listener: Callable[[T], None]) -> Iterator[None]:
        """The listener must neither wait nor raise."""
        self._listeners += (listener,)
        try:
            yield
        finally:
            self._listeners = tuple(it for it in self._listeners if it is not listener)
