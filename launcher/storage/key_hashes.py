"""Turns an API key into a name for its owner that is safe to write down."""

import asyncio
import hashlib
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

_MOST_REMEMBERED = 1024


class KeyHashes:
    """A key may be a weak password, so its hash is salted and slow, and is worked out only once."""

    def __init__(self) -> None:
        # With a thread of their own, a flood of new keys holds up no key that is already known.
        self._thread = ThreadPoolExecutor(1, "key-hashes")
        self._known: OrderedDict[tuple[bytes, bytes], bytes] = OrderedDict()

    async def of(self, key: bytes, salt: bytes) -> bytes:
        if not key:  # There is no secret to guard.
            return bytes(32)
        if (hashed := self._known.pop((key, salt), None)) is None:
            hashed = await asyncio.wrap_future(self._thread.submit(_slow_hash, key, salt))
        self._known[key, salt] = hashed
        if len(self._known) > _MOST_REMEMBERED:
            self._known.popitem(last=False)
        return hashed

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


def _slow_hash(key: bytes, salt: bytes) -> bytes:
    return hashlib.scrypt(key, salt=salt, n=1 << 14, r=8, p=1, dklen=32)
