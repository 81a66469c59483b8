"""Writes a tiny GGUF model that answers every prompt with a word and a tool call.

Its attention and feed-forward weights are zero, so each token alone picks the next one. A build
must still run the usual kernels on it, and one that computes wrongly says something else.
"""

import struct
from collections.abc import Sequence
from pathlib import Path

WORD, TOOL, ARGUMENTS = "Ready.", "report", {"state": "sound"}
_PIECES = (
    *(WORD, "\n<tool_call>", '\n{"name": "report", '),
    *('"arguments": {"state": "sound"}}', "\n</tool_call>"),
)
_TEMPLATE = r"""
{%- if tools %}
    {{- '<|im_start|>system\nCall a tool as <tool_call>\n' }}
    {{- '{"name": ..., "arguments": ...}\n</tool_call>\n<tools>\n' }}
    {%- for tool in tools %}{{- tool | tojson }}{{- '\n' }}{%- endfor %}
    {{- '</tools><|im_end|>\n' }}
{%- endif %}
{%- for turn in messages %}
    {{- '<|im_start|>' + turn.role + '\n' }}
    {%- if turn.role == 'tool' %}
        {{- '<tool_response>\n' + turn.content + '\n</tool_response>' }}
    {%- elif turn.content %}
        {{- turn.content }}
    {%- endif %}
    {%- for call in turn.tool_calls or [] %}
        {%- set given = call.function.arguments %}
        {%- if turn.content or not loop.first %}{{- '\n' }}{%- endif %}
        {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
        {{- given if given is string else given | tojson }}
        {{- '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\n' }}{%- endif %}
""".strip()
_WIDTH, _END, _ALIGNMENT = 64, 2, 32
_NORMAL, _UNKNOWN, _CONTROL, _BYTE = 1, 2, 3, 6  # These are GGUF's kinds of token.
_SQUARE = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
_Value = str | bool | int | float | Sequence[str] | Sequence[int] | Sequence[float]


def write(path: Path) -> None:
    tokens = [("<unk>", _UNKNOWN), ("<s>", _CONTROL), ("</s>", _CONTROL)]
    tokens += [*((f"<0x{byte:02X}>", _BYTE) for byte in range(256)), ("▁", _NORMAL)]
    first = len(tokens)
    tokens += [(piece.replace(" ", "▁"), _NORMAL) for piece in _PIECES]
    fields: dict[str, _Value] = {
        "general.architecture": "llama",
        "llama.block_count": 1,
        "llama.context_length": 8192,
        "llama.embedding_length": _WIDTH,
        "llama.feed_forward_length": _WIDTH,
        "llama.attention.head_count": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [text for text, _ in tokens],
        "tokenizer.ggml.token_type": [kind for _, kind in tokens],
        "tokenizer.ggml.scores": [0.0] * len(tokens),
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": _END,
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.chat_template": _TEMPLATE,
    }
    # A token's embedding says how far the reply has come, and the output maps that to the next.
    steps = {first + step: step for step in range(len(_PIECES))}
    embedding = [_row(steps.get(token, -1) + 1, 1) for token in range(len(tokens))]
    steps[_END] = len(_PIECES)
    output = [_row(steps.get(token), 10) for token in range(len(tokens))]
    tensors = {"token_embd": embedding, "output": output}
    tensors |= {f"blk.0.{name}": [_row(None, 0)] * _WIDTH for name in _SQUARE}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[name] = [struct.pack("<f", 1) * _WIDTH]

    header, data = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(fields)), b""
    for name, value in fields.items():
        kind, encoded = _encoded(value)
        header += _encoded(name)[1] + struct.pack("<I", kind) + encoded
    for name, rows in tensors.items():
        header += _encoded(f"{name}.weight")[1]
        header += struct.pack("<IQQIQ", 2, _WIDTH, len(rows), 0, len(data))
        data += b"".join(rows)
    path.write_bytes(header + bytes(-len(header) % _ALIGNMENT) + data)


def _row(place: int | None, value: float) -> bytes:
    return struct.pack(f"<{_WIDTH}f", *(value * (it == place) for it in range(_WIDTH)))


def _encoded(value: _Value) -> tuple[int, bytes]:
    """Returns GGUF's number for the value's type, and its bytes."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, bool):
        return 7, struct.pack("<?", value)
    if isinstance(value, int):
        return 4, struct.pack("<I", value)
    if isinstance(value, float):
        return 6, struct.pack("<f", value)
    kind = 5 if isinstance(value[0], int) else _encoded(value[0])[0]  # Token kinds are signed.
    return 9, struct.pack("<IQ", kind, len(value)) + b"".join(_encoded(it)[1] for it in value)
