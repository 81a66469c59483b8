"""Decides which settings a server needs for its prompt cache, and remembers them for its command.

Most are given as variables, so they reach through a wrapper script, and the command's own flags
win over them. Those that protect the answer are flags, which win over the command's own.
"""

import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import msgspec

from launcher.chat.types import Json
from launcher.process.command import Command
from launcher.prompt_cache.abilities import Abilities
from launcher.storage import versioned

FORMAT = 1
# The store takes the place of the server's cache in RAM, which moves prompts between slots unseen.
_NO_RAM_CACHE = ("LLAMA_ARG_CACHE_RAM=0", "LLAMA_ARG_CACHE_IDLE_SLOTS=0")
_FULL_WINDOW = "LLAMA_ARG_SWA_FULL=1"
_WAITS = (0, 3600, 86400)


@dataclass(frozen=True)
class Backoff:
    """Puts off what has failed, since a fault may pass but each new try costs a load."""

    failures: int = 0
    until: float = 0

    def after_failure(self) -> "Backoff":
        wait = _WAITS[min(self.failures, len(_WAITS) - 1)]
        return Backoff(self.failures + 1, time.time() + wait)


@dataclass(frozen=True)
class Tuning:
    uses_the_store: bool = True
    adds_full_window: bool = False
    overrides_ram_cache: bool = False  # The command's own --cache-ram would change answers.
    batch: int = 0  # Batches are held to this many tokens.

    @property
    def flags(self) -> list[str]:
        ram_cache = ["--cache-ram", "0"] if self.overrides_ram_cache else []
        return ram_cache + (["--batch-size", str(self.batch)] if self.batch else [])

    def applied_to(self, command: Command) -> Command:
        wanted = [*_NO_RAM_CACHE] if self.uses_the_store else []
        wanted += [_FULL_WINDOW] if self.adds_full_window else []
        given = command.environment()
        added = (it for it in wanted if it.partition("=")[0] not in given)
        return replace(command, env=(*command.env, *added))


@dataclass(frozen=True)
class Findings:
    """Holds what the launches of one command have shown."""

    tuning: Tuning = Tuning()  # The next launch uses this.
    probed: str = ""  # This identifies the server to which `abilities` apply.
    abilities: Abilities = field(default_factory=Abilities)
    context: int = 0  # It had this context without --swa-full.
    full_window_bytes: int = 0  # --swa-full would take this much more memory.
    full_window: Backoff = Backoff()
    store: Backoff = Backoff()  # The server's slots could not be used at all.

    @property
    def needs_full_window(self) -> bool:
        return self.abilities.drops_positions and not self.abilities.extends


@dataclass(frozen=True)
class Observation:
    """Holds what a running server has shown, beside its abilities."""

    context: int  # This counts all slots.
    free_bytes: int  # This is what is left in the memory that it uses.
    has_ram_cache: bool
    has_full_window: bool = False
    micro_batch: int = 0  # If a batch holds several, this is their size.
    launched_at: float = 0


def safe_tuning(abilities: Abilities, seen: Observation, tuning: Tuning) -> Tuning:
    """Adds whatever this server lacks for a restore to leave its answers as they were."""
    # That cache could hand a restored slot to a request that steps back into it.
    if abilities.steps_back_unsoundly and seen.has_ram_cache:
        tuning = replace(tuning, overrides_ram_cache=True)
    # A restored window's cells are out of order. While it plans a batch's second micro-batch, the
    # server then drops positions that the first one needs.
    if abilities.has_window and seen.micro_batch and not seen.has_full_window:
        tuning = replace(tuning, batch=seen.micro_batch)
    return tuning


def decide(findings: Findings, seen: Observation) -> Findings:
    """Takes findings whose tuning is the running server's, and says how it should run."""
    tuning, abilities = findings.tuning, findings.abilities
    if tuning.adds_full_window and (not abilities.extends or seen.context < findings.context):
        return without_full_window(findings)
    if tuning.adds_full_window:
        findings = replace(findings, full_window=Backoff())
    else:
        windowed = abilities.bytes_for_a_token - abilities.bytes_past_the_window
        findings = replace(
            findings, context=seen.context, full_window_bytes=round(windowed * seen.context)
        )
    if not abilities.extends:
        may_help = findings.needs_full_window and findings.full_window.until <= seen.launched_at
        fits = may_help and findings.full_window_bytes <= seen.free_bytes
        return replace(findings, tuning=Tuning(uses_the_store=fits, adds_full_window=fits))
    tuning = safe_tuning(abilities, seen, tuning) if tuning.uses_the_store else tuning
    return replace(findings, tuning=replace(tuning, uses_the_store=True))


def without_full_window(findings: Findings) -> Findings:
    backoff = findings.full_window.after_failure()
    return replace(findings, tuning=Tuning(uses_the_store=False), full_window=backoff)


def loss(findings: Findings) -> tuple[str, str] | None:
    """Says why no saved prompt can be used and what it would take, or None if they can."""
    if not findings.probed or findings.abilities.extends:
        return None
    if findings.abilities.refusal:
        hint = "Update llama.cpp, or if the model has a projector that you do not need, --no-mmproj"
        return f"this build cannot save its slots ({findings.abilities.refusal})", hint
    if not findings.needs_full_window:
        return (
            "it reuses nothing of a restored slot",
            "Remove --no-cache-prompt, or update llama.cpp",
        )
    more = f"{findings.full_window_bytes / (1 << 30):.1f} GiB more"
    trouble = "it did not run as before" if findings.full_window.failures else "that is not free"
    text = f"this build restores a sliding window only with --swa-full, which takes {more}"
    return f"{text}, and {trouble}", "Lower -c, set -ctk q8_0 -ctv q8_0, or update llama.cpp"


class FindingsStore:
    def __init__(self, directory: Path) -> None:
        self._folder = versioned.Folder(directory, FORMAT)

    def get(self, key: str) -> Findings:
        return self._folder.get(key, _decoded) or Findings()

    def put(self, key: str, findings: Findings) -> None:
        self._folder.put(key, {"findings": asdict(findings)})


def _decoded(record: Json) -> Findings:
    return msgspec.convert(record["findings"], Findings)
