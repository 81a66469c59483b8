"""Says what a model will be like once it runs, from its command and its file's header."""

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from launcher.config.schema import Model, ModelKind
from launcher.library.headers import GgufFile, Headers
from launcher.library.sizing import Fit, Room
from launcher.llama import arguments, detection, kv_cache
from launcher.llama.settings import ServerSettings

if TYPE_CHECKING:
    from launcher.catalog.entries import LaunchSpec


@dataclass(frozen=True)
class Outlook:
    """A field is zero or None where nothing is known."""

    kind: ModelKind | Literal["other"] | None = None
    context: int = 0  # One request may have this many tokens.
    file: GgufFile | None = None
    disk_size: int = 0
    memory_size: int = 0
    fit: Fit | None = None


def of(model: Model, spec: "LaunchSpec", headers: Headers, room: Room) -> Outlook:
    command = spec.command
    words = detection.server_flags(command.argv)
    if not words and spec.runs_llama_server:
        words = tuple(arguments.words(command.argv))
    settings = ServerSettings(arguments.in_effect(words, command.environment() if words else {}))
    weights = arguments.weights(command.argv)
    file = headers.find(weights[0]) if weights else None
    kind = _kind(model, spec, file)
    if file is None:
        return Outlook(kind, settings.expected_context(0))
    disk_size = 0
    for path in weights:
        with contextlib.suppress(OSError):
            disk_size += path.stat().st_size
    tokens = settings.number(0, "-c", "--ctx-size") or file.trained_context
    cache, is_fixed = kv_cache.of(file.fields, words), settings.number(0, "-c", "--ctx-size") > 0
    size = disk_size + cache.size(tokens, settings.has_full_window)
    if not is_fixed and room.fit(size) != "yes":
        # Left to itself, llama-server shrinks the context by as much as it finds that it must.
        size = disk_size + cache.size(min(tokens, 4096))
        return Outlook(kind, 0, file, disk_size, size, room.fit(size))
    context = settings.expected_context(file.trained_context) if words else 0
    return Outlook(kind, context, file, disk_size, size, room.fit(size))


def _kind(
    model: Model, spec: "LaunchSpec", file: GgufFile | None
) -> ModelKind | Literal["other"] | None:
    words, declared = {*arguments.words(spec.command.argv)}, model.capabilities
    if words & {"--rerank", "--reranking"} or declared.reranker:
        return "rerank"
    if arguments.only_embeds(spec.command.argv):
        return "rerank" if "rank" in words else "embedding"
    if model.kind:
        return model.kind
    if any(it and "text" not in it for it in (declared.inputs, declared.outputs)):
        return "other"
    if file:
        return "other" if file.kind == "projector" else file.kind
    return "chat" if spec.runs_llama_server else None
