"""Describes the models that a client could be given, and picks the one to start with."""

from collections.abc import Sequence
from dataclasses import dataclass

from launcher.chat.types import Json
from launcher.clients import AGENTS
from launcher.clients.target import ASSUMED_CONTEXT, ChatModel

NOT_FOR_CHAT = {
    "embedding": "an embedding model",
    "rerank": "a reranker",
    "other": "no chat model",
}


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
        return self.kind not in NOT_FOR_CHAT


def as_candidate(item: Json) -> Candidate:
    """Reads an item of /v1/models."""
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


def best_for(client: str, chatting: Sequence[Candidate]) -> Candidate:
    """Picks the default model, or else the best placed of those whose context is large enough."""
    least = AGENTS[client].least_context if client in AGENTS else 0

    def merit(it: Candidate) -> tuple[bool, ...]:
        return it.is_default, not 0 < it.context < least, it.is_loaded, it.kind == "chat"

    return max(chatting, key=merit)


def offered(chosen: Candidate, candidates: Sequence[Candidate]) -> list[ChatModel]:
    """Returns the chat models, with the chosen one first."""
    others = (it for it in candidates if it.chats and it.name != chosen.name)
    return [
        ChatModel(it.name, it.context or ASSUMED_CONTEXT, it.sees_images)
        for it in (chosen, *others)
    ]


def why_cramped(client: str, model: Candidate) -> str | None:
    if (agent := AGENTS.get(client)) and 0 < model.context < agent.least_context:
        size = f"{model.name}'s context of {model.context} tokens"
        return f"{size} is too small for {client}, which {agent.appetite}"
    return None
