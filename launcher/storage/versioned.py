"""Keeps a folder of small JSON files, each with its format's number. Any may be lost."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from launcher.chat import codec
from launcher.chat.types import Json
from launcher.system import paths

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folder:
    path: Path
    format: int

    def get(self, key: str, decode: Callable[[Json], T]) -> T | None:
        """Returns None if the file is absent, damaged or of another format."""
        try:
            record = codec.loads((self.path / f"{key}.json").read_bytes())
            return decode(record) if record["format"] == self.format else None
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def put(self, key: str, record: Json) -> None:
        data = codec.dumps({"format": self.format, **record})
        try:
            paths.write_private(self.path / f"{key}.json", data)
        except OSError as error:
            log.warning("cannot keep what was learned in %s: %s", self.path, error)

    def remove(self, key: str) -> None:
        with contextlib.suppress(OSError):
            (self.path / f"{key}.json").unlink()
