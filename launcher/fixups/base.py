"""What a fixup is, and how a chain of them is applied.

A fixup is a pure function. It never changes its argument, and returns that very object when it
does not apply. It is idempotent, keeps unknown fields, loses no text, and is prefix-stable: the
next request of a conversation starts with what it made of this one, or the prompt cache is lost.
One that cannot promise the last two says so.

A fixup that finds the request past a limit raises ApiError, which refuses it.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from launcher.chat.events import Call
from launcher.chat.types import Json, Request, ToolCall
from launcher.errors import ApiError
from launcher.fixups.shortcuts import Memo, Shortcuts

Undo = Callable[[Call], Call]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelTraits:
    """What a fixup may know of where the request is going. The model's name is not among it."""

    template: str = ""
    modalities: Json = field(default_factory=dict)
    refused_efforts: tuple[str, ...] = ()
    recall: Callable[[ToolCall], str | None] | None = None  # the reasoning behind a call
    memo: Memo = field(default_factory=dict, compare=False, repr=False)

    def quotes(self, word: str) -> bool:
        """Whether the template has it as a string, and so knows of it."""
        return f'"{word}"' in self.template or f"'{word}'" in self.template


class Scope(Enum):
    """What a fixup looks for. A narrow scope lets `repair` pass over it; see shortcuts.py."""

    ANYTHING = auto()
    IRREGULAR_TURNS = auto()
    IRREGULAR_TURNS_OR_FIELDS = auto()  # those beside `messages`
    SCHEMAS = auto()  # which it alone changes, and in the same way for every target
    SCHEMAS_THEN_TURNS = auto()  # it changes turns only if it has changed a schema


@dataclass(frozen=True)
class Fixup:
    name: str
    apply: Callable[[Request, ModelTraits], Request]
    # Given the request as it was before, what turns the reply back into the client's terms.
    undo: Callable[[Request], Undo] | None = None
    loses_text: bool = False
    prefix_stable: bool = True
    scope: Scope = Scope.ANYTHING


@dataclass(frozen=True)
class Step:
    fixup: Fixup
    before: Request
    after: Request


@dataclass(frozen=True)
class Repair:
    request: Request
    steps: tuple[Step, ...]  # of the fixups that changed it
    failed: tuple[str, ...]  # those that raised, and were skipped

    @property
    def applied(self) -> list[str]:
        return [step.fixup.name for step in self.steps]

    def undoers(self) -> list[Undo]:
        return [step.fixup.undo(step.before) for step in reversed(self.steps) if step.fixup.undo]


def repair(
    request: Request, chain: Iterable[Fixup], target: ModelTraits, is_ordinary: bool = False
) -> Repair:
    """`is_ordinary` says that `codec.is_ordinary` is already known to hold."""
    shortcuts = Shortcuts(target.memo, request["messages"] if is_ordinary else None)
    steps, failed = [], []
    for fixup in chain:
        try:
            repaired = _applied(fixup, request, target, shortcuts)
        except ApiError:  # a refusal, and no failure
            raise
        except Exception as error:
            log.warning("fixup %s was skipped: %s", fixup.name, type(error).__name__)
            log.debug("where it failed", exc_info=True)
            failed.append(fixup.name)
            continue
        if repaired is not request:
            steps.append(Step(fixup, request, repaired))
            request = repaired
    return Repair(request, tuple(steps), tuple(failed))


def _applied(fixup: Fixup, request: Request, target: ModelTraits, shortcuts: Shortcuts) -> Request:
    if fixup.scope is Scope.ANYTHING:
        return fixup.apply(request, target)
    if fixup.scope is Scope.IRREGULAR_TURNS and shortcuts.has_regular_turns(request):
        return request
    if fixup.scope is Scope.IRREGULAR_TURNS_OR_FIELDS and shortcuts.has_regular_turns(request):
        fields: Request = request | {"messages": []}
        if fixup.apply(fields, target) is fields:
            return request
    elif fixup.scope in (Scope.SCHEMAS, Scope.SCHEMAS_THEN_TURNS):
        changes = shortcuts.of_schemas(request, fixup.name, lambda it: fixup.apply(it, target))
        if fixup.scope is Scope.SCHEMAS or not changes:
            return request | changes if changes else request
    return fixup.apply(request, target)
