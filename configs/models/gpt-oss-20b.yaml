# One model to a file, named after the file: llama-launcher serve -config-dir configs/models
# About 12 GB of weights. llama-server downloads them on the first request.
hf: ggml-org/gpt-oss-20b-GGUF
flags: |
  --jinja --reasoning-format auto -fa on
  # The sampling that OpenAI recommends for gpt-oss.
  --temp 1.0 --top-p 1.0
  -c 65536
aliases: [gpt-oss]
