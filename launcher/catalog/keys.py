"""Reads the launcher's API keys from the config, from files, and from systemd's credentials."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from launcher.config import files
from launcher.config.loader import Config
from launcher.config.problems import ConfigError, KeyPath, Problem

CREDENTIAL = "api-keys"


@dataclass(frozen=True)
class Key:
    secret: str = field(repr=False)
    name: str = ""
    is_admin: bool = True  # Every key is an admin's in llama-swap.
    models: frozenset[str] | None = None  # None allows every model.
    concurrency_limit: int = 0
    written_models: tuple[str, ...] = field(default=(), compare=False)  # These may be aliases.
    digest: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "digest", digest(self.secret.encode(errors="surrogateescape")))


@dataclass(frozen=True)
class Keyring:
    keys: tuple[Key, ...] = ()
    files: frozenset[Path] = frozenset()
    problems: tuple[Problem, ...] = ()  # These key files have become empty or invalid.

    @property
    def is_required(self) -> bool:
        """Tells whether callers need a key. They still do when the last one has been revoked."""
        return bool(self.keys or self.files)


def digest(secret: bytes) -> bytes:
    """Hashes a key, so that not even its length shows in the time that a comparison takes."""
    return hashlib.sha256(secret).digest()


def gather(config: Config, running: Keyring) -> Keyring:
    """Reads every key, or raises ConfigError.

    A fault in a key file is an error, unless the launcher is already running with that file. Its
    good lines then count, so that a key which has been taken out is always revoked.
    """
    keys: dict[str, Key] = {}
    paths, problems = set(), []
    for place, rights, file in _declared(config):
        secrets = [rights.secret]
        if file:
            paths.add(file)
            secrets, fault = _read(file)
            if fault and file not in running.files:
                raise config.error(place, fault)
            if fault:
                text = f"{fault}. Any key that it no longer gives is revoked"
                problems.append(config.problem(place, text))
        for key in (replace(rights, secret=secret) for secret in secrets):
            if keys.setdefault(key.secret, key) != key:
                raise config.error(place, "is the same key as another with other rights")
    keyring = Keyring(tuple(keys.values()), frozenset(paths), tuple(problems))
    if running.is_required and not keyring.is_required:
        text = "no API key would be left; to serve without keys, restart the launcher"
        raise config.error(("apiKeys",), text)
    return keyring


def with_names_of(config: Config, running: Keyring) -> Keyring:
    """Keeps the keys, but looks their models' aliases up again, since the library has changed."""
    owners = config.settings.owners
    keys = (
        replace(key, models=frozenset(owners.get(it, it) for it in key.written_models))
        if key.models is not None
        else key
        for key in running.keys
    )
    return replace(running, keys=tuple(keys))


def _declared(config: Config) -> Iterator[tuple[KeyPath, Key, Path | None]]:
    """Yields each entry's place, its rights, and the file that holds its keys if one does."""
    settings = config.settings
    for index, given in enumerate(settings.api_keys):
        place: KeyPath = ("apiKeys", index)
        models = None
        if given.models is not None:
            models = frozenset(settings.owners.get(name, name) for name in given.models)
        limits = models, given.concurrency_limit, tuple(given.models or ())
        rights = Key(given.key, given.name, given.admin, *limits)
        yield place, rights, config.path(place, given.key_file) if given.key_file else None
    place = ("apiKeysFile",)
    if settings.api_keys_file:
        yield place, Key(""), config.path(place, settings.api_keys_file)
    if (folder := os.environ.get("CREDENTIALS_DIRECTORY")) and Path(folder, CREDENTIAL).exists():
        yield place, Key(""), Path(folder, CREDENTIAL)


def _read(file: Path) -> tuple[list[str], str]:
    """Returns a file's keys, and what is wrong with the file if anything is."""
    try:
        lines = [line.strip() for line in files.read(file).splitlines()]
    except ConfigError as error:
        return [], str(error)
    given = [line for line in lines if line and not line.startswith("#")]
    secrets = [line for line in given if len(line.split()) == 1]
    is_sound = given and secrets == given
    return secrets, "" if is_sound else f"{file}: expected one key to a line, with no spaces"
