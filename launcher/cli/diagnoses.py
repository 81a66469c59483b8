"""Prints the result of a check."""

from rich.console import Console
from rich.text import Text

from launcher.cli import tables
from launcher.setup.diagnosis import Diagnosis

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


def show(diagnosis: Diagnosis, stderr: bool = False) -> None:
    console = Console(soft_wrap=True, stderr=stderr)
    level = f"{diagnosis.level:8}", _COLOURS[diagnosis.level]
    text = tables.printable(diagnosis.text).replace("\n", f"\n{'':8}")
    console.print(Text.assemble(level, (f"{diagnosis.topic}: ", "bold"), text))
    if diagnosis.hint:
        console.print(Text(f"{'':8}{diagnosis.hint}"))
