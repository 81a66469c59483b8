"""`explain` shows what each step does to a request, and the prompt that the model would get."""

import json
import sys
from argparse import Namespace

from rich.console import Console
from rich.text import Text

from launcher.cli import inspecting
from launcher.errors import LauncherError

_ENDPOINTS = {
    "chat": "/v1/chat/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
}
_STYLES = {"+": "green", "-": "red", "@": "dim"}


def run(arguments: Namespace) -> int:
    try:
        body = (
            sys.stdin.buffer.read() if str(arguments.file) == "-" else arguments.file.read_bytes()
        )
    except OSError as error:
        raise LauncherError(f"{arguments.file}: cannot be read: {error.strerror}") from None
    query = f"?endpoint={_ENDPOINTS[arguments.dialect]}" if arguments.dialect else ""
    report = inspecting.ask(arguments, "/api/explain", body, query)
    if arguments.json:
        print(json.dumps(report, indent=2))
        return 1 if report["refusal"] else 0

    console = Console(soft_wrap=True)

    def show(line: str, style: str = "") -> None:
        printable = line.replace("\x1b", "\\x1b").encode(errors="backslashreplace").decode()
        console.print(Text(printable, style))

    show(f"Read as a request to {report['endpoint']}.")
    for step in report["steps"]:
        show(f"\n{step['name']}", "bold")
        for line in step["diff"]:
            show(line, _STYLES.get(line[0], ""))
    if not report["steps"]:
        show("It needs no repair.")
    for label, key in (("Dropped", "dropped"), ("Fixups that failed", "failed")):
        if report[key]:
            show(f"\n{label}: {', '.join(report[key])}")
    show("\nRefused" if report["refusal"] else "\nPrompt", "bold")
    show(report["refusal"] or report["prompt"])
    return 1 if report["refusal"] else 0
