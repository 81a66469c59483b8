"""`rm` removes a pulled model, after saying what that will free."""

import json
import sys
from argparse import Namespace
from typing import Any

from launcher.cli import show
from launcher.cli.remote import LauncherClient
from launcher.errors import LauncherError
from launcher.quantities import size_text


def run(arguments: Namespace) -> int:
    remote, route = LauncherClient(arguments.url), show.route_of(arguments.model)
    plan = remote.ask(f"{route}?dry_run", method="DELETE")
    _explain(plan)
    if not (arguments.yes or _is_confirmed()):
        raise LauncherError("nothing was removed; answer y, or pass -yes")
    if any(
        it["id"] == plan["model"] and it["running"] for it in remote.ask("/api/status")["models"]
    ):
        print("Waiting for its answers to end.", file=sys.stderr)
    done = remote.ask(show.route_of(plan["model"]), method="DELETE")
    summary = f"Removed {done['model']}, and freed {size_text(done['freed_bytes'])}."
    if done["is_still_found"]:
        summary = f"{done['model']} has its defaults again. To remove it, delete its file yourself."
    print(json.dumps(done, indent=2) if arguments.json else summary)
    return 0


def _explain(plan: dict[str, Any]) -> None:
    lines = [f"Removing {plan['model']} frees {size_text(plan['freed_bytes'])}."]
    for file in plan["files"]:
        named = f"{file['path']} ({size_text(file['bytes'])})"
        lines.append(f"  keeps {named}: {file['kept']}" if file["kept"] else f"  deletes {named}")
    if plan["prompt_cache_bytes"]:
        lines.append(f"  deletes its saved prompts ({size_text(plan['prompt_cache_bytes'])})")
    print("\n".join(lines), file=sys.stderr)


def _is_confirmed() -> bool:
    print("Remove it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
