"""`ps` lists the models that are loaded or awaited."""

import json
from argparse import Namespace
from typing import Any

from launcher.cli import tables
from launcher.cli.remote import LauncherClient

_COLUMNS = ("Model", "State", "Running", "Waiting", "Devices", "Context", "RAM", "Unloads in")


def run(arguments: Namespace) -> int:
    status = LauncherClient(arguments.url).ask("/api/status")
    if arguments.json:
        print(json.dumps(status, indent=2))
    elif not status["models"]:
        print("No model is loaded.")
    else:
        tables.show(_COLUMNS, map(_cells, status["models"]))
        for model in (it for it in status["models"] if it["loss"]):
            print(f"warning: {model['id']}: {model['loss']}")
    return 0


def state_of(model: dict[str, Any]) -> str:
    if model["state"] == "starting" and model["downloaded_bytes"]:
        return f"downloading, {model['downloaded_bytes'] / 1e6:.1f} MB"
    return str(model["state"])


def _cells(model: dict[str, Any]) -> list[str]:
    left = model["unloads_in"]
    layers = " ".join(f"{device}:{count}" for device, count in model["layers"].items())
    return [
        model["id"],
        state_of(model),
        *(str(model[name]) for name in ("running", "waiting")),
        layers or model["devices"] or "-",
        str(model["context"] or "-"),
        f"{model['ram_bytes'] / (1 << 30):.1f} GiB" if model["ram_bytes"] else "-",
        "-" if left is None else "{}:{:02}".format(*divmod(max(round(left), 0), 60)),
    ]
