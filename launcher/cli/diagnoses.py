"""Prints the progress and the result of a check."""

import sys

from rich.console import Console
from rich.text import Text

from launcher.cli import tables
from launcher.setup.diagnosis import Diagnosis

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def show(diagnosis: Diagnosis, stderr: bool = False) -> None:
    console = Console(soft_wrap=True, stderr=stderr)
    level = f"{diagnosis.level:8}", _COLOURS[diagnosis.level]
    text = tables.printable(diagnosis.text).replace("\n", f"\n{'':8}")
    console.print(Text.assemble(level, (f"{diagnosis.topic}: ", "bold"), text))
    if diagnosis.hint:
        console.print(Text(f"{'':8}{diagnosis.hint}"))
