"""`probe` shows what a model's template and build refuse or drop, and the chosen repair."""

import json
from argparse import Namespace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from launcher.chat.types import Json
from launcher.cli import inspecting


def run(arguments: Namespace) -> int:
    report = inspecting.ask(arguments, "/api/probe")
    if arguments.json:
        print(json.dumps(report, indent=2))
    elif not report["probed"]:
        print("The template could not be probed; the launcher's log says why.")
    elif not report["findings"]:
        print("The template rendered every sample whole.")
    else:
        table = Table("Given", "It is", "Repair", box=None, pad_edge=False)
        table.columns[2].no_wrap = True
        for finding in report["findings"]:
            cells = finding["sample"], finding["fault"], _repair(finding, report["active"])
            table.add_row(*map(Text, cells))
        Console().print(table)
    if report["refused_efforts"] and not arguments.json:
        print(f"It refuses these reasoning efforts: {', '.join(report['refused_efforts'])}")
    return 0 if report["probed"] else 1


def _repair(finding: Json, active: list[str]) -> str:
    if not finding["mended"]:
        return "none found"
    names = [name if name in active else f"{name} (turned off)" for name in finding["remedy"]]
    return "\n".join(names) or "by the others"
