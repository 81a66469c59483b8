"""Describes a command to run, and the environment that it runs in."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from launcher.system.environment import environment_with


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    env: tuple[str, ...] = ()  # These NAME=value pairs override the inherited environment.
    stop_argv: tuple[str, ...] = ()  # This runs in place of SIGTERM, and may hold ${PID}.

    def replacing(self, old: str, new: str) -> "Command":
        def each(words: Iterable[str]) -> tuple[str, ...]:
            return tuple(word.replace(old, new) for word in words)

        return Command(each(self.argv), each(self.env), each(self.stop_argv))

    def environment(self) -> dict[str, str]:
        return environment_with(self.env)

    def executable(self) -> str | None:
        return self.find(self.argv[0])

    def find(self, program: str) -> str | None:
        """As in llama-swap, a PATH in `env` does not hide the program that the command starts."""
        ours = shutil.which(program) if program == self.argv[0] else None
        return ours or shutil.which(program, path=self.environment().get("PATH"))


def script_text(program: str) -> str:
    """Returns the start of the program's text if it is a script, and otherwise nothing."""
    try:
        with Path(shutil.which(program) or program).open("rb") as file:
            return file.read(1 << 16).decode(errors="replace") if file.read(2) == b"#!" else ""
    except OSError:
        return ""
