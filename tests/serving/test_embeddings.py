"""Embeddings from a real llama-server: null fields, `dimensions` and Ollama's `truncate`."""

import base64
import math
import struct

import pytest

from launcher.proxy.truncate_texts import _special_ending
from tests.support.scripted_gguf import write_scripted_gguf

EMBEDS = "--embeddings --pooling mean"


@pytest.fixture
def embedder(server, tmp_path):
    """Its weights are random, so that each text has a vector of its own."""
    write_scripted_gguf(model := tmp_path / "random.gguf", [], seed=1)

    def entry(flags=EMBEDS, binary=server):
        return {"cmd": f"{binary} -m {model} --port ${{PORT}} -t 1 -np 1 -c 512 {flags}"}

    return entry


def test_nulls_and_dimensions(launch, embedder, each_server):
    launcher = launch({"models": {"e": embedder(binary=each_server)}})

    def ask(path="/v1/embeddings", **fields):
        return launcher.post(path, {"model": "e", "input": ["one", "two"], **fields})

    whole = ask(encoding_format=None, dimensions=None, user=None)
    assert (whole.status, whole.fixups, ask().fixups) == (200, ["embedding-fields"], [])
    start = whole.json["data"][1]["embedding"][:8]
    expected = pytest.approx([it / math.hypot(*start) for it in start], abs=1e-3)

    short = ask(dimensions=8)
    assert short.json["data"][1]["embedding"] == expected
    assert short.json["usage"] == whole.json["usage"]
    assert launcher.rows()[0]["tokens"]["input_tokens"] == whole.json["usage"]["prompt_tokens"]
    packed = ask(dimensions=8, encoding_format="base64").json["data"][1]["embedding"]
    assert list(struct.unpack("<8f", base64.b64decode(packed))) == expected
    assert ask("/v/embeddings", dimensions=8).json[1]["embedding"][0] == expected
    assert ask("/api/embed", dimensions=8).json["embeddings"][1] == expected

    for path in ("/v1/embeddings", "/api/embed"):
        for bad in (-1, 65, 1.5, "8", True):
            refusal = ask(path, dimensions=bad)
            assert (refusal.status, "dimensions: " in refusal.text) == (400, True)
    assert (ask(dimensions=0).status, ask(encoding_format=5).status) == (400, 400)


@pytest.mark.parametrize(
    ("flags", "limit"),
    [(f"{EMBEDS} -ub 128", 128), ("--embeddings --pooling last -ub 128", 511), (EMBEDS, 511)],
)
def test_ollama_cuts_a_long_text_to_what_the_server_takes(
    launch, embedder, each_recent_server, flags, limit
):
    launcher = launch({"models": {"e": embedder(flags, each_recent_server)}})

    def ask(texts, path="/api/embed", **fields):
        return launcher.post(path, {"model": "e", "input": texts, **fields})

    long = "abcdefg" * 200
    cut = ask(["short", long])
    assert cut.headers["X-Llama-Launcher-Truncated"] == f"input[1]={limit}"
    assert launcher.rows()[0]["metadata"]["truncated"] == f"input[1]={limit}"
    steps = launcher.get(f"/api/captures/{launcher.rows()[0]['id']}/changes").json["steps"]
    assert steps[-1]["name"] == "truncate"

    fitting = ask(long[: limit - 1])  # The tokeniser adds a token.
    assert "X-Llama-Launcher-Truncated" not in fitting.headers
    assert fitting.json["prompt_eval_count"] == limit
    assert cut.json["embeddings"][1] == pytest.approx(fitting.json["embeddings"][0], abs=1e-2)
    assert ask([[5] * 600]).json["prompt_eval_count"] == limit
    assert len(ask(None, "/api/embeddings", prompt=long).json["embedding"]) == 64
    assert ask(long, truncate=False).status == 400


def test_a_cut_text_keeps_its_closing_token():
    assert _special_ending([101, 7, 8, 102], special=[101, 102]) == [102]
    assert _special_ending([1, 7, 8], special=[1]) == []
