"""Finds the chat models that `connect` and `launch` give a client, and the one to start with."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

from launcher.cli.remote import LauncherClient
from launcher.clients import AGENTS, KEY_VARIABLE
from launcher.clients.candidates import (
    NOT_FOR_CHAT,
    Candidate,
    as_candidate,
    best_for,
    offered,
    why_cramped,
)
from launcher.clients.target import ASSUMED_CONTEXT, ClientTarget
from launcher.errors import LauncherError

_PULL_HINT = "get one with 'llama-launcher pull ggml-org/gpt-oss-20b-GGUF'"


def listed_by(launcher: LauncherClient) -> list[Candidate]:
    return [as_candidate(item) for item in launcher.ask("/v1/models").get("data", [])]


def find(name: str, listed: Sequence[Candidate], launcher: LauncherClient) -> Candidate | None:
    """Keeps the name as it was given, since an alias may have settings of its own."""
    named = [it for it in listed if name in (it.name, *it.aliases)]
    if named:
        return replace(max(named, key=lambda it: it.is_local), name=name)
    try:  # It may be unlisted.
        row = launcher.ask(f"/api/library/{quote(name, safe='')}")
    except LauncherError:
        return None
    return Candidate(name, row["context"], row["kind"], sees_images=row["vision"], is_local=True)


def require_chat(model: Candidate, candidates: Sequence[Candidate]) -> None:
    if model.kind in NOT_FOR_CHAT:
        names = [it.name for it in candidates if it.chats]
        hint = f"name a chat model: {_some(names)}" if names else _PULL_HINT
        raise LauncherError(f"{model.name} is {NOT_FOR_CHAT[model.kind]}; {hint}")


def pick(client: str, candidates: Sequence[Candidate]) -> Candidate:
    """Picks the default model, or else the best placed of those whose context is large enough."""
    chatting = [it for it in candidates if it.chats]
    if not chatting:
        raise LauncherError(f"there is no chat model; {_PULL_HINT}")
    best = best_for(client, chatting)
    if others := [it.name for it in chatting if it is not best]:
        why = ", the default" if best.is_default else ", which is loaded" if best.is_loaded else ""
        note(f"using {best.name}{why}; name another after the client: {_some(others)}")
    return best


def target(
    client: str, url: str, chosen: Candidate, candidates: Sequence[Candidate], context: int | None
) -> ClientTarget:
    """Puts the chosen model first, and says so if its context is unknown or too small."""
    if context is not None and context <= 0:
        raise LauncherError("-context must be a positive number of tokens")
    chosen = replace(chosen, context=context or chosen.context)
    if chosen.context:
        _warn_if_cramped(client, chosen)
    else:
        assumed = f"so {ASSUMED_CONTEXT} is assumed; -context N sets it"
        note(f"{chosen.name}'s context size is not known yet, {assumed}")
    models = offered(chosen, candidates)
    key = os.environ.get(KEY_VARIABLE, "").strip() or "none"
    return ClientTarget((url if "://" in url else f"http://{url}").rstrip("/"), key, models)


def _warn_if_cramped(client: str, model: Candidate) -> None:
    if why := why_cramped(client, model):
        fix = f"llama-launcher set {shlex.quote(model.name)} context={AGENTS[client].least_context}"
        print(f"warning: {why}; raise it with: {fix}", file=sys.stderr)


def _some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)
