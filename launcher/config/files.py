"""Finds and reads the config's files. No other module of this package touches the disk."""

import itertools
import json
import os
from dataclasses import dataclass
from pathlib import Path

from launcher.config.limits import MAX_BYTES, MAX_FILES
from launcher.config.problems import ConfigError, Location, fail
from launcher.quantities import MIB
from launcher.system.paths import usual_config, version

DEFAULTS = "{modelDirs: [~/models], routing: {router: {use: memory}}}"
Stamp = tuple[tuple[Path, str], ...]


@dataclass(frozen=True)
class Source:
    """Names the config's files: the `-config` file, then those of `-config-dir` in order.

    With neither, it is the first of the usual files that exists, or else DEFAULTS.
    """

    file: Path | None = None
    directory: Path | None = None

    def paths(self) -> list[Path]:
        if not (self.file or self.directory):
            return [*filter(None, [usual_config()])]
        paths = [self.file] if self.file else []
        if self.directory is None:
            return paths
        try:
            configs = filter(_is_config, self.directory.iterdir())
            found = sorted(itertools.islice(configs, MAX_FILES + 1))
        except OSError as error:
            raise fail(
                Location(self.directory), (), f"cannot be listed: {error.strerror}"
            ) from None
        if len(found) > MAX_FILES:
            raise fail(Location(self.directory), (), f"has more than {MAX_FILES:,} YAML files")
        # Path.resolve would raise at a link that leads to itself.
        if self.file and os.path.realpath(self.file) in map(os.path.realpath, found):
            raise fail(Location(self.file), (), "is also in the config directory; drop -config")
        if not paths and not found:
            raise fail(Location(self.directory), (), "has no .yaml or .yml file")
        return paths + found

    def texts(self) -> dict[Path, str]:
        texts, remaining = {}, MAX_BYTES
        for path in self.paths():
            data = _contents(path, remaining)
            texts[path] = _decoded(path, data)
            remaining -= len(data)
        return texts or {Path("the default config"): DEFAULTS}

    def stamp(self) -> Stamp | None:
        """Returns a value that any edit changes, or None while a file is missing."""
        try:
            # Size and time would not do: a copy can keep both, and Nix gives all files one time.
            return tuple((path, version(path.stat())) for path in self.paths())
        except (OSError, ConfigError):
            return None


def read(path: Path) -> str:
    return _decoded(path, _contents(path, MAX_BYTES))


def _contents(path: Path, remaining: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(remaining + 1)
    except IsADirectoryError:
        raise fail(Location(path), (), "is a directory; pass it as -config-dir") from None
    except OSError as error:
        raise fail(Location(path), (), f"cannot be read: {error.strerror}") from None
    if len(data) > remaining:
        location = Location(path, data.count(b"\n", 0, remaining) + 1)
        raise fail(location, (), f"takes the config's files past {MAX_BYTES // MIB} MiB")
    return data


def _decoded(path: Path, data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # YAML allows the same encodings as JSON.
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding)
        cause = f"is not valid {error.encoding.upper()}; save the file as UTF-8"
        raise fail(Location.after(path, before), (), cause) from None


def _is_config(path: Path) -> bool:
    # Editors keep their lock files and backups under names that start with a dot.
    return path.suffix in (".yaml", ".yml") and not path.name.startswith(".") and not path.is_dir()
