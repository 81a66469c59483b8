"""A damaged GGUF header gives a message, or values that its readers can take."""

import contextlib
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.library import sizing
from launcher.library.folders import ModelFolders
from launcher.library.headers import Headers
from launcher.llama import gguf, kv_cache
from launcher.memory import estimates
from launcher.memory.pools import HOST, Pools
from launcher.process.command import Command
from tests.support import gguf_bytes as raw

POOLS = Pools()
NAMES = [
    *("general.architecture", "general.type", "general.alignment", "llama.pooling_type"),
    *("llama.block_count", "llama.context_length", "llama.embedding_length"),
    *("llama.attention.head_count", "llama.attention.head_count_kv", "llama.attention.key_length"),
]
VALUES = st.one_of(
    st.sampled_from(["llama", "clip", "", "7"]).map(lambda it: (raw.STRING, raw.string(it))),
    st.tuples(
        st.sampled_from([raw.UINT32, raw.INT32, raw.FLOAT32]), st.binary(min_size=4, max_size=4)
    ),
    st.floats().map(lambda it: (raw.FLOAT64, struct.pack("<d", it))),
    st.just((raw.BOOL, b"\1")),
    st.binary(max_size=3).map(lambda it: (raw.ARRAY, struct.pack("<IQ", raw.UINT8, len(it)) + it)),
)


def read_in_every_way(path):
    with contextlib.suppress(gguf.GgufError):
        gguf.check_length(path)
    models = (folders := ModelFolders(Headers())).scan([path])
    found = folders.last_scan
    assert len(found.files) + len(found.skipped) == 1
    for file in (it.file for it in models.values()):
        cache, room = kv_cache.of(file.fields), sizing.Room.of(1 << 34, [])
        assert sizing.choose_context(file.trained_context, file.size, cache, room) > 0
        assert isinstance(file.quantisation, str)
    amounts = estimates.estimate(Command(("server", "-m", str(path))), POOLS)
    assert found.skipped if amounts is None else amounts[HOST] > 0


@pytest.fixture
def real(scripted):
    path = Path(scripted("Hi."))
    return path, path.read_bytes()[:10_000]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 700) | st.integers(0, 9999), st.binary(max_size=8))))
def test_a_real_header_with_any_bytes_changed(real, changes):
    path, data = real[0], bytearray(real[1])
    for at, written in changes:
        data[at : at + len(written)] = written
    path.write_bytes(data)
    read_in_every_way(path)


def write_fields(path, fields):
    fields = {"general.architecture": (raw.STRING, raw.string("llama"))} | fields
    written = (raw.field(name, *value) for name, value in fields.items())
    path.write_bytes(raw.header(len(fields)) + b"".join(written))
    return path


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(NAMES), VALUES))
def test_fields_of_any_type(tmp_path, fields):
    read_in_every_way(write_fields(tmp_path / "m.gguf", fields))


def test_a_tiny_fraction_of_a_head_does_not_overflow_the_estimate(tmp_path):
    fields = dict.fromkeys(NAMES[4:7], (raw.UINT32, struct.pack("<I", 4096)))
    fields["llama.attention.head_count"] = raw.FLOAT64, struct.pack("<d", 5e-324)
    read_in_every_way(write_fields(tmp_path / "m.gguf", fields))


def test_a_shard_finds_its_first_though_its_number_is_in_the_name_too(tmp_path):
    for number in (1, 2):
        write_fields(tmp_path / f"run00002-0000{number}-of-00002.gguf", {})
    write_fields(tmp_path / "odd-00001-of-00000.gguf", {})
    folders = ModelFolders(Headers())
    assert ([*folders.scan([tmp_path])], folders.last_scan.skipped) == (["odd", "run00002"], {})
