"""`pull` has the launcher download a model from Hugging Face, and shows the progress."""

import json
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

import huggingface_hub
from rich import progress
from rich.console import Console

from launcher.cli import show
from launcher.cli.remote import LauncherClient
from launcher.errors import LauncherError
from launcher.quantities import size_text


def run(arguments: Namespace) -> int:
    asked = {"model": arguments.source, "name": arguments.name, **_credentials(arguments.url)}
    remote = LauncherClient(arguments.url)
    remote.wait_until_up()
    try:
        with remote.open("/api/library", json.dumps(asked).encode()) as lines:
            model = _follow(map(json.loads, lines))
    except KeyboardInterrupt:
        print("Stopped. The same command resumes it.", file=sys.stderr)
        raise
    if arguments.json:
        print(json.dumps(model, indent=2))
    else:
        context = f", with a context of {model['context']}" if model["context"] else ""
        outcome = f"is pulled{context}" if model["hf"] else "is not from Hugging Face, and stays"
        print(f"{model['name']} {outcome}.")
    for warning in filter(None, (model["problem"], show.FIT_WARNINGS.get(model["fits"]))):
        print(f"warning: {warning}", file=sys.stderr)
    if model["kind"] == "chat" and not (arguments.json or model["problem"]):
        name = shlex.quote(model["name"])
        print(f"Next: llama-launcher launch claude-code {name}, or llama-launcher run {name}")
    return 0


def _credentials(url: str) -> dict[str, str]:
    """A service does not see the user's token. It is passed on only where nobody can listen."""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    is_private = parts.scheme == "https" or parts.hostname in ("127.0.0.1", "::1", "localhost")
    token = huggingface_hub.get_token() if is_private else None
    return {"token": token or "", "endpoint": os.environ.get("HF_ENDPOINT", "")}


def _follow(events: Iterable[dict[str, Any]]) -> dict[str, Any]:
    console, bars, tenths = Console(stderr=True), {}, dict[str, int]()
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        *(progress.BarColumn(), progress.DownloadColumn(binary_units=True)),
        *(progress.TransferSpeedColumn(), progress.TimeRemainingColumn()),
    )
    with progress.Progress(*columns, console=console, disable=not console.is_terminal) as display:
        for event in events:
            if "error" in event:
                raise LauncherError(event["error"])
            if event["status"] == "success":
                return dict(event["model"])
            if "hf" in event:
                why = (
                    f": {event['reason']}" if event["reason"] else f" ({size_text(event['bytes'])})"
                )
                print(f"Pulling {event['hf']}{why}.", file=sys.stderr)
                continue
            file, done, total = event["file"], event["completed"], event["total"]
            if file not in bars:
                bars[file] = display.add_task(file, total=total, completed=done)
            display.update(bars[file], completed=done)
            tenth = 10 * done // max(total, 1)
            if not console.is_terminal and tenths.get(file) != tenth:
                tenths[file] = tenth
                print(f"{file}: {10 * tenth}% of {size_text(total)}", file=sys.stderr)
    raise LauncherError("the launcher broke off; the same command resumes the pull")
