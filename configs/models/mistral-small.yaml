# Mistral Small 3.2 24B takes about 14 GB at this quantisation. Its template requires turns to
# alternate. The launcher finds that out by itself, so nothing here needs to say so.
hf: unsloth/Mistral-Small-3.2-24B-Instruct-2506-GGUF:Q4_K_M
flags:
  - --jinja
  - -fa on
  - -c 32768
  - --temp 0.15
aliases: [mistral]
