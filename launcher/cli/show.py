"""`show` describes one model in full."""

import json
from argparse import Namespace
from typing import Any
from urllib.parse import quote

from launcher.cli import list as listing
from launcher.cli import tables
from launcher.cli.remote import LauncherClient
from launcher.quantities import size_text

FIT_WARNINGS = {
    "partly": "it does not fit on the GPU with this context, so a part runs on the CPU",
    "no": "it needs more memory than this machine has",
}


def run(arguments: Namespace) -> int:
    report(LauncherClient(arguments.url).ask(route_of(arguments.model)), arguments.json)
    return 0


def route_of(model: str) -> str:
    return f"/api/library/{quote(model, safe='', errors='replace')}"


def report(model: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(model, indent=2))
        return
    rows = dict(zip(listing.COLUMNS, listing.cells(model), strict=True))
    if model["settings"]["context"] == "auto":
        rows["Context"] += " (auto)"
    rows |= {
        "Trained context": model["trained_context"],
        "Memory": model["memory_bytes"] and f"about {size_text(model['memory_bytes'])}",
        "Architecture": model["architecture"],
        "Vision": model["vision"] and "yes",
        "State": model["state"],
        "Problem": model["problem"],
        "Aliases": ", ".join(model["aliases"]),
        "Backend": model["backend"],
        "Flags": model["settings"]["flags"],
        "TTL": model["ttl"] and f"{model['ttl']:g} s",
        "Hugging Face": model["hf"],
        "File": model["path"],
        "Defined in": model["origin"] != "found" and model["defined_in"],
        "Command": model["command"],
    }
    for label, value in rows.items():
        if value and value != "-":
            print(tables.printable(f"{label:17}{value}"))
