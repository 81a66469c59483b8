"""Parses the command line, runs one command, and turns a known error into a message."""

import gc
import importlib
import os
import sys
from types import ModuleType

from launcher.cli import parser
from launcher.errors import LauncherError


def main() -> int:
    try:
        arguments = parser.parse(sys.argv[1:])
        return int(_import(arguments.command).run(arguments))
    except LauncherError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader has left, as in `logs | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _import(command: str) -> ModuleType:
    """Imports a command with the garbage collector off, since modules are never garbage."""
    gc.disable()
    try:
        return importlib.import_module(f"launcher.cli.{command}")
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # One parsed conversation has more objects than the default.
        gc.enable()
