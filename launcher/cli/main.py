"""Parses the command line, runs one command, and turns a known error into a message."""

import importlib
import sys
from collections.abc import Sequence

from launcher.cli import parser
from launcher.errors import LauncherError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parser.parse(sys.argv[1:] if argv is None else argv)
        return int(importlib.import_module(f"launcher.cli.{arguments.command}").run(arguments))
    except LauncherError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
