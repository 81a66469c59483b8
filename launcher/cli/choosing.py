"""Finds the chat models that `connect` and `launch` give a client, and the one to start with."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

from launcher.chat.types import Json
from launcher.cli.clients import AGENTS, KEY_VARIABLE
from launcher.cli.clients.target import ASSUMED_CONTEXT, ChatModel, ClientTarget
from launcher.cli.remote import LauncherClient
from launcher.errors import LauncherError

_NOT_FOR_CHAT = {
    "embedding": "an embedding model",
    "rerank": "a reranker",
    "other": "no chat model",
}
_PULL_HINT = "get one with 'llama-launcher pull ggml-org/gpt-oss-20b-GGUF'"


@dataclass(frozen=True)
class Candidate:
    name: str
    context: int = 0  # This is 0 if it is not known.
    kind: str | None = None
    aliases: Sequence[str] = ()
    sees_images: bool = False
    is_default: bool = False
    is_loaded: bool = False
    is_local: bool = False  # A peer's model, a selector or a profile's name is not.

    @property
    def chats(self) -> bool:
        return self.kind not in _NOT_FOR_CHAT


def listed_by(launcher: LauncherClient) -> list[Candidate]:
    return [_candidate(item) for item in launcher.ask("/v1/models").get("data", [])]


def _candidate(item: Json) -> Candidate:
    meta = item.get("meta", {})
    routing = meta.get("llamaswap", {})
    peer = routing.get("peerID")
    return Candidate(
        item["id"],
        item.get("context_length", 0),
        meta.get("kind"),
        [item["id"].removeprefix(f"{peer}/")] if peer else routing.get("aliases", ()),
        sees_images=item.get("capabilities", {}).get("vision", False),
        is_default=meta.get("default", False),
        is_loaded=item.get("status", {}).get("value") == "loaded",
        is_local=routing.get("type") in ("model", "alias"),
    )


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
    if model.kind in _NOT_FOR_CHAT:
        names = [it.name for it in candidates if it.chats]
        hint = f"name a chat model: {_some(names)}" if names else _PULL_HINT
        raise LauncherError(f"{model.name} is {_NOT_FOR_CHAT[model.kind]}; {hint}")


def pick(client: str, candidates: Sequence[Candidate]) -> Candidate:
    """Picks the default model, or else the best placed of those whose context is large enough."""
    chatting = [it for it in candidates if it.chats]
    if not chatting:
        raise LauncherError(f"there is no chat model; {_PULL_HINT}")
    least = AGENTS[client].least_context if client in AGENTS else 0

    def merit(it: Candidate) -> tuple[bool, ...]:
        return it.is_default, not 0 < it.context < least, it.is_loaded, it.kind == "chat"

    best = max(chatting, key=merit)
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
    others = (it for it in candidates if it.chats and it.name != chosen.name)
    models = [
        ChatModel(it.name, it.context or ASSUMED_CONTEXT, it.sees_images)
        for it in (chosen, *others)
    ]
    key = os.environ.get(KEY_VARIABLE, "").strip() or "none"
    return ClientTarget((url if "://" in url else f"http://{url}").rstrip("/"), key, models)


def _warn_if_cramped(client: str, model: Candidate) -> None:
    if (agent := AGENTS.get(client)) and model.context < agent.least_context:
        fix = f"llama-launcher set {shlex.quote(model.name)} context={agent.least_context}"
        print(
            f"warning: {model.name}'s context of {model.context} tokens is too small for {client}, "
            f"which {agent.appetite}; raise it with: {fix}",
            file=sys.stderr,
        )


def _some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)
