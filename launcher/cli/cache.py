"""`cache list` shows the saved prompts, and `cache clear` deletes them."""

import json
from argparse import Namespace
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from rich.console import Console
from rich.table import Table
from rich.text import Text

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
    table, console = Table(*_COLUMNS, box=None, pad_edge=False), Console()
    table.columns[0].overflow = "fold"
    for it in store["prompts"]:
        used = datetime.fromisoformat(it["last_used"]).astimezone().strftime("%Y-%m-%d %H:%M")
        named = (str(it[name] or "-") for name in ("model", "key", "kind", "tokens"))
        table.add_row(*map(Text, (*named, _size(it["bytes"]), used)))
    console.width = console.width if console.is_terminal else 1000
    if store["prompts"]:
        console.print(table)
    print(f"{_size(store['bytes'])} of {_size(store['max_bytes'])} are in use, in {store['path']}")


def _size(size: int) -> str:
    return f"{size / MIB:,.1f} MiB"
