"""Finds the files of a model that has `model` or `hf`, and the flags that its kind needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from launcher.config.loader import Config
from launcher.config.schema import Model
from launcher.library import sizing
from launcher.library.headers import Headers
from launcher.library.hub import records, references
from launcher.library.hub.download import Download
from launcher.library.hub.orders import Order
from launcher.library.sizing import Room
from launcher.llama import arguments, kv_cache
from launcher.llama.settings import ServerSettings

EMBEDDING_CONTEXT = 2048  # A text must fit in one batch, whose memory grows with its square.
_NO_PROJECTOR = {"--no-mmproj", "--no-mmproj-auto", "-mm", "--mmproj", "-mmu", "--mmproj-url"}


@dataclass(frozen=True)
class Weights:
    path: Path | None  # An `hf` model has none before its download.
    projector: Path | None = None
    download: Download | None = None  # This must come before its first start.


def locate(config: Config, model_id: str, env: Sequence[str] = ()) -> Weights:
    model, key = config.settings.models[model_id], ("models", model_id)
    projector = None
    if model.mmproj and _wants_projector(model):
        projector = config.path((*key, "mmproj"), model.mmproj)
    if model.model:
        return Weights(config.path((*key, "model"), model.model), projector)
    download = download_for(model, env)
    if not download or (model_id in config.own.settings.models and _needs_the_server(model.flags)):
        return Weights(None, projector)
    if files := records.files_of(download.order.reference, download.order.with_projector):
        return Weights(files.weights, projector or files.projector)
    return Weights(None, projector, download)


def download_for(model: Model, env: Sequence[str]) -> Download | None:
    """Returns None unless the model's `hf` names a repository."""
    if (reference := references.find(model.hf)) is None:
        return None
    flags = model.flags
    reference = replace(reference, tag=arguments.last(flags, "-hff", "--hf-file") or reference.tag)
    variables = dict(it.split("=", 1) for it in env)
    if token := arguments.last(flags, "-hft", "--hf-token"):
        variables["HF_TOKEN"] = token
    return Download(Order(reference, _wants_projector(model) and not model.mmproj), variables)


def _needs_the_server(flags: Sequence[str]) -> bool:
    """Only llama-server knows which of a repository's drafts it wants, and what it has cached."""
    has_own_draft = arguments.last(flags, "-md", "--model-draft", "--spec-draft-model")
    wants_a_draft = "draft-" in arguments.last(flags, "--spec-type") and not has_own_draft
    return wants_a_draft or "--offline" in flags


def _wants_projector(model: Model) -> bool:
    return _NO_PROJECTOR.isdisjoint(map(arguments.spelled, model.flags))


def flags_for(model: Model, located: Weights, headers: Headers, room: Room) -> list[str]:
    """Returns what `kind` and `context` stand for. The model's own flags follow, and win."""
    file = headers.find(located.path) if located.path else None
    own = ServerSettings(arguments.in_effect(model.flags, {}))
    embeds = model.kind in ("embedding", "rerank") or arguments.only_embeds(model.flags)
    flags = {"chat": ["--jinja"], "embedding": ["--embeddings"], "rerank": ["--rerank"], None: []}
    words = [it for it in flags[model.kind] if it not in model.flags]
    if model.kind == "embedding" and file and not file.number("pooling_type"):
        words += () if own.value("--pooling") else ("--pooling", "mean")
    context, slots = model.context, own.separate_slots
    if given := own.number(0, "-c", "--ctx-size"):
        context = given // slots
    elif context == "auto" and embeds:
        context = min(file.trained_context or EMBEDDING_CONTEXT, EMBEDDING_CONTEXT) if file else 0
    elif context == "auto":
        others = filter(None, [located.projector, *arguments.weights(model.flags)])
        size = sum(it.size for it in (file, *map(headers.find, others)) if it)
        cache = kv_cache.of(file.fields if file else {}, model.flags)
        trained = file.trained_context if file else 0
        context = sizing.choose_context(trained, size, cache, room, slots) if file else 0
    if context and not own.value("-c", "--ctx-size"):
        words += "-c", str(int(context) * slots)
    if context and embeds and (model.kind or model.context):  # A text must fit in one batch.
        for names in (("-b", "--batch-size"), ("-ub", "--ubatch-size")):
            words += () if own.value(*names) else (names[0], str(context))
    return words
