"""Finds the launcher's folders, which are systemd's if it provides them, and else XDG's."""

import os
import tempfile
from pathlib import Path


def cache_dir() -> Path:
    return _directory("CACHE_DIRECTORY", "XDG_CACHE_HOME", ".cache")


def state_dir() -> Path:
    return _directory("STATE_DIRECTORY", "XDG_STATE_HOME", ".local/state")


def history_dir() -> Path:
    return state_dir() / "history"


def data_dir() -> Path:
    return _xdg("XDG_DATA_HOME", ".local/share")


def usual_configs() -> list[Path]:
    """Returns the places where a config is looked for, in order."""
    shared = filter(None, (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"))
    folders = (Path(base, "llama-launcher") for base in (*shared, "/etc"))
    return [folder / "config.yaml" for folder in (_xdg("XDG_CONFIG_HOME", ".config"), *folders)]


def usual_config() -> Path | None:
    return next(filter(os.path.exists, usual_configs()), None)


def write_private(path: Path, data: bytes, is_durable: bool = False) -> None:
    """Replaces `path` in one step with a file that only this user can read."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor, name = tempfile.mkstemp(dir=path.parent, suffix=".part")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            if is_durable:  # A power cut could otherwise leave an empty file under the name.
                file.flush()
                os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def stamp(path: Path) -> str:
    """Identifies a file by size and mtime. Unlike `version`, it misses a copy that keeps both."""
    try:
        stat = path.stat()
    except OSError:
        return str(path)
    return f"{path} {stat.st_size} {stat.st_mtime_ns}"


def version(stat: os.stat_result) -> str:
    """Differs once a file has changed. The device is left out, as a reboot may renumber it."""
    return f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _directory(systemd_variable: str, xdg_variable: str, default: str) -> Path:
    # Another service's directories are inherited when that service runs us.
    for given in os.environ.get(systemd_variable, "").split(":"):
        if Path(given).name == "llama-launcher":
            return Path(given)
    return _xdg(xdg_variable, default)


def _xdg(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default).absolute() / "llama-launcher"
