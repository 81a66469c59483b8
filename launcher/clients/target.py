"""Describes what a client is pointed at, and the settings that do so."""

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from launcher.chat.types import Json

KEY_VARIABLE = "LLAMA_LAUNCHER_API_KEY"
PROVIDER = "llama-launcher"
ASSUMED_CONTEXT = 32768


@dataclass(frozen=True)
class ChatModel:
    name: str
    context: int
    sees_images: bool = False

    @property
    def output(self) -> int:
        """Returns the longest reply to ask for. Clients subtract it from the context."""
        return min(self.context // 4, 32000)

    @property
    def result(self) -> int:
        """Returns the tokens to allow a tool's result, so that several fit between compactions."""
        return self.context // 8

    @property
    def inputs(self) -> list[str]:
        return ["text", "image"] if self.sees_images else ["text"]


@dataclass(frozen=True)
class ClientTarget:
    url: str
    key: str
    models: Sequence[ChatModel]  # The session starts with the first.

    @property
    def model(self) -> ChatModel:
        return self.models[0]


@dataclass(frozen=True)
class ClientSettings:
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # This maps each path to its text.

    def script(self) -> str:
        exports = (f"export {name}={shlex.quote(value)}" for name, value in self.env.items())
        return "\n".join([*exports, shlex.join(self.command)])


# This takes a file's name and text, stores it among the launcher's own, and returns its path.
Store = Callable[[str, str], str]


@dataclass(frozen=True)
class Agent:
    connect: Callable[[ClientTarget], ClientSettings]  # The user puts these into their own files.
    launch: Callable[[ClientTarget, Store], ClientSettings]  # These outrank the user's own files.
    program: str
    install: str
    least_context: int  # With less, it stops, or compacts at nearly every step.
    appetite: str  # This says why it needs so much.
    reserved_flags: Sequence[str] = ()  # Given again by the user, these would undo `launch`.


def as_json(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"
