"""`load` loads a model, and returns once it is ready."""

import json
import sys
import threading
import time
from argparse import Namespace
from contextlib import suppress

from launcher.cli.ps import state_of
from launcher.cli.remote import LauncherClient
from launcher.errors import LauncherError

POLL = 1


def run(arguments: Namespace) -> int:
    remote, began = LauncherClient(arguments.url), time.monotonic()
    threading.Thread(target=_show_progress, args=[remote], daemon=True).start()
    remote.ask("/models/load", json.dumps({"model": arguments.model}).encode())
    seconds = round(time.monotonic() - began, 1)
    report = {"model": arguments.model, "seconds": seconds}
    print(
        json.dumps(report) if arguments.json else f"{arguments.model} is ready, after {seconds} s."
    )
    return 0


def _show_progress(remote: LauncherClient) -> None:
    shown = ""
    with suppress(LauncherError):
        while True:
            time.sleep(POLL)
            awaited = (it for it in remote.ask("/api/status")["models"] if it["waiting"])
            line = "; ".join(f"{model['id']}: {state_of(model)}" for model in awaited)
            if line and line != shown:
                print(shown := line, file=sys.stderr)
