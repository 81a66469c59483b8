"""Writes the text of a first config."""

import json
from collections.abc import Iterable
from pathlib import Path

_TEXT = """\
# llama-launcher's config. `llama-launcher doctor` checks it, and `llama-launcher serve` runs it.

# Every GGUF model under these folders is served. `llama-launcher list` shows them, and
# `llama-launcher set` changes one.
modelDirs:
{folders}
# `llama-launcher backend list` shows the builds of llama-server, and their devices.
backend: {backend}

# Keeps as many models loaded as fit in memory.
routing:
  router: {{use: memory}}

# Before you listen on the network, put a key in this file, beside the config.
# apiKeysFile: api-keys
"""


def text(folders: Iterable[Path], backend: str) -> str:
    items = "".join(f"  - {json.dumps(str(it), ensure_ascii=False)}\n" for it in folders)
    return _TEXT.format(folders=items, backend=backend)
