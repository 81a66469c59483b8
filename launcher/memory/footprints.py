"""Remembers what each command was measured to take. One that is lost is only measured again."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from launcher import paths
from launcher.chat import codec
from launcher.llama import arguments
from launcher.process.command import Command

FORMAT = 1
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Footprint:
    amounts: Mapping[str, int]  # bytes, by pool
    load_seconds: float


def key_for(command: Command) -> str:
    """Reads the disk."""
    files = [*arguments.weights(command.argv), Path(command.executable() or "")]
    deciding = [command.argv, command.env, [*map(paths.stamp, files)]]
    return hashlib.sha256(codec.dumps(deciding)).hexdigest()


@dataclass(frozen=True)
class FootprintStore:
    directory: Path

    def get(self, key: str) -> Footprint | None:
        try:
            record = codec.loads((self.directory / f"{key}.json").read_bytes())
            amounts = {pool: int(size) for pool, size in record["amounts"].items()}
            footprint = Footprint(amounts, float(record["load_seconds"]))
            return footprint if record["format"] == FORMAT else None
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def put(self, key: str, footprint: Footprint) -> None:
        record = {"format": FORMAT, **vars(footprint)}
        try:
            paths.write_private(self.directory / f"{key}.json", codec.dumps(record))
        except OSError as error:
            log.warning("cannot keep a measurement in %s: %s", self.directory, error)
