"""Stage 7: picks the form of a request that suits its server, and applies that server's fixups.

Serving, `explain` and a capture's diffs all come through here, so they show the same steps.
"""

import functools
from collections.abc import Callable, Sequence, Set
from dataclasses import replace

from launcher.chat import content
from launcher.chat.types import Message, Request
from launcher.config.schema import ServerConfig
from launcher.fixups import base, registry
from launcher.fixups.base import AppliedFixup, Fixup, ModelTraits, Repair
from launcher.fixups.replies import registry as reply_registry
from launcher.fixups.replies.gate import WHOLE_CALLS
from launcher.inputs import names as input_names
from launcher.proxy import route_fixups
from launcher.proxy.endpoints import CHAT_COMPLETIONS
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.planning import plan_reply
from launcher.proxy.prepare import Prepared, Snapshot
from launcher.proxy.stores import CallerStore
from launcher.supervisor.warmup import LlamaServer

_chain = functools.lru_cache(maxsize=64)(registry.chain)


def repair(
    prepared: Prepared,
    llama: LlamaServer | None,
    fixups: Set[str],
    store: CallerStore,
    added_turns: Sequence[Message] = (),
) -> Outgoing:
    payload, translation = prepared.payload, prepared.translation_for(llama is not None)
    steps = tuple(prepared.steps(is_translated=translation is not None))
    if llama and (translation is None or translation.route):
        route = (translation and translation.route) or payload.forwarded_path
        steps += route_fixups.steps(route, steps[-1].body, llama.context, fixups)
    if translation is None:
        query = payload.query and f"?{payload.query}"
        outgoing = Outgoing(prepared, llama, None, payload.forwarded_path + query, steps)
    elif translation.route:
        outgoing = Outgoing(prepared, llama, translation, translation.route, steps)
    else:
        request = steps[-1].body
        if added_turns:
            request = request | {"messages": [*request["messages"], *added_turns]}
        traits = replace(llama.traits if llama else ModelTraits(), recall=store.recall)
        chain = _chain(frozenset(fixups))
        repaired = base.repair(request, chain, traits)

        def variant(edit: Callable[[list[Message]], list[Message]]) -> Request:
            edited = request | {"messages": edit(request["messages"])}
            return base.repair(edited, chain, traits).request

        steps += (Snapshot("retry", request),) if added_turns else ()
        steps += tuple(Snapshot(step.fixup.name, step.after) for step in repaired.steps)
        repaired = _with_conversions(prepared, repaired)
        is_versionless = payload.path.startswith("/v/") and llama is None
        path = CHAT_COMPLETIONS.removeprefix("/v1" if is_versionless else "")
        outgoing = Outgoing(prepared, llama, translation, path, steps, fixups, repaired, variant)
    return plan_reply(outgoing)


def _with_conversions(prepared: Prepared, repaired: Repair) -> Repair:
    """Lists the conversions first among the fixups, so that they are reported in the same way."""
    before, steps = prepared.translation.request, []
    for name, after in prepared.conversions:
        done = Fixup(name, lambda request, traits: request, registry.RULE)
        steps.append(AppliedFixup(done, before, after))
        before = after
    return replace(repaired, steps=(*steps, *repaired.steps))


def notes_on(outgoing: Outgoing) -> dict[str, list[str]]:
    """Adds to a request's notes what was done outside the fixups' chain."""
    notes, cut = outgoing.notes(), outgoing.prepared.cut
    if outgoing.repair is None:
        notes["fixups"] += (it.name for it in outgoing.steps if it.name in input_names.NAMES)
    if _lost_an_image(outgoing):
        notes["dropped"].append("image")
    return notes | {"truncated": list(cut.notes) if cut else []}


def _lost_an_image(outgoing: Outgoing) -> bool:
    """Tells whether `image-formats` left text in an image's place, which its name does not say."""

    def images(request: Request) -> int:
        parts = (part for it in request["messages"] for part in content.parts(content.of(it)))
        return sum(isinstance(it, dict) and it.get("type") == "image_url" for it in parts)

    steps = outgoing.repair.steps if outgoing.repair else ()
    return any(
        it.fixup.name == input_names.IMAGES and images(it.after) < images(it.before) for it in steps
    )


def fixups_for(
    config: ServerConfig, llama: LlamaServer | None, was_refused: bool = False
) -> set[str]:
    """Names the fixups that are on. Another kind of server gets only what its config asks for."""
    automatic = {WHOLE_CALLS} if config.retries else set()
    if llama:
        automatic = {*registry.RULES, *reply_registry.RULES, *llama.verdict.fixups, *llama.learned}
        automatic |= {*input_names.NAMES}
        automatic |= registry.AFTER_REFUSAL if was_refused else set()
        automatic -= reply_registry.SPLIT_REASONING if llama.keeps_raw_reasoning else set()
    choice = config.fixups
    names = {*(automatic if choice.auto else ()), *choice.add} - {*choice.skip}
    if config.reasoning_replay in registry.BY_REASONING_REPLAY:
        names.add(registry.BY_REASONING_REPLAY[config.reasoning_replay])
    if config.reasoning_replay == "none":
        names.discard(registry.RECALL)
    return names
