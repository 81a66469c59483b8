"""Keeps the probe's verdicts on disk, so that a template is probed once.

This is only a cache. If a verdict cannot be read or written, the probe runs again.
"""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

from launcher.chat import codec
from launcher.chat.types import Json
from launcher.fixups import probe
from launcher.storage import versioned

FORMAT = 1
_DECIDING_PROPS = (
    *("chat_template", "chat_template_tool_use", "chat_template_caps", "build_info"),
    *("modalities", "bos_token", "eos_token"),
)


def key_for(props: Json, settings: Sequence[str]) -> str:
    deciding = [probe.fingerprint(), [props.get(name) for name in _DECIDING_PROPS], settings]
    return hashlib.sha256(codec.dumps(deciding)).hexdigest()


class VerdictStore:
    def __init__(self, directory: Path) -> None:
        self._folder = versioned.Folder(directory, FORMAT)
        self._known: dict[str, probe.Verdict] = {}

    def get(self, key: str) -> probe.Verdict | None:
        if key not in self._known and (found := self._folder.get(key, _decoded)):
            self._known[key] = found
        return self._known.get(key)

    def put(self, key: str, verdict: probe.Verdict) -> None:
        self._known[key] = verdict
        self._folder.put(key, dataclasses.asdict(verdict))


def _decoded(record: Json) -> probe.Verdict:
    findings = tuple(
        probe.Finding(it["sample"], it["fault"], tuple(it["remedy"]), it["mended"])
        for it in record["findings"]
    )
    efforts, excerpts = tuple(record["refused_efforts"]), tuple(record.get("excerpts", ()))
    return probe.Verdict(tuple(record["fixups"]), findings, efforts, excerpts)
