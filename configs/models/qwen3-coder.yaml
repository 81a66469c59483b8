# Qwen3-Coder 30B-A3B takes about 19 GB at this quantisation.
hf: unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M
# In a mapping of flags, `true` gives a bare flag, and `on` stays the word "on".
flags:
  jinja: true
  fa: on
  ctx-size: 65536
  temp: 0.7
  top-p: 0.8
  top-k: 20
  repeat-penalty: 1.05
aliases: [qwen]
