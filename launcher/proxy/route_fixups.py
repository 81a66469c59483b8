"""Repairs the requests to llama-server that are no conversation, and so skip the fixups' chain."""

from collections.abc import Set

from launcher.chat import turns
from launcher.chat.types import Request
from launcher.inputs import names
from launcher.proxy.prepare import EMBEDDING_ROUTES, Snapshot

_COMPLETION_ROUTES = ("/v1/completions", "/completions", "/completion", "/infill")
_WINDOWS = ("repeat_last_n", "dry_penalty_last_n")


def steps(path: str, request: Request, context: int, fixups: Set[str]) -> tuple[Snapshot, ...]:
    if path in EMBEDDING_ROUTES and names.EMBEDDINGS in fixups:
        # SDKs write null for a field that is not set, and llama-server answers 500 to that.
        repaired = turns.without(request, *(key for key, it in request.items() if it is None))
        if repaired is not request or "dimensions" in request:  # The relay shortens the reply.
            return (Snapshot(names.EMBEDDINGS, repaired),)
    # Older builds read -1 as the whole context, and newer ones refuse it.
    whole = {name: context for name in _WINDOWS if request.get(name) == -1}
    if whole and context and path in _COMPLETION_ROUTES and names.WINDOWS in fixups:
        return (Snapshot(names.WINDOWS, request | whole),)
    return ()
