"""Writes the text of a first config."""

import json
import re
from collections.abc import Iterator

from launcher.library.scan import GgufFile, Library

CHAT_CONTEXT = 32768
EMBEDDING_CONTEXT = 2048
_PLAIN = re.compile(r"([a-zA-Z/]|--?[a-z])[\w./-]*", re.ASCII)
_MEANS_SOMETHING_ELSE = re.compile("null|true|false|on|off|yes|no", re.IGNORECASE)
_HEAD = """\
# llama-launcher's config. `llama-launcher doctor` checks it, and `llama-launcher serve` runs it.

# `llama-launcher backend list` shows the builds of llama-server, and their devices.
backend: {backend}

# Keeps as many models loaded as fit in memory.
routing:
  router: {{use: memory}}

# Before you listen on the network, put a key in this file, beside the config.
# apiKeysFile: api-keys

# -c is the context size. Coding agents want all that the model and the memory allow.
models:
"""


def text(library: Library, backend: str) -> str:
    models = (line for name, it in library.named().items() for line in _model(name, it, library))
    return _HEAD.format(backend=backend) + "".join(f"{line}\n" for line in models)


def _model(name: str, model: GgufFile, library: Library) -> Iterator[str]:
    trained = model.number("context_length")
    context = CHAT_CONTEXT if model.kind == "chat" else EMBEDDING_CONTEXT
    context = min(trained or context, context)
    if model.kind == "chat":
        flags = ["--jinja", "-c", str(context)]
    else:
        # Such a model must take each text in one batch.
        flags = [word for flag in ("-c", "-b", "-ub") for word in (flag, str(context))]
        flags.insert(0, "--rerank" if model.kind == "rerank" else "--embeddings")
        if model.kind == "embedding" and not model.number("pooling_type"):
            flags += "--pooling", "mean"
    if projector := library.projector_of(model):
        flags += "--mmproj", str(projector.path)
    written = f"[{', '.join(map(_quoted, flags))}]" if projector else " ".join(flags)
    yield f"  {_quoted(name)}:"
    yield f"    model: {_quoted(str(model.path))}"
    yield f"    flags: {written}" + (f"  # trained for {trained}" if trained > context else "")


def _quoted(word: str) -> str:
    is_plain = _PLAIN.fullmatch(word) and not _MEANS_SOMETHING_ELSE.fullmatch(word)
    return word if is_plain else json.dumps(word, ensure_ascii=False)
