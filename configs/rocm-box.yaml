# This is for an AMD machine with its own builds of llama.cpp. To see each build's devices, run:
#   llama-launcher backend list -config configs/rocm-box.yaml

# Every model that names no other backend uses this one, and refuses to start without a ROCm device.
backend: rocm
backends:
  rocm:
    binary: /opt/llama-rocm/bin/llama-server
    env: [HSA_OVERRIDE_GFX_VERSION=11.5.1] # For Strix Halo. Remove it if ROCm supports your GPU.
  vulkan:
    binary: /opt/llama-vulkan/bin/llama-server

maxWait: 60 # A busy model must give way to a waiting one after this many seconds.
healthCheckTimeout: 300
globalTTL: 3600

# Set keys before you listen on anything but loopback.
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

  # A model can also have its own command, as in llama-swap.
  devstral:
    cmd: |
      /opt/llama-rocm/bin/llama-server --port ${PORT}
      -m /srv/models/Devstral-Small-2507-Q4_K_M.gguf
      ${common} -c 65536
    env: [HSA_OVERRIDE_GFX_VERSION=11.5.1]
