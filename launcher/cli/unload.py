"""`unload` stops some models or all of them, and returns once they are gone."""

import json
from argparse import Namespace

from launcher.cli.remote import LauncherClient


def run(arguments: Namespace) -> int:
    remote = LauncherClient(arguments.url)
    before = _loaded(remote)
    for model in arguments.models:
        remote.ask("/models/unload", json.dumps({"model": model}).encode())
    if not arguments.models:
        remote.ask("/api/models/unload", b"")
    gone = sorted(before - _loaded(remote))
    if arguments.json:
        print(json.dumps({"unloaded": gone}))
    else:
        print(f"Unloaded {', '.join(gone)}." if gone else "Nothing was loaded to unload.")
    return 0


def _loaded(remote: LauncherClient) -> set[str]:
    return {row["model"] for row in remote.ask("/running")["running"]}
