"""Stores the memory that each command was measured to take. A lost record is measured again."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from launcher.chat import codec
from launcher.chat.types import Json
from launcher.llama import arguments
from launcher.process.command import Command
from launcher.storage import versioned
from launcher.system import paths

FORMAT = 1


@dataclass(frozen=True)
class Footprint:
    amounts: Mapping[str, int]  # This maps each pool to bytes.
    load_seconds: float
    growth: int = 0  # This is the most RAM that it has added after a load.


def key_for(command: Command) -> str:
    """Hashes the command and the versions of its files. It reads the disk."""
    files = [*arguments.weights(command.argv), Path(command.executable() or "")]
    deciding = [command.argv, command.env, [*map(paths.stamp, files)]]
    return hashlib.sha256(codec.dumps(deciding)).hexdigest()


class FootprintStore:
    def __init__(self, directory: Path) -> None:
        self._folder = versioned.Folder(directory, FORMAT)

    def get(self, key: str) -> Footprint | None:
        return self._folder.get(key, _decoded)

    def put(self, key: str, footprint: Footprint) -> None:
        self._folder.put(key, vars(footprint))

    def note_growth(self, key: str, growth: int) -> None:
        if footprint := self.get(key):
            self.put(key, replace(footprint, growth=growth))


def _decoded(record: Json) -> Footprint:
    amounts = {pool: int(size) for pool, size in record["amounts"].items()}
    return Footprint(amounts, float(record["load_seconds"]), int(record.get("growth", 0)))
