# An AMD box with its own builds of llama.cpp. To see the devices of each:
#   llama-launcher backend list -config configs/rocm-box.yaml

backend: rocm # for every model that names no other; with no ROCm device, they refuse to start
backends:
  rocm:
    binary: /opt/llama-rocm/bin/llama-server
    env: [HSA_OVERRIDE_GFX_VERSION=11.5.1] # Strix Halo; remove it for a GPU that ROCm knows
  vulkan:
    binary: /opt/llama-vulkan/bin/llama-server

maxWait: 60 # seconds before a busy model must yield to a waiting one
healthCheckTimeout: 300
globalTTL: 3600

# Needed before listening on anything but loopback.
# apiKeys: ["${env.LLAMA_LAUNCHER_KEY}"]

macros:
  common: --jinja -fa on

models:
  gpt-oss-120b:
    model: ~/models/gpt-oss-120b-mxfp4-00001-of-00003.gguf
    devices: [ROCm0]
    flags: ${common} --reasoning-format auto -c 131072
    unloadTimeout: 30

  qwen3-coder:
    model: ~/models/Qwen3-Coder-30B-A3B-Instruct-Q4_K_M.gguf
    backend: vulkan
    flags: ${common} -c 65536

  # llama-swap's style works beside the other.
  devstral:
    cmd: |
      /opt/llama-rocm/bin/llama-server --port ${PORT}
      -m /srv/models/Devstral-Small-2507-Q4_K_M.gguf
      ${common} -c 65536
    env: [HSA_OVERRIDE_GFX_VERSION=11.5.1]
