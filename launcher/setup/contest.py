"""Says which backends `bench` compares, and gives each the same model with the same flags."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from launcher.backends import devices
from launcher.backends.builds import Build
from launcher.backends.selection import BackendChoice, BackendSelector
from launcher.chat.types import Json
from launcher.config.problems import suggest
from launcher.config.schema import BACKEND_KINDS
from launcher.errors import LauncherError
from launcher.llama import arguments
from launcher.setup import speed

_ROOM = speed.GENERATED + 16  # The context must hold this much beside the prompt.
_SHORTEST = 64
# Each of these takes a value. They say where a server runs, and not how it runs its model.
_PLACING = (
    *("--host", "--port", "-dev", "--device", "-m", "--model", "-a", "--alias", "--api-prefix"),
    *("--api-key", "--api-key-file", "--ssl-key-file", "--ssl-cert-file", "--slot-save-path"),
    *("--log-file", "-hf", "-hfr", "--hf-repo", "-hft", "--hf-token"),
)
_READ = ("--ctx-size", "--parallel", "--rpc")  # These decide how a model can be measured.


@dataclass(frozen=True)
class Subject:
    """Describes the model to measure, as a config or a running launcher has it."""

    name: str
    kind: str | None
    flags: Sequence[str]  # These are all that its llama-server gets.
    context: int  # One request may have this many tokens, or 0 if the server decides.
    place: str  # This is its file and line, if it is in the user's own config.
    pins_devices: bool  # Its own flags have --device, which another backend could not follow.
    is_cmd: bool
    env: Sequence[str] = ()

    def with_variables_as_flags(self) -> "Subject":
        """Moves only those that are read or left out here. The server reads the rest itself."""
        flags, env = [], []
        for variable in self.env:
            name, _, value = variable.partition("=")
            flag = arguments.spelled(re.sub("^LLAMA_ARG_(N_)?", "--", name).lower())
            if self.flags and flag in (*_PLACING, *_READ):
                flags += [flag, value]
            else:
                env.append(variable)
        pins = self.pins_devices or "--device" in flags
        return replace(self, flags=[*flags, *self.flags], env=env, pins_devices=pins)

    def lengths(self, long: int) -> list[int]:
        """Returns the prompts' lengths, or raises LauncherError if it cannot be measured."""
        if not self.flags:
            raise LauncherError(f"{self.name}'s cmd does not run llama-server directly")
        if self.kind not in ("chat", None):
            raise LauncherError(f"{self.name} generates no text, so there is nothing to measure")
        if not arguments.last(self.flags, "-m", "--model"):
            raise LauncherError(f"{self.name} has no file yet; download it with 'pull' first")
        if arguments.last(self.flags, "--rpc"):
            raise LauncherError(f"{self.name} runs on several machines, so it cannot be compared")
        long = min(long, self.context - _ROOM) if self.context else long
        if long < _SHORTEST:
            raise LauncherError(f"a context of {_SHORTEST + _ROOM} is the least to measure with")
        return [min(speed.SHORT, long // 4), long]


def entrants(
    selector: BackendSelector, builds: Sequence[Build], names: Sequence[str], subject: Subject
) -> dict[str, BackendChoice]:
    """Names each by its kind where that leads to it, so that what is kept follows an upgrade."""
    known = ["auto", *BACKEND_KINDS, *(it.name for it in builds)]
    for name in (it for it in names if it not in known):
        hint = suggest(name, known, "'llama-launcher backend list' shows them")
        raise LauncherError(f"there is no kind or build called {name!r}; {hint}")
    if names:
        return {name: _choose(selector, name, subject) for name in names}
    found: dict[tuple[str, str | None, tuple[str, ...]], tuple[str, BackendChoice]] = {}
    failed = {it.name for it in builds if it.failure}
    for name in (*BACKEND_KINDS, *(it.name for it in builds)):
        with contextlib.suppress(LauncherError):
            if (choice := _choose(selector, name, subject)).build not in failed:
                found.setdefault((choice.binary, choice.kind, choice.env), (name, choice))
    if not found:
        return {"auto": selector.choose("auto")}  # This says what is missing.
    return dict(found.values())


def config_for(subject: Subject, choice: BackendChoice, long: int) -> Json:
    flags, words = [], iter(subject.flags)
    for word in words:
        if arguments.spelled(word) in _PLACING:
            next(words, None)
        else:
            flags.append(word)
    if not arguments.number(flags, "-c", "--ctx-size"):  # Each backend would choose its own.
        slots = arguments.number(flags, "-np", "--parallel") or 1
        flags += "-c", str(max(long + _ROOM, subject.context) * slots)
    model = {"model": str(Path(arguments.last(subject.flags, "-m", "--model")).absolute())}
    keys = {"flags": flags, "backend": speed.MODEL, "devices": [*choice.devices]}
    backend = {"binary": choice.binary, "env": [*choice.env], "kind": choice.kind}
    return {
        "backends": {speed.MODEL: backend},
        "models": {speed.MODEL: model | keys},
        "promptCache": False,
        "healthCheckTimeout": 1800,
    }


def _choose(selector: BackendSelector, name: str, subject: Subject) -> BackendChoice:
    """A model that is held to some of the GPUs stays on them, where they have the same names."""
    choice = selector.choose(name, (), subject.env)
    held_to = arguments.last(subject.flags, "-dev", "--device").split(",")
    if choice.kind not in ("cpu", None) and all(
        devices.kind_of(it) == choice.kind for it in held_to
    ):
        with contextlib.suppress(LauncherError):
            return selector.choose(name, held_to, subject.env)
    return choice
