"""Reads the metadata of a GGUF file, and none of its tensors' data.

The `gguf` package needs numpy, and takes seconds over a vocabulary that is of no interest here.
The file is read and not mapped, since a mapped file that shrinks kills the process.
"""

import contextlib
import io
import math
import os
import stat
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

MAX_FIELDS = 65536  # The same limit applies to tensors.
MAX_KEPT_BYTES = 32 << 20  # The names and the kept values may take this much memory.
MAX_DIMENSIONS = 8
LONGEST_TEXT = 1 << 20  # A longer value is skipped.
LONGEST_KEPT_ARRAY = 4096  # This is enough for one item for each layer.
MAX_STRINGS = 1 << 22  # This counts all arrays, whose strings are skipped one by one.
_BYTES_FOR_AN_ITEM = 32
_NUMBERS = {
    kind: struct.Struct(f"<{letter}")
    for kind, letter in enumerate("BbHhIif?--Qqd")
    if letter != "-"
}
# These are the sizes of 256 values of ggml's common types. Any other takes at least a bit each.
_BYTES_IN_256 = {0: 1024, 1: 512, 30: 512, 2: 144, 3: 160, 6: 176, 7: 192, 8: 272, 39: 136}
_BYTES_IN_256 |= {10: 84, 11: 110, 12: 144, 13: 176, 14: 210, 34: 54, 35: 66, 40: 144, 41: 36}
_BYTES_IN_256 |= {16: 66, 17: 74, 18: 98, 19: 50, 20: 144, 21: 110, 22: 82, 23: 136, 29: 56}
_UINT32, _STRING, _ARRAY, _UINT64 = 4, 8, 9, 10


class GgufError(ValueError):
    pass


class Header(NamedTuple):
    fields: dict[str, Any]
    parameters: int
    least_size: int  # The file's last tensor ends here.

    def check_length(self, size: int) -> None:
        if size < self.least_size:
            raise GgufError(f"is cut short: it has {size:,} of at least {self.least_size:,} bytes")


def header(path: Path) -> Header:
    """Reads the fields and the list of tensors. It raises GgufError or OSError."""
    with _reading(path) as reader:
        fields = dict(reader.fields())
        alignment = fields.get("general.alignment")
        alignment = alignment if type(alignment) is int and alignment > 0 else 32
        return Header(fields, *reader.tensors(alignment))


def leading_fields(start: bytes) -> dict[str, Any]:
    """Returns the fields in the start of a file. A model's shape comes before its vocabulary."""
    found = {}
    with contextlib.suppress(GgufError, struct.error, EOFError):
        for key, value in _HeaderReader(io.BytesIO(start), len(start)).fields():
            found[key] = value
    return found


def metadata(path: Path) -> dict[str, Any]:
    """Returns all fields but long ones, such as the vocabulary. It raises GgufError or OSError."""
    with _reading(path) as reader:
        return dict(reader.fields())


def model_number(fields: Mapping[str, Any], name: str) -> float:
    """Returns a number of the model's architecture, averaged over its layers, or else 0."""
    value = fields.get(f"{fields.get('general.architecture')}.{name}")
    values = value if isinstance(value, list) and value else [value]
    numbers = [it for it in values if type(it) is int and 0 <= it < 1 << 32]
    return sum(numbers) / len(values) if len(numbers) == len(values) else 0


def check_length(path: Path) -> None:
    """Raises GgufError if the file ends before its last tensor does, or OSError."""
    header(path).check_length(path.stat().st_size)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator["_HeaderReader"]:
    if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would hang.
        raise GgufError("is not a regular file")
    with path.open("rb") as file:
        try:
            yield _HeaderReader(file, os.fstat(file.fileno()).st_size)
        except (struct.error, EOFError):
            raise GgufError("ends in the middle of its header") from None


class _HeaderReader:
    def __init__(self, file: BinaryIO, size: int) -> None:
        if file.read(4) != b"GGUF":
            raise GgufError("is not a GGUF file")
        self._file = file
        self._size = size
        self._strings_left = MAX_STRINGS
        self._room = MAX_KEPT_BYTES
        version = self._number(_UINT32)
        if version not in (2, 3):
            raise GgufError(f"has GGUF version {version}, or another byte order")
        self._tensors, self._fields = self._number(_UINT64), self._number(_UINT64)
        if max(self._fields, self._tensors) > MAX_FIELDS:
            raise GgufError(
                f"claims {self._fields:,} header fields and {self._tensors:,} tensors, "
                f"and the limit is {MAX_FIELDS:,} of each"
            )

    def fields(self) -> Iterator[tuple[str, Any]]:
        pairs = ((self._text(), self._value(self._number(_UINT32))) for _ in range(self._fields))
        return ((key, value) for key, value in pairs if key and value is not None)

    def tensors(self, alignment: int) -> tuple[int, int]:
        """Returns how many values the tensors have, and where they end. Read `fields` first."""
        values = end = 0
        for _ in range(self._tensors):
            self._skip(self._number(_UINT64))  # This skips the tensor's name.
            if (dimensions := self._number(_UINT32)) > MAX_DIMENSIONS:
                raise GgufError(f"has a tensor of {dimensions:,} dimensions")
            count = math.prod(self._number(_UINT64) for _ in range(dimensions))
            kind, offset = self._number(_UINT32), self._number(_UINT64)
            end = max(end, offset + count * _BYTES_IN_256.get(kind, 32) // 256)
            values += count
        return values, end and end + -(-self._file.tell() // alignment) * alignment

    def _value(self, kind: int) -> Any:
        if kind == _ARRAY:
            return self._array(self._number(_UINT32), self._number(_UINT64))
        return self._text() if kind == _STRING else self._number(kind)

    def _array(self, kind: int, count: int) -> list[Any] | None:
        if kind == _ARRAY:
            raise GgufError("has an array of arrays in its header, which llama.cpp does not read")
        if kind == _STRING:
            self._skip_strings(count)
            return None
        layout = _layout(kind)
        if count > LONGEST_KEPT_ARRAY:
            self._skip(count * layout.size)
            return None
        self._keep(count * _BYTES_FOR_AN_ITEM)
        return [item for (item,) in layout.iter_unpack(self._read(count * layout.size))]

    def _skip_strings(self, count: int) -> None:
        self._strings_left -= count
        if self._strings_left < 0:
            raise GgufError(f"claims more than {MAX_STRINGS:,} strings")
        unpack, read = _NUMBERS[_UINT64].unpack, self._file.read
        for _ in range(count):
            (length,) = unpack(read(8))
            if length > 256:
                self._skip(length)
            elif len(read(length)) < length:  # Reading a short string is quicker than seeking.
                raise EOFError

    def _text(self) -> str | None:
        length = self._number(_UINT64)
        if length > LONGEST_TEXT:
            self._skip(length)
            return None
        self._keep(length)
        return self._read(length).decode(errors="replace")

    def _number(self, kind: int) -> Any:
        layout = _layout(kind)
        return layout.unpack(self._read(layout.size))[0]

    def _keep(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise GgufError(
                f"has over {MAX_KEPT_BYTES >> 20} MiB of header fields beside its vocabulary"
            )

    def _read(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise EOFError
        return data

    def _skip(self, size: int) -> None:
        if self._file.tell() + size > self._size:
            raise EOFError
        self._file.seek(size, os.SEEK_CUR)


def _layout(kind: int) -> struct.Struct:
    if kind not in _NUMBERS:
        raise GgufError(f"has a header field of the unknown type {kind}")
    return _NUMBERS[kind]
