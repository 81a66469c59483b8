"""`set` changes a pulled or found model."""

import json
import sys
from argparse import Namespace

from launcher.cli import show
from launcher.cli.remote import LauncherClient


def run(arguments: Namespace) -> int:
    changes = dict(arguments.changes)
    route, body = show.route_of(arguments.model), json.dumps(changes).encode()
    model = LauncherClient(arguments.url).ask(route, body, "PATCH")
    show.report(model, arguments.json)
    asked = model["settings"]["context"]
    if isinstance(asked, int) and asked > model["context"] > 0:
        print(f"warning: it was trained for {model['context']}, and gets that", file=sys.stderr)
    if warning := show.FIT_WARNINGS.get(model["fits"]):
        print(f"warning: {warning}", file=sys.stderr)
    return 0
