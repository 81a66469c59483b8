"""Describes a model by what its config declares, and else by what its server has shown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from launcher.catalog.entries import Entry
from launcher.chat.types import Json
from launcher.llama import arguments
from launcher.supervisor.warmup import LlamaServer

_THINKS = re.compile(r"think|reasoning", re.IGNORECASE)
_MODALITIES = {"image": "vision", "audio": "audio", "video": "video"}
_CONVERSIONS = {
    "audio_transcriptions": ("audio", "text"),
    "audio_speech": ("text", "audio"),
    "image_generation": ("text", "image"),
    "image_to_image": ("image", "image"),
}


@dataclass(frozen=True)
class Facts:
    """A field is empty, zero or None where nothing is known."""

    context: int = 0  # One request may have this many tokens.
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    calls_tools: bool | None = None
    reranks: bool = False
    embeds: bool = False

    def flags(self) -> dict[str, bool]:
        has = {
            "vision": "image" in self.inputs,
            "function_calling": self.calls_tools,
            "reranker": self.reranks,
            **{k: a in self.inputs and b in self.outputs for k, (a, b) in _CONVERSIONS.items()},
        }
        return {name: True for name in has if has[name]}

    def as_listed(self) -> Json:
        """Returns the fields that /v1/models shows."""
        architecture = {"input_modalities": self.inputs, "output_modalities": self.outputs}
        if self.inputs and self.outputs:
            architecture["modality"] = f"{'+'.join(self.inputs)}->{'+'.join(self.outputs)}"
        fields = {
            "architecture": {key: value for key, value in architecture.items() if value},
            "capabilities": self.flags(),
            "supported_parameters": ["tools", "tool_choice"] if self.calls_tools else [],
            "context_length": self.context,
            "context_window": self.context,
        }
        return {key: value for key, value in fields.items() if value}


def of(entry: Entry, llama: LlamaServer | None) -> Facts:
    words, declared = {*entry.spec.command.argv}, entry.config.capabilities
    reranks = bool(words & {"--rerank", "--reranking"})
    embeds = arguments.only_embeds(entry.spec.command.argv)
    seen = Facts(entry.context, ("text", "image") if has_projector(entry) else (), reranks=reranks)
    if llama:
        inputs = ("text", *(k for k, v in _MODALITIES.items() if llama.traits.modalities.get(v)))
        seen = Facts(llama.context, inputs, ("text",), not embeds, reranks)
    return Facts(
        declared.context or seen.context,
        declared.inputs or seen.inputs,
        declared.outputs or seen.outputs,
        seen.calls_tools if declared.tools is None else declared.tools,
        seen.reranks if declared.reranker is None else declared.reranker,
        embeds,
    )


def has_projector(entry: Entry) -> bool:
    return any(arguments.values(entry.spec.command.argv, "-mm", "--mmproj"))


def thinks(template: str) -> bool:
    return bool(_THINKS.search(template))
