"""Describes each model to the rest of the launcher. A reload replaces the whole catalog."""

import difflib
import fnmatch
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from launcher.backends.builds import Build
from launcher.catalog.keys import Keyring
from launcher.catalog.outlook import Outlook
from launcher.config.loader import Config
from launcher.config.macros import PORT
from launcher.config.problems import Problem
from launcher.config.schema import COMFYUI, BackendKind, Model, Settings
from launcher.errors import ApiError
from launcher.library.hub import references
from launcher.library.hub.download import Download
from launcher.library.sizing import Room
from launcher.llama.detection import Detection
from launcher.process.command import Command
from launcher.scheduler.eviction import Policy

WILDCARD = "*"
SLOT_FLAG = "--slot-save-path"
LATEST = ":latest"  # Ollama's clients add this to a model's name.


@dataclass(frozen=True)
class LaunchSpec:
    """Describes the server's process. A reload restarts a model only if this changes."""

    command: Command
    proxy: str
    check_endpoint: str | None
    external_server: bool = False  # If so, some other process answers at `proxy`.
    unpinned_gpus: BackendKind | None = None  # The command needs GPUs of this kind, but names none.
    rpc_servers: tuple[str, ...] = ()  # Each is written as HOST:PORT.
    slot_folder: Path | None = None  # This is set only if the prompt cache is to be kept.
    api_key: str = field(default="", repr=False)
    detection: Detection = field(default=Detection.UNKNOWN, compare=False)

    @property
    def runs_llama_server(self) -> bool:
        """Tells whether the command shows that it runs llama-server. It may run it even if not."""
        return self.detection is not Detection.UNKNOWN

    @property
    def must_listen(self) -> bool:
        """Tells whether a refused connection shows that the command needs restarting."""
        return self.check_endpoint is not None and not self.external_server

    def on_port(self, port: int | None) -> "LaunchSpec":
        if port is None:
            return self
        return replace(
            self,
            command=self.command.replacing(PORT, str(port)),
            proxy=self.proxy.replace(PORT, str(port)),
            check_endpoint=self.check_endpoint and self.check_endpoint.replace(PORT, str(port)),
        )


@dataclass(frozen=True)
class Entry:
    id: str
    config: Model
    spec: LaunchSpec
    port: int | None  # This is the first choice for ${PORT}.
    ttl: float
    start_timeout: float
    stop_timeout: float
    hang_timeout: float
    unavailable: str = ""  # This says why its backend cannot run it.
    backend: str = ""  # This is the backend's kind, if the launcher chose it.
    withheld_variables: tuple[str, ...] = ()  # These inherited variables hold a launcher key.
    outlook: Outlook = field(default_factory=Outlook)
    download: Download | None = None  # This must come before its first start.
    problem: str = ""  # This kept it from starting when the catalog was built.

    @property
    def kind(self) -> str | None:
        return self.outlook.kind

    @property
    def context(self) -> int:
        return self.outlook.context

    @property
    def aliases(self) -> list[str]:
        return self.config.other_names(self.id)

    @property
    def ignores_websockets(self) -> bool:
        return self.config.compat.ignore_websockets or self.id == COMFYUI


@dataclass(frozen=True)
class Catalog:
    config: Config
    entries: Mapping[str, Entry]
    names: Mapping[str, Entry]  # The keys are ids and aliases.
    policy: Policy
    prompt_folder: Path
    keyring: Keyring
    secrets: frozenset[str]
    warnings: tuple[Problem, ...]
    errors: tuple[Problem, ...]  # Each of these keeps one model from starting.
    builds: tuple[Build, ...]
    room: Callable[[], Room]  # This is for a model on the default backend. It blocks.
    library_state: object = None

    @property
    def settings(self) -> Settings:
        return self.config.settings

    def with_earlier_specs(self, older: Iterable[Entry]) -> "Catalog":
        """Returns a catalog in which these models keep their earlier launch spec and port."""
        entries = dict(self.entries)
        for old in older:
            new = replace(entries[old.id], unavailable="", download=None)
            entries[old.id] = replace(new, spec=old.spec, port=old.port, outlook=old.outlook)
        names = {name: entries[entry.id] for name, entry in self.names.items()}
        return replace(self, entries=entries, names=names)

    def resolve(self, name: str) -> Entry:
        known = self.match_name(name)
        if known is None:
            raise unknown_model(name, self.listed_names())
        return self.names[known]

    def match_name(self, name: str) -> str | None:
        """Returns the id or alias that matches exactly, without `:latest`, or by a wildcard.

        A model from Hugging Face also answers to its name there.
        """
        for exact in (name, name.removesuffix(LATEST)):
            if exact in self.names:
                return exact
        if "/" in name and (pulled := self.from_hub(name)):
            return pulled.id
        patterns = (it for it in self.names if name and WILDCARD in it and _matches(it, name))
        return max(patterns, key=lambda it: len(it.replace(WILDCARD, "")), default=None)

    def exactly(self, name: str, may_see: Callable[[str], bool] = lambda _: True) -> Entry:
        """Resolves a name for a command that acts on a model, where no wildcard may stand in."""
        entry = self.names.get(name) or self.names.get(name.removesuffix(LATEST))
        entry = entry or self.from_hub(name)
        if entry is None or not may_see(entry.id):
            raise unknown_model(
                name, [it for it in self.listed_names() if may_see(self.names[it].id)]
            )
        return entry

    def origin_of(self, model_id: str) -> Literal["config", "pulled", "edited", "found"]:
        if model_id in self.config.own.settings.models:
            return "config"
        if self.config.place_of(model_id).file.suffix != ".yaml":
            return "found"
        return "pulled" if self.entries[model_id].config.hf else "edited"

    def from_hub(self, name: str) -> Entry | None:
        """Returns the one model that a name such as `hf.co/USER/REPO` can mean."""
        if (asked := references.find(name)) is None:
            return None
        matching = (
            entry
            for entry in self.entries.values()
            if (own := references.find(entry.config.hf)) and asked.covers(own)
        )
        first, second = next(matching, None), next(matching, None)
        return None if second else first

    def listed_names(self) -> list[str]:
        shown = (name for name, entry in self.names.items() if not entry.config.unlisted)
        return [name for name in shown if WILDCARD not in name]


def _matches(pattern: str, name: str) -> bool:
    only_stars = pattern.replace("[", "[[]").replace("?", "[?]")
    return fnmatch.fnmatchcase(name, only_stars)


def unknown_model(name: str, known: Sequence[str] = ()) -> ApiError:
    name = name[:200]
    lowered = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), lowered, cutoff=0.6)
    close += [each for each in lowered if name.lower() in each or each in name.lower()]
    near = [lowered[each] for each in dict.fromkeys(close)][:3]
    hint = f"did you mean {' or '.join(near)}?" if near else "/v1/models lists the models"
    return no_router(name, hint)


def no_router(name: str, why: str) -> ApiError:
    """Words the error as llama-swap does."""
    return ApiError(404, "not_found", f"no router for requested model {name!r}; {why}")
