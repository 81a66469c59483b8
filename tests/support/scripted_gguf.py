"""Write a tiny GGUF that answers every prompt with one fixed reply.

A real llama-server loads it in milliseconds, so its real template engine, tool-call
parser, streaming and slot cache can be tested with exact expected output.

    scripted_gguf.py OUT.gguf [--template FILE.jinja] [--sliding-window N | --hybrid] [PIECE...]

Each PIECE is one generated token; with none, the reply is empty. Prompts are tokenised a
byte at a time, so prefill gets slow past some 10 KB. --sliding-window gives it gpt-oss's kind of
cache, and --hybrid a recurrent layer, whose state cannot be wound back, as in Qwen3.5.
Needs the PyPI packages gguf and numpy.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import gguf
import numpy as np

WIDTH = 64  # one embedding dimension per step of the reply
EOS = 2
ATTENTION = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (WIDTH, WIDTH))
FEED_FORWARD = dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), (WIDTH, WIDTH))
CONVOLUTION = {
    "shortconv.conv": (WIDTH, 3),
    "shortconv.in_proj": (3 * WIDTH, WIDTH),
    "shortconv.out_proj": (WIDTH, WIDTH),
}


def write_scripted_gguf(
    path: Path,
    pieces: Sequence[str],
    template: str | None = None,
    sliding_window: int = 0,
    hybrid: bool = False,
    seed: int | None = None,
    after_a_tab: str = "",
) -> None:
    """Attention and feed-forward weights are zero, so each token alone picks the next one.

    With a `seed` all weights are random instead, so that the whole prompt shapes the next token.
    A prompt that ends in a tab gets the reply `after_a_tab`, so a template can choose between two.
    """
    if len(pieces) >= WIDTH:
        raise ValueError(f"a reply takes at most {WIDTH - 1} pieces")
    if len(set(pieces)) < len(pieces) or any(len(piece) < 3 for piece in pieces):
        raise ValueError("pieces must differ from each other and be three characters or longer")

    kind = gguf.TokenType
    vocabulary = [("<unk>", kind.UNKNOWN), ("<s>", kind.CONTROL), ("</s>", kind.CONTROL)]
    vocabulary += [(f"<0x{byte:02X}>", kind.BYTE) for byte in range(256)]
    vocabulary.append(("▁", kind.NORMAL))
    reply = range(len(vocabulary), len(vocabulary) + len(pieces))
    # No merge leads to a piece of three or more characters, so prompts never contain one.
    vocabulary += [(piece.replace(" ", "▁"), kind.NORMAL) for piece in pieces]
    vocabulary += [(after_a_tab.replace(" ", "▁"), kind.NORMAL)] if after_a_tab else []

    embedding = np.zeros((len(vocabulary), WIDTH), np.float32)
    output = np.zeros_like(embedding)
    embedding[: reply.start, 0] = 1
    for step, token in enumerate(reply):
        output[token, step] = 10
        embedding[token, step + 1] = 1
    output[EOS, len(pieces)] = 10
    if after_a_tab:
        embedding[3 + ord("\t")] = np.eye(WIDTH)[-1]
        output[-1, -1], embedding[-1, len(pieces)] = 10, 1
    random = np.random.default_rng(seed)

    def weights(shape: tuple[int, ...]) -> np.ndarray:
        scale = 0 if seed is None else shape[-1] ** -0.5
        return (scale * random.standard_normal(shape)).astype(np.float32)

    if seed is not None:
        embedding = weights(embedding.shape)
        output[:] = 0
        output[3 + ord("a") : 3 + ord("z")] = 3 * weights((25, WIDTH))  # It says only letters.

    layers = 6 if sliding_window else 1  # only the sixth layer attends to the whole context
    layers += hybrid  # the first is then a recurrent one
    writer = gguf.GGUFWriter(path, "lfm2" if hybrid else "gemma3" if sliding_window else "llama")
    writer.add_name("scripted")
    writer.add_block_count(layers)
    writer.add_context_length(262144)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_head_count_kv([0, 1] if hybrid else 1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in vocabulary])
    writer.add_token_types([token_type for _, token_type in vocabulary])
    writer.add_token_scores([0.0] * len(vocabulary))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(EOS)
    writer.add_add_space_prefix(False)
    if template is not None:
        writer.add_chat_template(template)

    norms = ["attn_norm", "ffn_norm"]
    if sliding_window:
        writer.add_sliding_window(sliding_window)
        norms += ["attn_q_norm", "attn_k_norm", "post_attention_norm", "post_ffw_norm"]
    if hybrid:
        writer.add_shortconv_l_cache(3)

    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    last_norm = "token_embd_norm" if hybrid else "output_norm"
    writer.add_tensor(f"{last_norm}.weight", np.ones(WIDTH, np.float32))
    for layer in range(layers):
        is_recurrent = hybrid and layer == 0
        head_norms = ["attn_q_norm", "attn_k_norm"] if hybrid and not is_recurrent else []
        for name in norms + head_norms:
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
        for name, shape in (FEED_FORWARD | (CONVOLUTION if is_recurrent else ATTENTION)).items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", weights(shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def as_pieces(reply: str) -> list[str]:
    """Cuts a reply into pieces that the model can say, with no regard for its markup."""
    size, pieces, piece = max(7, len(reply) // (WIDTH - 4) + 1), [], ""
    for character in reply:
        piece += character
        if len(piece) >= size and piece not in pieces:
            pieces, piece = [*pieces, piece], ""
    return [*pieces[:-1], "".join(pieces[-1:]) + piece]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a tiny GGUF with one fixed reply.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--template", type=Path)
    parser.add_argument("--sliding-window", type=int, default=0)
    parser.add_argument("--hybrid", action="store_true")
    parser.add_argument("pieces", nargs="*")
    args = parser.parse_intermixed_args()
    template = args.template.read_text() if args.template else None
    write_scripted_gguf(args.out, args.pieces, template, args.sliding_window, args.hybrid)
