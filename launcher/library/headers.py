"""Tells what a GGUF file is from its header. Headers are cached, since each takes a while to read.

Every function blocks.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from launcher.config.schema import ModelKind
from launcher.library import file_names
from launcher.llama import arguments, gguf
from launcher.storage import versioned
from launcher.system import paths

FORMAT = 1
_ENCODERS = re.compile(r"bert\b|encoder|embed", re.IGNORECASE)
_RANK_POOLING = 4
_NOT_FOR_LLAMA_SERVER = re.compile(
    r"flux|sd[x13]|ltxv|hyvid|wan|hidream|qwen_image|wavtok|whisper|parler"
)
_LONGEST_KEPT_TEXT = 200
# These are the values of `general.file_type`, in order. A dash marks one that is no longer used.
_FILE_TYPES = """F32 F16 Q4_0 Q4_1 - - - Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M
    Q5_K_S Q5_K_M Q6_K IQ2_XXS IQ2_XS Q2_K_S IQ3_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ3_M IQ2_S IQ2_M
    IQ4_XS IQ1_M BF16 - - - TQ1_0 TQ2_0 MXFP4 NVFP4 Q1_0 Q2_0"""
_QUANTISATIONS = {number: it for number, it in enumerate(_FILE_TYPES.split()) if it != "-"}


@dataclass(frozen=True)
class GgufFile:
    """Describes a file together with its other shards."""

    path: Path
    fields: Mapping[str, Any] = field(repr=False)
    parameters: int
    size: int

    @cached_property
    def name(self) -> str:
        return file_names.stem(self.path.name)

    @cached_property
    def family(self) -> str:
        return file_names.family(self.path.name)

    @property
    def architecture(self) -> str:
        return str(self.fields.get("general.architecture", ""))

    @property
    def quantisation(self) -> str:
        number = self.fields.get("general.file_type")
        known = _QUANTISATIONS.get(number) if isinstance(number, int) else None
        return known or file_names.quantisation(self.path.name)

    @property
    def trained_context(self) -> int:
        return self.number("context_length")

    @cached_property
    def kind(self) -> ModelKind | Literal["projector", "other"]:
        architecture = self.architecture
        if architecture == "clip":
            return "projector"
        is_a_model = architecture and self.fields.get("general.type", "model") == "model"
        is_a_draft = file_names.is_draft(self.path.name)
        # An image model's header says nothing of its shape, and a vocabulary's has no weights.
        has_a_shape = any(key.startswith(f"{architecture}.") for key in self.fields)
        is_a_model = is_a_model and (has_a_shape or not self.parameters)
        is_a_model = is_a_model and not self.name.startswith("ggml-vocab-")
        if not is_a_model or is_a_draft or _NOT_FOR_LLAMA_SERVER.match(architecture):
            return "other"
        pooling = self.number("pooling_type")
        if pooling == _RANK_POOLING or "rerank" in self.name.lower():
            return "rerank"
        is_bidirectional = self.fields.get(f"{architecture}.attention.causal") is False
        embeds = pooling or is_bidirectional or _ENCODERS.search(f"{architecture} {self.name}")
        return "embedding" if embeds else "chat"

    def number(self, key: str) -> int:
        return int(gguf.model_number(self.fields, key))


class Headers:
    """Keeps each header, in memory and on disk, for as long as its file stays the same."""

    def __init__(self) -> None:
        self._folder = versioned.Folder(paths.cache_dir() / "headers", FORMAT)
        self._known: dict[Path, tuple[str, gguf.Header]] = {}

    def read(self, path: Path) -> GgufFile:
        """Raises GgufError or OSError unless every shard is there, and whole."""
        headers, size = [], 0
        for shard in arguments.shards(path):
            if shard != path and not shard.exists():
                raise gguf.GgufError(f"lacks {shard.name}")
            stat = shard.stat()
            headers.append(self._header(shard, paths.version(stat)))
            headers[-1].check_length(stat.st_size)
            size += stat.st_size
        return GgufFile(path, headers[0].fields, sum(it.parameters for it in headers), size)

    def find(self, path: Path) -> GgufFile | None:
        try:
            return self.read(path)
        except (gguf.GgufError, OSError):
            return None

    def _header(self, path: Path, version: str) -> gguf.Header:
        known_version, header = self._known.get(path, ("", None))
        if header and known_version == version:
            return header
        key = hashlib.sha256(os.fsencode(path)).hexdigest()
        header = self._folder.get(key, lambda it: gguf.Header(*it[version]))
        if header is None:
            header = gguf.header(path)
            header = header._replace(fields=dict(filter(_is_kept, header.fields.items())))
            self._folder.put(key, {version: list(header)})
        self._known[path] = version, header
        return header


def _is_kept(item: tuple[str, Any]) -> bool:
    name, value = item
    is_long = isinstance(value, str) and len(value) > _LONGEST_KEPT_TEXT
    return not (is_long or name.startswith("tokenizer."))
