"""Turns a model's `flags`, written as a string, a list or a mapping, into arguments."""

import json
from collections.abc import Iterator
from typing import Any

from launcher.config import argv, scalars

# These are llama-server's one-dash options of three letters or more. Any other needs its dash.
_SHORT = """Cbd Crb Crd cmoe cmoed cms cpent cram ctk ctkd ctv ctvd ctxcp dev devd dio fitc fitt hfd
    hff hffv hfr hfrd hfrv hft hfv kvo kvu lcd lcs lzm mmdev mmu ncffn ncmoe ncmoed ndio ngl ngld
    nkvo no-kvu nocb otd rea sps tbd"""
# These take `on` or `off`, so `true` alone would swallow the next argument.
_ON_OR_OFF = "fa flash-attn fit rea reasoning log-colors lzm lazy-mode"
# These are turned off by a `--no-` twin.
_NEGATABLE = """cache-idle-slots cache-prompt cont-batching context-shift direct-io escape jinja
    kv-offload kv-unified log-prefix log-timestamps mmap mmproj-auto mmproj-offload op-offload perf
    prefill-assistant repack skip-chat-parsing slots ui warmup webui agent cors-credentials
    log-jsonl models-autoload reasoning-preserve ui-mcp-proxy"""
_PLAIN_SWITCHES = """check-tensors cmoe cpu-moe embedding embeddings ignore-eos metrics mlock
    offline props rerank reranking special swa-full verbose"""
# These take one delimited value, where other flags are repeated.
_DELIMITERS = {
    **dict.fromkeys(("ts", "tensor-split", "dev", "device", "devd", "device-draft", "rpc"), ","),
    **dict.fromkeys(("fitt", "fit-target", "tags", "tools"), ","),
    "samplers": ";",
}
_LONGEST_NAME = 100
_LONG_NAMES = {"cb": "cont-batching", "dio": "direct-io", "kvo": "kv-offload", "kvu": "kv-unified"}


def to_arguments(flags: Any) -> list[str]:
    """Returns the arguments, or raises ValueError if the value is not a form of flags."""
    if isinstance(flags, dict):
        return [word for name, value in flags.items() for word in _entry(name, value)]
    if isinstance(flags, list):
        words: list[str] = []
        for item in flags:
            words += _item(item, previous="".join(words[-1:]))
        return words
    if isinstance(flags, str):
        return argv.split(flags)
    raise ValueError("expected a string, a list or a mapping, such as 'flags: -c 8192'")


def _item(item: Any, previous: str) -> list[str]:
    """Splits an item such as `-c 8192`, but keeps a value with spaces in it whole."""
    if isinstance(item, dict) and previous.endswith(("kwargs", "schema", "config")):
        return [json.dumps(item, ensure_ascii=False)]
    if isinstance(item, dict | list) or (isinstance(item, str) and item.startswith("-")):
        return to_arguments(item)
    return [] if item is None else [scalars.as_written(item)]


def _entry(key: str, value: Any) -> Iterator[str]:
    name = key.lstrip("-").replace("_", "-")
    if not name or len(key) > _LONGEST_NAME or len(key.split()) != 1:
        hint = "write one flag to a line, as in 'ctx-size: 8192'"
        raise ValueError(f"{key[:_LONGEST_NAME]!r} is no flag name; {hint}")
    is_short = (len(name) <= 2 and name != "ui") or name in _SHORT.split()
    flag = key if key.startswith("-") else ("-" if is_short else "--") + name
    long_name = _LONG_NAMES.get(name, name)
    negatable = long_name in _NEGATABLE.split()
    is_switch = negatable or name in _PLAIN_SWITCHES.split() or name.startswith("no-")
    switch = scalars.as_switch(value) if is_switch or isinstance(value, bool) else None
    if is_switch and (number := scalars.as_number(value)) in (0, 1):
        switch = bool(number)

    if isinstance(value, list) and name in _DELIMITERS:
        yield from (flag, _DELIMITERS[name].join(map(scalars.as_written, value)))
    elif isinstance(value, list):
        for each in value:
            yield from _entry(key, each)
    elif isinstance(value, dict):
        yield from (flag, json.dumps(value, ensure_ascii=False))
    elif name in _ON_OR_OFF.split() and (value is None or switch is not None):
        yield from (flag, "off" if switch is False else "on")
    elif value is None or switch:
        yield flag
    elif switch is None:
        yield from (flag, scalars.as_written(value))
    elif negatable:
        yield f"--no-{long_name}"
