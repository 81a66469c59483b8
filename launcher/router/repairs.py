"""Applies one model's fixups to one request, and arranges what its reply must pass through."""

import functools
from collections.abc import Set
from dataclasses import dataclass, replace

from launcher.chat import tools
from launcher.chat.memory import Shelf
from launcher.chat.types import Request
from launcher.config.schema import Served
from launcher.fixups import registry
from launcher.fixups.base import Repair, Target, repair
from launcher.fixups.reasoning import recall
from launcher.fixups.replies import held_calls
from launcher.fixups.replies import registry as reply_registry
from launcher.fixups.replies.call_syntax import Offer
from launcher.fixups.reply import ReplyChain, ReplyFixup, Report
from launcher.fixups.tools import as_text
from launcher.supervisor.warmup import Llama

_chain = functools.lru_cache(maxsize=64)(registry.chain)


def names_for(model: Served, llama: Llama | None, on_trial: Set[str] = frozenset()) -> set[str]:
    """Another kind of server gets only what the config asks for."""
    automatic = {held_calls.NAME} if model.retries else set()
    if llama:
        automatic = {*registry.RULES, *llama.verdict.fixups, *llama.learned, *on_trial}
        automatic |= {*reply_registry.RULES}
        if llama.keeps_raw_reasoning:
            automatic -= {*reply_registry.SORT_OUT_REASONING}
    names = {*(automatic if model.fixups.auto else ()), *model.fixups.add} - {*model.fixups.skip}
    if model.reasoning_replay in registry.BY_REASONING_REPLAY:
        names.add(registry.BY_REASONING_REPLAY[model.reasoning_replay])
    if model.reasoning_replay == "none":
        names.discard(recall.FIXUP.name)
    return names


@dataclass(frozen=True)
class Repaired:
    repair: Repair
    names: Set[str]
    thoughts: Shelf

    def reply_chain(self, report: Report) -> ReplyChain:
        request, names = self.repair.request, self.names
        if request.get("reasoning_format") == "none":
            names = names - {*reply_registry.SORT_OUT_REASONING}
        # The tools as the model saw them, even if it saw them as text.
        listed = (step.before for step in self.repair.steps if step.fixup is as_text.FIXUP)
        offer = Offer(tools.functions(next(listed, request)))
        shape = request.get("response_format")
        wants_json = isinstance(shape, dict) and shape.get("type") != "text"

        def new_fixups() -> list[ReplyFixup]:
            fixups = reply_registry.build(names, offer, wants_json, report) + self.repair.undoers()
            remembers = recall.FIXUP.name in names and offer.functions
            return [*fixups, recall.Remember(self.thoughts)] if remembers else fixups

        return ReplyChain(new_fixups)


def apply(
    request: Request,
    names: Set[str],
    llama: Llama | None,
    thoughts: Shelf,
    is_ordinary: bool = False,
) -> Repaired:
    target = llama.target if llama else Target()
    if thoughts.may_hold_something:
        target = replace(target, recall=lambda call: thoughts.get(recall.key(call)))
    return Repaired(repair(request, _chain(frozenset(names)), target, is_ordinary), names, thoughts)
