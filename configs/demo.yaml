# `make demo` serves one tiny real model in two precisions. Asking for one swaps the other out.
# A relative path starts from this file.

models:
  smol:
    name: SmolLM2 135M
    model: ../.cache/models/smollm2-135m-f16.gguf
    flags: --jinja -c 8192 --temp 0.2 -n 256

  smol-q8:
    name: SmolLM2 135M, 8-bit
    model: ../.cache/models/smollm2-135m-q8_0.gguf
    flags: {jinja: true, c: 8192, temp: 0.2, n: 256} # These are the same flags, as a mapping.
    ttl: 300 # Unload it after five idle minutes.
