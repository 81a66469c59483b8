"""GGUF headers that claim a lot, under a cap on memory and CPU time."""

import os
import struct

import pytest

from launcher.library import naming
from launcher.library.headers import GgufFile
from launcher.llama import gguf
from tests.support.capped import capped
from tests.support.gguf_bytes import ARRAY, STRING, UINT8, UINT32, array, field, header, string

HUGE = (1 << 64) - 1
LAST = field("last", UINT32, struct.pack("<I", 7))


def write(path, *pieces):
    """A number stands for that many zeros, which take no room on the disk."""
    with path.open("wb") as file:
        for piece in pieces:
            file.write(piece) if isinstance(piece, bytes) else file.seek(piece, os.SEEK_CUR)
        file.truncate()
    return path


def text_of(length):
    return field("a", STRING, struct.pack("<Q", length)), length


@pytest.mark.parametrize(
    ("pieces", "cause"),
    [
        ([header(HUGE), 1 << 32], "the limit is 65,536"),
        ([header(0, tensors=HUGE), 1 << 32], "the limit is 65,536"),
        ([header(1), struct.pack("<Q", HUGE)], "ends in the middle"),
        ([header(1), text_of(HUGE)[0]], "ends in the middle"),
        ([header(1), array("a", UINT32, HUGE)], "ends in the middle"),
        ([header(1), array("a", STRING, 1, struct.pack("<Q", HUGE))], "ends in the middle"),
        ([header(1), array("a", STRING, HUGE), 1 << 32], "more than 4,194,304 strings"),
        ([header(2), *(array("a", STRING, 3 << 20), 24 << 20) * 2], "more than 4,194,304 strings"),
        ([header(1), array("a", ARRAY, 1, struct.pack("<IQ", ARRAY, 1) * 9999)], "array of arrays"),
        ([header(1), array("a", 99, 0)], "unknown type 99"),
        ([header(2000), *text_of(gguf.LONGEST_TEXT) * 2000], "over 32 MiB"),
        ([header(2000), *(array("a", UINT8, 4096), 4096) * 2000], "over 32 MiB"),
        ([header(0, tensors=1), string("t"), struct.pack("<I", 1 << 31), 1 << 32], "dimensions"),
    ],
)
@capped
def test_a_header_past_a_limit_is_refused_with_the_cause(tmp_path, pieces, cause):
    with pytest.raises(gguf.GgufError, match=cause):
        gguf.check_length(write(tmp_path / "m.gguf", *pieces))


@pytest.mark.parametrize(
    "pieces",
    [
        text_of(1 << 32),
        (array("a", UINT32, 1 << 30), 1 << 32),
        (array("a", STRING, gguf.MAX_STRINGS), gguf.MAX_STRINGS * 8),
    ],
)
@capped
def test_a_long_value_is_stepped_over(tmp_path, pieces):
    assert gguf.metadata(write(tmp_path / "m.gguf", header(2), *pieces, LAST)) == {"last": 7}


@capped
def test_as_many_fields_as_are_allowed_are_read(tmp_path):
    fields = (field(f"f{n}", STRING, string("value")) for n in range(gguf.MAX_FIELDS))
    path = write(tmp_path / "m.gguf", header(gguf.MAX_FIELDS), *fields)
    assert len(gguf.metadata(path)) == gguf.MAX_FIELDS


def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "m.gguf")
    with pytest.raises(gguf.GgufError, match="not a regular file"):
        gguf.metadata(tmp_path / "m.gguf")


@capped
def test_a_great_many_models_of_one_name_are_told_apart(tmp_path):
    models = [GgufFile(tmp_path / str(n) / "same/m.gguf", {}, 0, 0) for n in range(30_000)]
    assert len(naming.name_models(models, {})) == 30_000
