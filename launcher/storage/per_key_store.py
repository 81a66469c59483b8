"""Remembers JSON values between requests, in bounded memory and apart for each API key."""

import hashlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from launcher.chat import codec

_ENTRY_OVERHEAD = 200  # These bytes bound the number of tiny entries too.


class PerKeyStore:
    """When it is full, it evicts the least recently used values."""

    def __init__(self, max_bytes: int) -> None:
        self._room = self._max_bytes = max_bytes
        self._entries: OrderedDict[bytes, bytes] = OrderedDict()

    def get(self, owner: bytes, name: str) -> Any:
        if (key := _key(owner, name)) not in self._entries:
            return None
        self._entries.move_to_end(key)
        return codec.loads(self._entries[key])

    def put(self, owner: bytes, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            key, data = _key(owner, name), codec.dumps(value)
            if key in self._entries:
                self._room += _cost(self._entries.pop(key))
            if _cost(data) <= self._max_bytes:
                self._entries[key] = data
                self._room -= _cost(data)
            while self._room < 0:
                self._room += _cost(self._entries.popitem(last=False)[1])


def _key(owner: bytes, name: str) -> bytes:
    prefix = hashlib.sha256(owner).digest()
    return hashlib.sha256(prefix + name.encode(errors="surrogatepass")).digest()


def _cost(data: bytes) -> int:
    return len(data) + _ENTRY_OVERHEAD
