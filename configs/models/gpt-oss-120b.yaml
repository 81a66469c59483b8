# About 63 GB of weights. With less GPU memory than that, keep some layers' experts in host RAM
# by adding `--n-cpu-moe N`.
hf: ggml-org/gpt-oss-120b-GGUF
flags: |
  --jinja --reasoning-format auto -fa on
  --temp 1.0 --top-p 1.0
  -c 131072
  # Larger batches speed up the long prompts of coding agents.
  -b 2048 -ub 2048
healthCheckTimeout: 600 # reading this much from disk takes a while
unloadTimeout: 30 # and so does freeing it
