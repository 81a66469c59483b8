"""What the launcher remembers between requests: bounded, and apart for each API key."""

import hashlib
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from launcher.chat import codec, nesting

_ENTRY_OVERHEAD = 200  # bytes, so that many tiny entries are bounded too


class Memory:
    """Forgets what was used longest ago."""

    def __init__(self, max_bytes: int) -> None:
        self._room = self._max_bytes = max_bytes
        self._entries: OrderedDict[bytes, bytes] = OrderedDict()

    def shelf(self, owner: bytes) -> "Shelf":
        return Shelf(self, owner)

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def get(self, key: bytes) -> bytes | None:
        if key in self._entries:
            self._entries.move_to_end(key)
        return self._entries.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        if key in self._entries:
            self._room += _cost(self._entries.pop(key))
        if _cost(value) > self._max_bytes:
            return
        self._entries[key] = value
        self._room -= _cost(value)
        while self._room < 0:
            self._room += _cost(self._entries.popitem(last=False)[1])


@dataclass
class Shelf:
    """One owner's JSON values."""

    _memory: Memory
    _owner: bytes

    @property
    def may_hold_something(self) -> bool:
        return not self._memory.is_empty

    def get(self, name: str) -> Any:
        stored = self._memory.get(self._key(name))
        return None if stored is None else codec.loads(stored)

    def put(self, name: str, value: Any) -> None:
        if not codec.is_ordinary(value):  # it will join a request that is taken for ordinary
            value = nesting.map_scalars(value, codec.without_surrogates)
        self._memory.put(self._key(name), codec.compact(codec.dumps(value)))

    def _key(self, name: str) -> bytes:
        owner = hashlib.sha256(self._owner).digest()
        return hashlib.sha256(owner + name.encode(errors="surrogatepass")).digest()


def _cost(value: bytes) -> int:
    return len(value) + _ENTRY_OVERHEAD
