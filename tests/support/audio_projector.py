"""Writes a tiny random audio projector, with which a real llama-server transcribes."""

import gguf
import numpy as np

from tests.support.scripted_gguf import WIDTH

MEL_BINS, POSITIONS, INNER = 128, 1500, 32


def write_audio_projector(path):
    writer, random = gguf.GGUFWriter(path, "clip"), np.random.default_rng(0)
    writer.add_bool("clip.has_audio_encoder", True)
    writer.add_string("clip.projector_type", "qwen2a")
    numbers = {"num_mel_bins": MEL_BINS, "projection_dim": WIDTH, "block_count": 1}
    numbers |= {"embedding_length": INNER, "feed_forward_length": INNER, "attention.head_count": 1}
    for name, value in numbers.items():
        writer.add_uint32(f"clip.audio.{name}", value)
    writer.add_float32("clip.audio.attention.layer_norm_epsilon", 1e-6)

    def add(name, *shape, kind=np.float32):
        writer.add_tensor(name, random.normal(0, 0.2, shape).astype(kind))

    for layer, inputs in ((1, MEL_BINS), (2, INNER)):
        add(f"a.conv1d.{layer}.weight", INNER, inputs, 3, kind=np.float16)
        add(f"a.conv1d.{layer}.bias", INNER, 1)
    add("a.position_embd.weight", POSITIONS, INNER)
    for name in ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down"):
        add(f"a.blk.0.{name}.weight", INNER, INNER)
    for name in ("a.blk.0.ln1", "a.blk.0.ln2", "a.post_ln"):
        add(f"{name}.weight", INNER)
        add(f"{name}.bias", INNER)
    for name in ("attn_q", "attn_v"):
        add(f"a.blk.0.{name}.bias", INNER)
    add("mm.a.fc.weight", WIDTH, INNER)
    add("mm.a.fc.bias", WIDTH)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
