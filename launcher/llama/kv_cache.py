"""Works out from a model's header how much memory its context takes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from launcher.llama import arguments, gguf

_MOST_LAYERS = 4096
_BYTES_FOR_A_VALUE = {"f32": 4, "q8": 1.07, "q5": 0.75, "q4": 0.63, "iq4": 0.63}
# In these architectures every Nth layer sees the whole context, and the header need not say so.
_WINDOW_PERIODS = {"gpt-oss": 2, "gemma2": 2, "cohere2": 4, "gemma3n": 5, "gemma3": 6}
_SLOTS, _MICRO_BATCH = 4, 512  # A window's cache has room for llama-server's defaults of these.


class KvCache(NamedTuple):
    full: float  # A token takes these bytes in the layers that see the whole context.
    windowed: float  # And it takes these in the layers with a sliding window.
    window_cells: int

    def size(self, tokens: int, has_full_window: bool = False) -> int:
        in_window = tokens if has_full_window else min(tokens, self.window_cells)
        return int(tokens * self.full + in_window * self.windowed)


def of(fields: Mapping[str, Any], flags: Sequence[str] = ()) -> KvCache:
    """Errs on the large side: a layer counts as a full one unless the header shows otherwise."""
    architecture = fields.get("general.architecture")

    def number(name: str, default: float = 0) -> float:
        return gguf.model_number(fields, name) or default

    def of_layer(name: str, layer: int) -> int | None:
        value = fields.get(f"{architecture}.{name}")
        item = value[layer] if isinstance(value, list) and layer < len(value) else None
        return item if isinstance(item, int) and item >= 0 else None

    def head_bytes(suffix: str) -> float:
        total, usual = 0.0, number("embedding_length") / heads
        # Latent attention derives its values from its keys.
        for part in ("key",) if number("attention.key_length_mla") else ("key", "value"):
            kind = arguments.last(flags, f"-ct{part[0]}", f"--cache-type-{part[0]}")
            length = number(f"attention.{part}_length", usual)
            length = number(f"attention.{part}_length{suffix}", length)
            total += length * _BYTES_FOR_A_VALUE.get(kind.partition("_")[0], 2)
        return total

    heads, window = number("attention.head_count", 1), int(number("attention.sliding_window"))
    period = number("attention.sliding_window_pattern", _WINDOW_PERIODS.get(str(architecture), 1))
    interval = number("full_attention_interval", 1)
    layers = number("block_count") - number("attention.shared_kv_layers")
    by_window = {False: 0.0, True: 0.0}
    for layer in range(min(int(layers), _MOST_LAYERS)):
        if (layer + 1) % interval:  # A recurrent layer's state does not grow.
            continue
        own_heads = of_layer("attention.head_count_kv", layer)
        own_heads = (
            int(number("attention.head_count_kv", heads)) if own_heads is None else own_heads
        )
        slides = of_layer("attention.sliding_window_pattern", layer)
        by_window[bool(window and ((layer + 1) % period if slides is None else slides))] += (
            own_heads
        )
    full, windowed = by_window[False] * head_bytes(""), by_window[True] * head_bytes("_swa")
    return KvCache(full, windowed, window * _SLOTS + _MICRO_BATCH)
