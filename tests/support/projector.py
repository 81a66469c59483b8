"""Writes a tiny random projector for a scripted model, and pictures for it to look at."""

import base64
import struct

import gguf
import numpy as np

from tests.support.scripted_gguf import WIDTH

SIDE, PATCH, INNER = 32, 4, 32


def write_projector(path):
    writer, random = gguf.GGUFWriter(path, "clip"), np.random.default_rng(0)
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string("clip.projector_type", "gemma3")
    writer.add_bool("clip.use_gelu", True)
    numbers = {"image_size": SIDE, "patch_size": PATCH, "projection_dim": WIDTH, "block_count": 1}
    numbers |= {"embedding_length": INNER, "feed_forward_length": INNER, "attention.head_count": 1}
    for name, value in numbers.items():
        writer.add_uint32(f"clip.vision.{name}", value)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for name in ("mean", "std"):
        writer.add_array(f"clip.vision.image_{name}", [0.5] * 3)
    shapes = {
        "v.patch_embd": (INNER, 3, PATCH, PATCH),
        "v.position_embd": ((SIDE // PATCH) ** 2, INNER),
        "mm.input_projection": (INNER, WIDTH),
    }
    matrices = ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down")
    shapes |= {f"v.blk.0.{name}": (INNER, INNER) for name in matrices}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.2, shape).astype(np.float32))
    for name in ("v.blk.0.ln1", "v.blk.0.ln2", "v.post_ln", "mm.soft_emb_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(INNER, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def picture(shade):
    """Returns a message part with a grey bitmap."""
    pixels = bytes([shade]) * 3 * SIDE * SIDE
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, SIDE, SIDE, 1, 24)
    url = f"data:image/bmp;base64,{base64.b64encode(header + pixels).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
