"""Defines a request fixup, and applies a chain of them.

A fixup is a pure function. It never changes its argument, and returns that very object when it
does not apply. It is idempotent, keeps unknown fields, loses no text, and is prefix-stable: the
next request of a conversation starts with what it made of this one, or the prompt cache is lost.
One that cannot promise the last two says so.

A fixup that finds the request past a limit raises ApiError, which refuses it.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from launcher.chat.events import Call
from launcher.chat.types import Json, Request, ToolCall
from launcher.errors import ApiError

Undo = Callable[[Call], Call]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelTraits:
    """Holds what a fixup may know about the model, which deliberately excludes its name."""

    template: str = ""
    modalities: Json = field(default_factory=dict)
    refused_efforts: tuple[str, ...] = ()
    context: int = 0  # One request may have this many tokens. It is 0 if that is not known.
    media_marker: str = ""  # It is empty unless the server looks for it in a prompt.
    recall: Callable[[ToolCall], str | None] | None = None  # It finds the reasoning behind a call.
    schema_cache: dict[object, list["Fixup"]] = field(
        default_factory=dict, compare=False, repr=False
    )

    def quotes(self, word: str) -> bool:
        """Tells whether the template holds the word as a string, and so knows of it."""
        return f'"{word}"' in self.template or f"'{word}'" in self.template


@dataclass(frozen=True)
class Fixup:
    name: str
    apply: Callable[[Request, ModelTraits], Request]
    when: str  # This says what turns it on; the registry lists the values.
    # It takes the request as it was before, and converts a reply's calls to the client's terms.
    undo: Callable[[Request], Undo] | None = None
    loses_text: bool = False
    prefix_stable: bool = True


@dataclass(frozen=True)
class AppliedFixup:
    fixup: Fixup
    before: Request
    after: Request


@dataclass(frozen=True)
class Repair:
    request: Request
    steps: tuple[AppliedFixup, ...] = ()  # These fixups changed the request.
    failed: tuple[str, ...] = ()  # These raised an error, and were skipped.

    @property
    def applied(self) -> list[str]:
        return [step.fixup.name for step in self.steps]

    def undoers(self) -> list[Undo]:
        return [step.fixup.undo(step.before) for step in reversed(self.steps) if step.fixup.undo]


def apply_each(request: Request, fixups: Sequence[Fixup], traits: ModelTraits) -> Repair:
    steps, failed = [], []
    for fixup in fixups:
        try:
            repaired = fixup.apply(request, traits)
        except ApiError:  # The fixup refuses the request, which is not a failure.
            raise
        except Exception as error:
            log.warning("fixup %s was skipped: %s", fixup.name, type(error).__name__)
            log.debug("where it failed", exc_info=True)
            failed.append(fixup.name)
            continue
        if repaired is not request:
            steps.append(AppliedFixup(fixup, request, repaired))
            request = repaired
    return Repair(request, tuple(steps), tuple(failed))


@dataclass(frozen=True)
class Phase:
    """Groups fixups that run together. `run` may be a faster way to the result of `apply_each`."""

    fixups: tuple[Fixup, ...]
    run: Callable[[Request, Sequence[Fixup], ModelTraits], Repair] = apply_each


def repair(request: Request, chain: Iterable[Phase], traits: ModelTraits) -> Repair:
    total = Repair(request)
    for phase in chain:
        done = phase.run(total.request, phase.fixups, traits)
        total = Repair(done.request, total.steps + done.steps, total.failed + done.failed)
    return total
