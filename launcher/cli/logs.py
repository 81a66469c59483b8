"""`logs` prints the launcher's or a model's recent lines, and with -f follows new ones."""

import json
from argparse import Namespace
from urllib.parse import quote

from launcher.cli.remote import LauncherClient


def run(arguments: Namespace) -> int:
    route = "/logs/stream" if arguments.follow else "/logs/history"
    with LauncherClient(arguments.url).open(f"{route}/{quote(arguments.source, safe='')}") as reply:
        for line in reply:
            text = line.decode(errors="replace").rstrip("\n")
            print(json.dumps({"line": text}) if arguments.json else text, flush=True)
    return 0
