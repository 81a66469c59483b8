"""The inference routes: the dialect that each speaks, and the path by which it goes on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from launcher.chat.memory import Shelf
from launcher.chat.types import Json
from launcher.dialects import openai
from launcher.dialects.anthropic import request as anthropic_request
from launcher.dialects.anthropic.errors import DIALECT as ANTHROPIC
from launcher.dialects.base import Dialect, Translation
from launcher.dialects.ollama import request as ollama_request
from launcher.dialects.ollama.reply import DIALECT as OLLAMA
from launcher.dialects.responses import request as responses_request
from launcher.dialects.responses.reply import DIALECT as RESPONSES

CHAT_COMPLETIONS = "/v1/chat/completions"


class Wanted(Enum):
    ANSWER = auto()  # the only one that takes a slot
    TOKEN_COUNT = auto()
    PROMPT = auto()
    FACTS = auto()


@dataclass(frozen=True)
class Endpoint:
    dialect: Dialect = openai.DIALECT
    translate: Callable[[Json, Shelf], Translation] | None = None  # None: no conversation in it
    wanted: Wanted = Wanted.ANSWER
    always_translated: bool = False  # for any server, since none but Ollama speaks Ollama's
    has_known_ending: bool = True  # so that a stream which lacks it was cut short
    methods: tuple[str, ...] = ("POST",)
    forwarded_as: str | None = None


_OTHER = Endpoint(has_known_ending=False)
_LOOK = Endpoint(wanted=Wanted.FACTS, has_known_ending=False)
_VERSIONED = {
    "chat/completions": Endpoint(translate=openai.translate),
    "completions": Endpoint(),
    "responses": Endpoint(RESPONSES, responses_request.translate),
    "messages": Endpoint(ANTHROPIC, anthropic_request.translate),
    "messages/count_tokens": Endpoint(ANTHROPIC, anthropic_request.translate, Wanted.TOKEN_COUNT),
    **dict.fromkeys(("embeddings", "rerank", "reranking"), _OTHER),
}
_OLLAMAS = {
    "/api/chat": ollama_request.translate_chat,
    "/api/generate": ollama_request.translate_generate,
    "/api/embed": ollama_request.translate_embed,
    "/api/embeddings": ollama_request.translate_embed,
}
_OTHERS = (
    *("/rerank", "/reranking", "/infill", "/completion", "/v1/systemone"),
    *("/v1/audio/speech", "/v1/audio/transcriptions", "/v1/images/generations", "/v1/images/edits"),
    *("/sdapi/v1/txt2img", "/sdapi/v1/img2img"),
)
ENDPOINTS = {
    **{f"/v1/{name}": endpoint for name, endpoint in _VERSIONED.items()},
    # For a server whose `proxy` already ends in a version of its own.
    **{f"/v/{name}": replace(it, forwarded_as=f"/{name}") for name, it in _VERSIONED.items()},
    **{path: Endpoint(OLLAMA, it, always_translated=True) for path, it in _OLLAMAS.items()},
    **dict.fromkeys(_OTHERS, _OTHER),
    "/audioapi/v1/tasks/run": replace(_OTHER, forwarded_as="/v1/tasks/run"),
    "/v1/audio/voices": replace(_LOOK, methods=("GET", "POST")),
    **dict.fromkeys(("/props", "/sdapi/v1/loras"), replace(_LOOK, methods=("GET",))),
    **dict.fromkeys(("/tokenize", "/detokenize"), _LOOK),
    "/apply-template": Endpoint(translate=openai.translate, wanted=Wanted.PROMPT),
}
_AT_A_SERVER = {it.forwarded_as or path: it for path, it in ENDPOINTS.items()}


def served_at(path: str) -> Endpoint | None:
    """For a path as a model's own server has it, under /upstream/MODEL."""
    return _AT_A_SERVER.get(path)


def dialect_at(path: str) -> Dialect:
    if path in ("/api/tags", "/api/show", "/api/ps"):
        return OLLAMA
    endpoints = (endpoint for route, endpoint in ENDPOINTS.items() if path.endswith(route))
    return next(endpoints, _OTHER).dialect
