"""`ps` lists the models that are loaded or awaited."""

import json
from argparse import Namespace
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from launcher.cli.remote import LauncherClient

_COLUMNS = ("Model", "State", "Running", "Waiting", "Devices", "Context", "RAM", "Unloads in")


def run(arguments: Namespace) -> int:
    status = LauncherClient(arguments.url).ask("/api/status")
    if arguments.json:
        print(json.dumps(status, indent=2))
    elif not status["models"]:
        print("No model is loaded.")
    else:
        table, console = Table(*_COLUMNS, box=None, pad_edge=False), Console()
        table.columns[0].overflow = "fold"
        for model in status["models"]:
            table.add_row(*map(Text, _cells(model)))
        # A script needs whole names.
        console.width = console.width if console.is_terminal else 1000
        console.print(table)
    return 0


def state_of(model: dict[str, Any]) -> str:
    if model["state"] == "starting" and model["downloaded_bytes"]:
        return f"downloading, {model['downloaded_bytes'] / 1e6:.1f} MB"
    return str(model["state"])


def _cells(model: dict[str, Any]) -> list[str]:
    left = model["unloads_in"]
    return [
        model["id"],
        state_of(model),
        *(str(model[name]) for name in ("running", "waiting")),
        *(str(model[name] or "-") for name in ("devices", "context")),
        f"{model['ram_bytes'] / (1 << 30):.1f} GiB" if model["ram_bytes"] else "-",
        "-" if left is None else "{}:{:02}".format(*divmod(max(round(left), 0), 60)),
    ]
