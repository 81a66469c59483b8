# The weights take about 63 GB. If you have less GPU memory than that, add `--n-cpu-moe N` to keep
# some layers' experts in host RAM.
hf: ggml-org/gpt-oss-120b-GGUF
flags: |
  --jinja --reasoning-format auto -fa on
  --temp 1.0 --top-p 1.0
  -c 131072
  # Larger batches speed up the long prompts of coding agents.
  -b 2048 -ub 2048
healthCheckTimeout: 600 # Reading this much from disk takes a while.
unloadTimeout: 30 # Freeing the memory is slow too.
