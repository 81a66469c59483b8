"""Keeps track of the models under `modelDirs`."""

import math
import threading
from collections.abc import Sequence
from pathlib import Path

from launcher.chat.types import Json
from launcher.library import naming
from launcher.library.headers import Headers
from launcher.library.naming import Found, Label
from launcher.library.scan import Scan, Scanner
from launcher.storage import versioned
from launcher.system import paths

FORMAT = 1
_NAMES = "found"


class ModelFolders:
    def __init__(self, headers: Headers, remembers: bool = False) -> None:
        """Only the launcher that serves `remembers` names, since others may scan other folders."""
        self.last_scan = Scan()
        self._scanner = Scanner(headers)
        self._store = versioned.Folder(paths.state_dir() / "library", FORMAT)
        self._remembers = remembers
        self._folders: Sequence[Path] = ()
        self._labels = self._store.get(_NAMES, _decoded) or {}
        self.models: dict[str, Found] = {}
        self._lock = threading.Lock()

    def scan(self, folders: Sequence[Path], seconds: float = math.inf) -> dict[str, Found]:
        """Returns the models by name. It blocks, and reads new headers for `seconds` at most."""
        with self._lock:
            scan = self._scanner.scan(folders, folders != self._folders, seconds)
            if scan.files != self.last_scan.files:
                self.models = naming.name_models(scan.files, self._labels)
                self._remember(naming.labels(self.models))
            self._folders, self.last_scan = folders, scan
            return self.models

    def _remember(self, labels: dict[str, Label]) -> None:
        """A file keeps its name while it is away, unless another takes that name meanwhile."""
        taken = {label.name for label in labels.values()}
        labels = {path: it for path, it in self._labels.items() if it.name not in taken} | labels
        if labels != self._labels and self._remembers:
            self._store.put(_NAMES, {"models": {path: list(it) for path, it in labels.items()}})
        self._labels = labels


def _decoded(record: Json) -> dict[str, Label]:
    return {path: Label(*map(str, label)) for path, label in record["models"].items()}
