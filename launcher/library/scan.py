"""Finds the GGUF files on this machine, and tells from their headers what each is."""

import contextlib
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from launcher.llama import arguments, gguf

ModelKind = Literal["chat", "embedding", "rerank", "projector", "other"]
_SHARD = re.compile(r"-(\d{5})-of-\d{5}$")
_ENCODERS = re.compile(r"bert\b|encoder|embed", re.IGNORECASE)
_DRAFTS = ("mtp-", "eagle3-", "dflash-", "dspark-")  # -hf downloads these with a model.
_RANK_POOLING = 4
_QUANTISATION_SUFFIX = re.compile(
    r"mmproj|gguf|ud|i1|(b?f|fp|mxfp)\d+|[it]?q\d\w*|[kmlsx]{1,3}|[01]"
)
_GENERIC_WORD = re.compile(r"mmproj|model|b?f(16|32)")
_NOT_FOR_LLAMA_SERVER = re.compile(r"flux|sd[x13]|ltxv|hyvid|wan|hidream|qwen_image|wavtok|whisper")


@dataclass(frozen=True)
class GgufFile:
    path: Path
    fields: Mapping[str, Any] = field(repr=False)

    @property
    def name(self) -> str:
        return _SHARD.sub("", self.path.stem)

    @cached_property
    def kind(self) -> ModelKind:
        architecture = str(self.fields.get("general.architecture", ""))
        if architecture == "clip":
            return "projector"
        is_a_model = architecture and self.fields.get("general.type", "model") == "model"
        is_a_draft = self.name.startswith(_DRAFTS)
        if not is_a_model or is_a_draft or _NOT_FOR_LLAMA_SERVER.match(architecture):
            return "other"
        pooling = self.number("pooling_type")
        if pooling == _RANK_POOLING or "rerank" in self.name.lower():
            return "rerank"
        is_bidirectional = self.fields.get(f"{architecture}.attention.causal") is False
        embeds = pooling or is_bidirectional or _ENCODERS.search(f"{architecture} {self.name}")
        return "embedding" if embeds else "chat"

    @cached_property
    def family(self) -> str:
        """Returns the name without its quantisation and separators."""
        words = re.split(r"[-_. ]", self.name.lower())
        while words and _QUANTISATION_SUFFIX.fullmatch(words[-1]):
            words.pop()
        return "".join(word for word in words if not _GENERIC_WORD.fullmatch(word))

    def number(self, key: str) -> int:
        return int(gguf.model_number(self.fields, key))


@dataclass
class Library:
    models: list[GgufFile] = field(default_factory=list)
    projectors: list[GgufFile] = field(default_factory=list)
    skipped: list[tuple[Path, str]] = field(default_factory=list)

    def named(self) -> dict[str, GgufFile]:
        """Names the models after their files, and after their folders too if names collide."""
        counts, names = Counter(model.name for model in self.models), dict[str, GgufFile]()
        numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
        for model in self.models:
            stem = (
                model.name if counts[model.name] == 1 else f"{_publisher(model.path)}-{model.name}"
            )
            name = stem
            while name in names:
                name = f"{stem}-{next(numbers[stem])}"
            names[name] = model
        return dict(sorted(names.items()))

    def projector_of(self, model: GgufFile) -> GgufFile | None:
        """Finds a nearby projector that has the model's name, or that fits no other model."""
        fitting = [it for it in self.projectors if _fits(it, model)]
        named = [it for it in fitting if it.family == model.family]
        related = (it for it in fitting if _are_related(it.family, model.family))
        unnamed = (it for it in related if self._families_for(it) == {model.family})
        return next(iter(named), None) or next(unnamed, None)

    def _families_for(self, projector: GgufFile) -> set[str]:
        families = {it.family for it in self.models if _fits(projector, it)}
        return {it for it in families if _are_related(projector.family, it)}


def usual_folders(environ: Mapping[str, str]) -> list[Path]:
    """Returns the download folders of llama.cpp, Hugging Face and LM Studio."""
    home = Path.home()
    cache = Path(environ.get("XDG_CACHE_HOME") or home / ".cache")
    hub = Path(environ.get("HF_HOME") or cache / "huggingface") / "hub"
    folders = (
        environ.get("LLAMA_CACHE") or cache / "llama.cpp",
        home / "Library/Caches/llama.cpp",
        environ.get("HF_HUB_CACHE") or environ.get("HUGGINGFACE_HUB_CACHE") or hub,
        home / ".lmstudio/models",
        home / ".cache/lm-studio/models",
    )
    return [Path(folder) for folder in folders]


def scan(folders: Iterable[Path]) -> Library:
    library, seen = Library(), set[str]()
    for path in (path for folder in folders for path in _gguf_files(folder.absolute(), seen)):
        shard = _SHARD.search(path.stem)
        if shard and int(shard[1]) > 1:
            first = f"{path.stem[: shard.start(1)]}00001{path.stem[shard.end(1) :]}"
            if not path.with_stem(first).exists():
                library.skipped.append((path, "lacks its first shard"))
            continue
        try:
            found = _read(path)
        except (gguf.GgufError, OSError) as error:
            library.skipped.append((path, getattr(error, "strerror", None) or str(error)))
        else:
            (library.projectors if found.kind == "projector" else library.models).append(found)
    return library


def _read(path: Path) -> GgufFile:
    if "${" in str(path) or not str(path).isprintable():
        raise gguf.GgufError("has a name that a config cannot hold")
    if missing := [shard.name for shard in arguments.shards(path) if not shard.exists()]:
        raise gguf.GgufError(f"lacks {missing[0]}")
    found = GgufFile(path, gguf.metadata(path))
    if found.kind == "other":
        raise gguf.GgufError("is not a model that llama-server runs")
    return found


def _gguf_files(folder: Path, seen: set[str]) -> Iterator[Path]:
    """Yields each file once. It follows links, which Hugging Face's cache needs."""

    def is_new(path: Path) -> bool:
        real, count = os.path.realpath(path), len(seen)
        seen.add(real)
        return len(seen) > count

    if folder.is_file():
        yield from filter(is_new, [folder])
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in sorted(subfolders) if is_new(Path(parent, name))]
        files = (Path(parent, it) for it in sorted(names) if it.lower().endswith(".gguf"))
        files = (file for file in files if not _is_superseded(file))
        # macOS leaves ._NAME beside a file on a foreign disk, and a pipe is no model.
        yield from filter(is_new, (it for it in files if it.name[0] != "." and not it.is_fifo()))


def _is_superseded(file: Path) -> bool:
    """Tells whether Hugging Face's cache has this file in the newer revision that `main` names."""
    if found := re.fullmatch(r"(.*/models--[^/]+)/snapshots/([^/]+)/(.+)", str(file)):
        with contextlib.suppress(OSError, ValueError):
            current = Path(found[1], "refs/main").read_text().strip()
            return current != found[2] and Path(found[1], "snapshots", current, found[3]).exists()
    return False


def _fits(projector: GgufFile, model: GgufFile) -> bool:
    is_near = projector.path.parent in (model.path.parent, model.path.parent.parent)
    width = projector.number("vision.projection_dim")
    # A LLaVA projector does not report the model's width.
    is_llava = projector.fields.get("clip.has_llava_projector")
    is_as_wide = is_llava or width in (0, model.number("embedding_length"))
    return is_near and model.kind == "chat" and (is_as_wide or projector.family == model.family)


def _are_related(family: str, other: str) -> bool:
    return family in other or other in family


def _publisher(path: Path) -> str:
    """Returns the Hugging Face user that published a file, or else its folder's name."""
    repository = next((part for part in path.parts if part.startswith("models--")), None)
    return repository.split("--")[1] if repository else path.parent.name
