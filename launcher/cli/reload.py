"""`reload` makes the running launcher read its config again, and exits with 1 on a refusal."""

import json
import sys
from argparse import Namespace

from launcher.cli.remote import LauncherClient


def run(arguments: Namespace) -> int:
    report = LauncherClient(arguments.url).ask("/api/reload", b"")
    if arguments.json:
        print(json.dumps(report, indent=2))
        return 0
    for warning in report["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"Reloaded, with {report['models']} models.")
    return 0
