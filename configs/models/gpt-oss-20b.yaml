# Each file in this folder is one model, named after the file. To serve them all, run:
#   llama-launcher serve -config-dir configs/models

# The weights take about 12 GB. llama-server downloads them on the first request.
hf: ggml-org/gpt-oss-20b-GGUF
flags: |
  --jinja --reasoning-format auto -fa on
  # This is the sampling that OpenAI recommends for gpt-oss.
  --temp 1.0 --top-p 1.0
  -c 65536
aliases: [gpt-oss]
