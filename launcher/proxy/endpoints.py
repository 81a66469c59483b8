"""Lists the inference routes: the dialect that each speaks, and the path by which it goes on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from launcher.chat.types import Json
from launcher.dialects.anthropic import request as anthropic
from launcher.dialects.anthropic.reply import DIALECT as ANTHROPIC
from launcher.dialects.base import Dialect, StoredItems, Translation
from launcher.dialects.ollama import request as ollama
from launcher.dialects.ollama.reply import DIALECT as OLLAMA
from launcher.dialects.openai import request as openai
from launcher.dialects.openai.reply import DIALECT as OPENAI
from launcher.dialects.responses import history
from launcher.dialects.responses import request as responses
from launcher.dialects.responses.reply import DIALECT as RESPONSES

CHAT_COMPLETIONS = "/v1/chat/completions"


class Wanted(Enum):
    ANSWER = auto()
    TOKEN_COUNT = auto()
    PROMPT = auto()
    FACTS = auto()


@dataclass(frozen=True)
class Endpoint:
    dialect: Dialect = OPENAI
    translate: Callable[[Json, StoredItems], Translation] | None = (
        None  # Only conversations have it.
    )
    wanted: Wanted = Wanted.ANSWER
    references: Callable[[Json], list[str]] = lambda body: []
    always_translated: bool = False  # No server but Ollama itself speaks Ollama's dialect.
    has_known_ending: bool = True  # A stream that lacks the ending was then cut short.
    methods: tuple[str, ...] = ("POST",)
    forwarded_as: str | None = None
    reply_object: str | None = None  # A reply that no encoder writes has this as its `object`.

    @property
    def generates(self) -> bool:
        """Tells whether a request takes one of the server's slots."""
        return self.wanted is Wanted.ANSWER

    @property
    def is_chat(self) -> bool:
        return self.translate is openai.translate


_OTHER = Endpoint(has_known_ending=False)
_LOOKUP = Endpoint(wanted=Wanted.FACTS, has_known_ending=False)
_COUNT = Endpoint(wanted=Wanted.TOKEN_COUNT, reply_object="response.input_tokens")

_VERSIONED = {
    "chat/completions": Endpoint(translate=openai.translate),
    "chat/completions/input_tokens": replace(_COUNT, translate=openai.translate),
    "completions": Endpoint(),
    "responses": Endpoint(RESPONSES, responses.translate, references=history.references),
    "responses/input_tokens": replace(
        _COUNT, dialect=RESPONSES, translate=responses.translate, references=history.references
    ),
    "messages": Endpoint(ANTHROPIC, anthropic.translate),
    "messages/count_tokens": Endpoint(ANTHROPIC, anthropic.translate, Wanted.TOKEN_COUNT),
    **dict.fromkeys(("embeddings", "rerank", "reranking"), _OTHER),
}
_OLLAMAS = {
    "/api/chat": ollama.translate_chat,
    "/api/generate": ollama.translate_generate,
    "/api/embed": ollama.translate_embed,
    "/api/embeddings": ollama.translate_embed,
}
_OTHERS = (
    *("/rerank", "/reranking", "/infill", "/completion", "/v1/systemone"),
    *("/v1/audio/speech", "/v1/audio/transcriptions", "/v1/images/generations", "/v1/images/edits"),
    *("/sdapi/v1/txt2img", "/sdapi/v1/img2img"),
)

ENDPOINTS = {
    **{f"/v1/{name}": endpoint for name, endpoint in _VERSIONED.items()},
    # These serve a model whose `proxy` already ends in a version of its own.
    **{f"/v/{name}": replace(it, forwarded_as=f"/{name}") for name, it in _VERSIONED.items()},
    **{path: Endpoint(OLLAMA, it, always_translated=True) for path, it in _OLLAMAS.items()},
    **dict.fromkeys(_OTHERS, _OTHER),
    "/audioapi/v1/tasks/run": replace(_OTHER, forwarded_as="/v1/tasks/run"),
    "/v1/audio/voices": replace(_LOOKUP, methods=("GET", "POST")),
    **dict.fromkeys(("/props", "/sdapi/v1/loras"), replace(_LOOKUP, methods=("GET",))),
    **dict.fromkeys(("/tokenize", "/detokenize"), _LOOKUP),
    "/apply-template": Endpoint(translate=openai.translate, wanted=Wanted.PROMPT),
}
_AT_A_SERVER = {it.forwarded_as or path: it for path, it in ENDPOINTS.items()}


def served_at(path: str) -> Endpoint | None:
    """Looks up a path as a model's own server has it, under /upstream/MODEL."""
    return _AT_A_SERVER.get(path)


def dialect_at(path: str) -> Dialect:
    """Returns the dialect in which an error on any path should be worded."""
    if path in ("/api/tags", "/api/show", "/api/ps", "/api/pull", "/api/copy", "/api/delete"):
        return OLLAMA
    endpoints = (endpoint for route, endpoint in ENDPOINTS.items() if path.endswith(route))
    return (served_at(path) or next(endpoints, _OTHER)).dialect
