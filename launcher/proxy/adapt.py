"""The first half of stage 7: makes the changes that need I/O, which a fixup may not do.

Their results stay in `Prepared`, so a second attempt repeats only the repair.
"""

import asyncio
from collections.abc import Set
from dataclasses import dataclass, replace

from launcher.errors import ApiError
from launcher.inputs import limits, names, parts
from launcher.proxy import truncate_chat, truncate_texts
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.payloads import Payload
from launcher.proxy.prepare import Cut, Prepared, Snapshot, prepare
from launcher.proxy.repair import repair
from launcher.proxy.servers import Server
from launcher.proxy.stores import CallerStore
from launcher.routing.callers import Rights
from launcher.routing.targets import Target
from launcher.supervisor.warmup import LlamaServer


async def adapt(
    prepared: Prepared, server: Server, fixups: Set[str], store: CallerStore
) -> Prepared:
    llama = server.llama
    prepared = await _with_files_converted(prepared, llama, fixups, store)
    translation = prepared.translation_for(llama is not None)
    if translation:
        await store.fetch_reasoning(translation.request, fixups)
    if not (translation and translation.truncates and llama and llama.context):
        return prepared
    if translation.route:
        cut = await truncate_texts.find_cut(server, translation.request)
    else:
        cut = await truncate_chat.find_cut(server, prepared, fixups, store)
    return prepared.adapted(prepared.conversions, cut)


async def _with_files_converted(
    prepared: Prepared, llama: LlamaServer | None, fixups: Set[str], store: CallerStore
) -> Prepared:
    translation = prepared.translation_for(llama is not None)
    if not translation or translation.route or not parts.has_any(translation.request):
        return prepared
    sees = bool(llama.traits.modalities.get("vision")) if llama else names.IMAGES in fixups
    converter, request = parts.PartConverter(store.convert, sees), translation.request
    steps = []
    try:
        async with asyncio.timeout(limits.REQUEST_SECONDS):
            if names.PDFS in fixups:
                steps.append(Snapshot(names.PDFS, request := await converter.pdfs(request)))
            if names.IMAGES in fixups and sees:
                steps.append(Snapshot(names.IMAGES, request := await converter.images(request)))
    except TimeoutError:
        message = f"its files were not converted within {limits.REQUEST_SECONDS} s; send it again"
        raise ApiError(503, "unavailable", f"the request was given up, as {message}") from None
    if translation.request is not prepared.payload.fields:
        # The translation wrote these parts, so they must not reach a server with fixups off.
        steps.append(Snapshot("unknown-parts", parts.files_as_notes(request)))
    before = [translation.request, *(step.body for step in steps)]
    changed = (step for step, old in zip(steps, before, strict=False) if step.body is not old)
    return prepared.adapted(tuple(changed))


@dataclass(frozen=True)
class Replay:
    """Works out a captured request's steps again, since a capture keeps only its bytes."""

    target: Target
    rights: Rights
    llama: LlamaServer | None
    store: CallerStore
    cut: Cut | None  # The server that counted the tokens may be gone.

    @classmethod
    def of(cls, outgoing: Outgoing, store: CallerStore) -> "Replay":
        prepared = outgoing.prepared
        return cls(prepared.target, prepared.rights, outgoing.llama, replace(store), prepared.cut)

    async def run(self, payload: Payload, fixups: Set[str]) -> Outgoing:
        store = replace(self.store)  # The capture must not hold on to what this copy fetches.
        stored = await store.fetch(payload.references())
        prepared = prepare(payload, self.target, stored, self.rights)
        prepared = await _with_files_converted(prepared, self.llama, fixups, store)
        if translation := prepared.translation_for(self.llama is not None):
            await store.fetch_reasoning(translation.request, fixups)
        if self.cut:
            prepared = prepared.adapted(prepared.conversions, self.cut)
        return repair(prepared, self.llama, fixups, store)
