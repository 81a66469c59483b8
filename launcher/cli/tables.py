"""Prints a table, whose cells may hold any text."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(columns: Sequence[str], rows: Iterable[Iterable[str]]) -> None:
    table, console = Table(*columns, box=None, pad_edge=False), Console()
    table.columns[0].overflow = "fold"
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # A script needs whole names.
    console.width = console.width if console.is_terminal else 1000
    console.print(table)


def printable(text: str) -> str:
    """A file's header or a model's reply must not be able to command the terminal."""
    return _CONTROL.sub("", text)


def local_time(timestamp: str | None) -> str:
    return (
        datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M")
        if timestamp
        else "-"
    )
