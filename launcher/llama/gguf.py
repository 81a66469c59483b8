"""Reads the metadata of a GGUF file, and none of its tensors' data.

The `gguf` package needs numpy, and takes seconds over a vocabulary that is of no interest here.
"""

import contextlib
import math
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MOST_FIELDS = 65536
LONGEST_TEXT = 1 << 20  # a longer value is skipped
LONGEST_KEPT_ARRAY = 4096  # enough for one item to a layer
LONGEST_ARRAY = 1 << 22  # of strings, which have to be stepped over one by one
_NUMBERS = {
    kind: struct.Struct(f"<{letter}")
    for kind, letter in enumerate("BbHhIif?--Qqd")
    if letter != "-"
}
# By ggml's type: floats, then the common quantisations. Any other takes a bit for each at least.
_BYTES_IN_256 = {0: 1024, 1: 512, 30: 512, 2: 144, 3: 160, 6: 176, 7: 192, 8: 272, 39: 136}
_BYTES_IN_256 |= {10: 84, 11: 110, 12: 144, 13: 176, 14: 210}
_UINT32, _STRING, _ARRAY, _UINT64 = 4, 8, 9, 10


class GgufError(ValueError):
    pass


def metadata(path: Path) -> dict[str, Any]:
    """Without long values, such as the vocabulary. Raises GgufError or OSError."""
    with _reading(path) as reader:
        return reader.fields()


def check_length(path: Path) -> None:
    """Raises GgufError if the file ends before its last tensor does, or OSError."""
    with _reading(path) as reader:
        alignment = reader.fields().get("general.alignment")
        needed = reader.end_of_tensors(
            alignment if isinstance(alignment, int) and alignment > 0 else 32
        )
    if (size := path.stat().st_size) < needed:
        raise GgufError(f"is cut short: it has {size:,} of at least {needed:,} bytes")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator["_Reader"]:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise GgufError("is not a GGUF file")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                yield _Reader(data)
            except (struct.error, OverflowError):
                raise GgufError("ends in the middle of its header") from None


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._at = 4
        self._strings_left = LONGEST_ARRAY

    def fields(self) -> dict[str, Any]:
        version, self._tensors, count = map(self._number, (_UINT32, _UINT64, _UINT64))
        if version not in (2, 3):
            raise GgufError(f"has GGUF version {version}, or another byte order")
        if max(count, self._tensors) > MOST_FIELDS:
            raise GgufError(f"claims {count} header fields and {self._tensors} tensors")
        pairs = ((self._text(), self._value(self._number(_UINT32))) for _ in range(count))
        return {key: value for key, value in pairs if key and value is not None}

    def end_of_tensors(self, alignment: int) -> int:
        """After `fields`."""
        end = 0
        for _ in range(self._tensors):
            self._text()
            count = math.prod(self._number(_UINT64) for _ in range(min(self._number(_UINT32), 8)))
            kind, offset = self._number(_UINT32), self._number(_UINT64)
            end = max(end, offset + count * _BYTES_IN_256.get(kind, 32) // 256)
        return end and end + -(-self._at // alignment) * alignment

    def _value(self, kind: int) -> Any:
        if kind == _ARRAY:
            return self._array(self._number(_UINT32), self._number(_UINT64))
        return self._text() if kind == _STRING else self._number(kind)

    def _array(self, kind: int, count: int) -> list[Any] | None:
        if kind in _NUMBERS and count > LONGEST_KEPT_ARRAY:
            self._at += count * _NUMBERS[kind].size
            return None
        if kind != _STRING:
            return [self._number(kind) for _ in range(count)]
        self._strings_left -= count
        if self._strings_left < 0:
            raise GgufError(f"claims more than {LONGEST_ARRAY} strings")
        length_at, data, at = _NUMBERS[_UINT64].unpack_from, self._data, self._at
        for _ in range(count):
            at += 8 + length_at(data, at)[0]
        self._at = at
        return None

    def _text(self) -> str | None:
        length = self._number(_UINT64)
        start, self._at = self._at, self._at + length
        if self._at > len(self._data):
            raise GgufError("ends in the middle of its header")
        return (
            self._data[start : self._at].decode(errors="replace")
            if length <= LONGEST_TEXT
            else None
        )

    def _number(self, kind: int) -> Any:
        if kind not in _NUMBERS:
            raise GgufError(f"has a header field of the unknown type {kind}")
        (value,) = _NUMBERS[kind].unpack_from(self._data, self._at)
        self._at += _NUMBERS[kind].size
        return value
