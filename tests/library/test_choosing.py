"""Which file a name means, and which quantisation suits a machine."""

import pytest

from launcher.errors import ApiError
from launcher.library.hub import choice, references
from launcher.library.hub.choice import RemoteFile
from launcher.library.hub.references import Reference
from launcher.library.sizing import Room
from launcher.quantities import GIB

QWEN = Reference("unsloth/Qwen3-30B-A3B-GGUF")
SIZES = {
    "Qwen3-30B-A3B-UD-IQ1_S.gguf": 8.4,
    "Qwen3-30B-A3B-Q2_K.gguf": 10.5,
    "Qwen3-30B-A3B-Q3_K_M.gguf": 13.7,
    "Qwen3-30B-A3B-UD-Q4_K_XL.gguf": 16.5,
    "Qwen3-30B-A3B-Q4_K_M.gguf": 17.3,
    "Qwen3-30B-A3B-Q6_K.gguf": 23.4,
    "Qwen3-30B-A3B-Q8_0.gguf": 30.3,
    "BF16/Qwen3-30B-A3B-BF16-00001-of-00002.gguf": 46.3,
    "BF16/Qwen3-30B-A3B-BF16-00002-of-00002.gguf": 10.6,
    "Q5_K_M/Qwen3-30B-A3B-Q5_K_M-00001-of-00002.gguf": 1,  # Its other shard is not uploaded yet.
    "imatrix_unsloth.gguf": 0.1,
    "stray-Q8_0.gguf": 0.5,
}


def offered(sizes):
    return choice.variants((RemoteFile(k, int(v * GIB), "") for k, v in sizes.items()), True)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (" a/b ", "a/b"),
        ("a/b:latest", "a/b"),
        ("hf.co/a/b.c:Q4_K_M", "a/b.c:Q4_K_M"),
        ("hf://a/b", "a/b"),
        ("https://huggingface.co/a/b/", "a/b"),
        ("https://www.huggingface.co/a/b?local-app=llama.cpp#files", "a/b"),
        ("huggingface.co/a/b/tree/main/Q8_0", "a/b:Q8_0"),
        ("https://huggingface.co/a/b/blob/main/x%20y.gguf", "a/b:x y.gguf"),
        ("https://huggingface.co/a/b/resolve/v2/d/x.gguf?download=true", "a/b@v2:d/x.gguf"),
        ("https://huggingface.co/a/b/tree/refs%2Fpr%2F1", "a/b@refs%2Fpr%2F1"),
        ("https://huggingface.co/a/b?show_file_info=x.gguf", "a/b:x.gguf"),
        ("http://mirror.lan:8000/a/b", "a/b"),
    ],
)
def test_a_name_is_read_as_it_is_pasted(text, meaning):
    reference = references.parse(text, "http://mirror.lan:8000/")
    assert (str(reference), references.parse(meaning)) == (meaning, reference)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "b",
        "a/b/c",
        "../b",
        "a/b--c",
        "a/b:\n1",
        "https://example.com/a/b",
        "hf.co///[",
        "a/b:${X}",
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ApiError, match="write USER/REPO"):
        references.parse(text)


@pytest.mark.parametrize(
    ("ram", "gpus", "tag", "reason"),
    [
        (128, [], "Q8_0", "the best that fits in the 112.0 GiB of RAM"),
        (64, [24], "Q4_K_M", "fits in the 21.0 GiB of GPU memory"),
        (64, [24, 12], "Q6_K", "GPU memory"),
        (64, [16], "Q4_K_M", "runs partly on the CPU"),
        (16, [], "Q2_K", "RAM"),
    ],
)
def test_the_best_that_fits_is_chosen_with_the_reason(ram, gpus, tag, reason):
    room = Room.of(ram * GIB, [it * GIB for it in gpus])
    chosen, why = choice.best(offered(SIZES), QWEN, room, lambda _: 3 * GIB)
    assert (chosen.quantisation, reason in why) == (tag, True), why


def test_where_nothing_fits_the_error_says_how_to_insist():
    with pytest.raises(ApiError, match=f"needs 11.4 GiB, of 6.0 GiB.* pull {QWEN}:UD-IQ1_S"):
        choice.best(offered(SIZES), QWEN, Room.of(8 * GIB, []), lambda _: 3 * GIB)


@pytest.mark.parametrize(
    ("tag", "file"),
    [
        ("q4_k_m", "Qwen3-30B-A3B-Q4_K_M.gguf"),
        ("Q4_K_XL", "Qwen3-30B-A3B-UD-Q4_K_XL.gguf"),
        ("Q8_0", "Qwen3-30B-A3B-Q8_0.gguf"),
        ("stray-Q8_0.gguf", "stray-Q8_0.gguf"),
        (
            "BF16/Qwen3-30B-A3B-BF16-00002-of-00002.gguf",
            "BF16/Qwen3-30B-A3B-BF16-00001-of-00002.gguf",
        ),
    ],
)
def test_a_tag_means_one_file_and_is_pinned_to_it(tag, file):
    variants = offered(SIZES)
    chosen = choice.named(variants, Reference(QWEN.repository, tag))
    pinned = choice.pinned(variants, chosen, QWEN)
    assert (chosen.name, choice.as_llama_server_would(variants, pinned)) == (file, chosen)


def test_f16_is_not_bf16_and_a_model_in_two_forms_counts_once():
    names = "m-bf16", "m-f16", "m-f16-00001-of-00002", "m-f16-00002-of-00002"
    variants = offered({f"{it}.gguf": 1 for it in names})
    assert choice.named(variants, Reference("a/m", "F16")).name == "m-f16.gguf"
