# This is an embedding model, for /v1/embeddings. It is small enough for the CPU.
hf: ggml-org/embeddinggemma-300M-GGUF
backend: cpu
# An input must fit in one batch, so the batch is as large as the context.
flags: --embeddings -c 2048 -b 2048 -ub 2048
aliases: [embed]
ttl: 600
