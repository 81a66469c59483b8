"""`cache list` shows the saved prompts, and `cache clear` deletes them."""

import json
from argparse import Namespace
from typing import Any
from urllib.parse import urlencode

from launcher.cli import tables
from launcher.cli.remote import LauncherClient
from launcher.quantities import MIB

_ROUTE = "/api/cache"
_COLUMNS = ("Model", "Key", "Kind", "Tokens", "Size", "Last used")


def run(arguments: Namespace) -> int:
    remote = LauncherClient(arguments.url)
    if arguments.action == "clear":
        query = urlencode({"model": arguments.models}, doseq=True)
        answer = remote.ask(f"{_ROUTE}?{query}", method="DELETE")
    else:
        answer = remote.ask(_ROUTE)
    if arguments.json:
        print(json.dumps(answer, indent=2))
    elif arguments.action == "clear":
        print(f"Freed {_size(answer['bytes'])}, in {answer['prompts']} of the saved prompts.")
    else:
        _show(answer)
    return 0


def _show(store: dict[str, Any]) -> None:
    if store["prompts"]:
        tables.show(_COLUMNS, map(_cells, store["prompts"]))
    print(f"{_size(store['bytes'])} of {_size(store['max_bytes'])} are in use, in {store['path']}")


def _cells(prompt: dict[str, Any]) -> list[str]:
    named = (str(prompt[name] or "-") for name in ("model", "key", "kind", "tokens"))
    return [*named, _size(prompt["bytes"]), tables.local_time(prompt["last_used"])]


def _size(size: int) -> str:
    return f"{size / MIB:,.1f} MiB"
