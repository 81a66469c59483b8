"""Finds the keys and tokens in a command and its environment, so that they can be masked."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from launcher.llama import arguments
from launcher.process.command import Command

_SHORTEST = 6  # or USE_KEY=1 would mask every 1 in the log
_SECRET_NAME = re.compile(
    r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASS|AUTH|CREDENTIAL|PAT)(_?\d+)?$"
    r"|(^|_)(API_?KEYS?|SECRETS?)(_|$)(?!.*(FILE|PATH|DIR)$)",
    re.IGNORECASE,
)
_IN_TEXT = re.compile(r"""(?:\bbearer |api[-_]?key: ?)([^\s"']+)|://[^\s/:@]+:([^\s/@]+)@""", re.I)


def in_variables(variables: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in variables:
        if _SECRET_NAME.search(name):
            yield from (it for it in (value, *value.split(",")) if len(it) >= _SHORTEST)


def in_command(command: Command) -> Iterator[str]:
    for argv in (command.argv, command.stop_argv):
        yield from arguments.secrets(argv)
        assignments = (
            word.partition("=") for word in (*command.env, *argv, *arguments.words(argv))
        )
        yield from in_variables((name, value) for name, _, value in assignments)  # docker run -e
        for found in _IN_TEXT.findall(" ".join((*command.env, *argv))):
            yield from (it for it in found if len(it) >= _SHORTEST)
    for name in arguments.values(command.argv, "--api-key-file"):
        with contextlib.suppress(OSError, ValueError):
            yield from Path(name).read_text().split()
