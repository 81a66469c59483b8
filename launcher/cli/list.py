"""`list` shows every model of this machine."""

import json
import sys
from argparse import Namespace
from typing import Any

from launcher.cli import tables
from launcher.cli.remote import LauncherClient
from launcher.quantities import count_text, size_text

COLUMNS = ("Name", "Kind", "Parameters", "Quantisation", "Size", "Context", "Fits", "Last used")


def run(arguments: Namespace) -> int:
    answer = LauncherClient(arguments.url).ask("/api/library")
    if arguments.json:
        print(json.dumps(answer, indent=2))
    elif not answer["models"]:
        print("There is no model yet. Get one with: llama-launcher pull ggml-org/gpt-oss-20b-GGUF")
    else:
        tables.show(COLUMNS, map(cells, answer["models"]))
        for model in (it for it in answer["models"] if it["problem"]):
            print(tables.printable(f"{model['name']}: {model['problem']}"), file=sys.stderr)
    return 0


def cells(model: dict[str, Any]) -> list[str]:
    values = (
        *(model["name"], model["kind"], count_text(model["parameters"]), model["quantisation"]),
        model["disk_bytes"] and size_text(model["disk_bytes"]),
        *(model["context"], model["fits"], tables.local_time(model["last_used"])),
    )
    return [str(it or "-") for it in values]
