"""Gives a build an empty model, to read what it logs only as it begins a load. It blocks."""

import re
import struct
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from launcher.backends import tools

_MODELS_VARIABLE = re.compile(r"LLAMA_ARG_(?!LOG_VERBOSITY|RPC)")
# The model has the first key and nothing else, so its load fails at once for lack of the second.
_ONLY_KEY, _MISSING_KEY = "general.architecture", "llama.context_length"
_EMPTY_MODEL = struct.pack(
    "<4sIQQQ20sIQ5s27x", b"GGUF", 3, 0, 1, 20, _ONLY_KEY.encode(), 8, 5, b"llama"
)
_MOST_TRIES = 8
_TRY_AGAIN_FOR = 10  # This counts seconds.


def log_of(command: Sequence[str], environment: Mapping[str, str]) -> str:
    """Returns what a server prints until it finds that its model is empty. It opens no port.

    Newer builds log from a thread, and exit without waiting for it. On a busy machine any part of
    the log's end can then be lost, so a log that stops short of the failure is asked for again.
    """
    # A model's variables could have it download weights, or load real ones.
    environment = {k: v for k, v in environment.items() if not _MODELS_VARIABLE.match(k)}
    logs, deadline = [], time.monotonic() + _TRY_AGAIN_FOR
    with tempfile.TemporaryDirectory() as folder:
        (model := Path(folder, "empty.gguf")).write_bytes(_EMPTY_MODEL)
        for attempt in range(_MOST_TRIES):
            flags = "-m", str(model), "--host", f"{folder}/{attempt}.sock", "-fit", "off"
            result = tools.run([*command, *flags], environment)
            logs.append(result.stdout + result.stderr)
            if _MISSING_KEY in logs[-1] or time.monotonic() > deadline:
                break
    return max(logs, key=len)


def is_logged_in_full(command: Sequence[str], environment: Mapping[str, str]) -> bool:
    """Tells whether the loader's own lines show. They quote the model's keys on any build."""
    return _ONLY_KEY in log_of(command, environment)
