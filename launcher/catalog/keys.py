"""The API keys, from the config, from files, and from systemd's credentials."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from launcher.config import files, unknown_keys
from launcher.config.loader import Config
from launcher.config.problems import ConfigError, KeyPath, nearest

CREDENTIAL = "api-keys"


@dataclass(frozen=True)
class Key:
    secret: str = field(repr=False)
    name: str = ""
    is_admin: bool = True  # as every key is in llama-swap
    models: frozenset[str] | None = None  # None: all of them
    concurrency_limit: int = 0
    digest: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "digest", digest(self.secret.encode(errors="surrogateescape")))


def digest(secret: bytes) -> bytes:
    """Compared in place of the key, so that not even its length shows in the time taken."""
    return hashlib.sha256(secret).digest()


def gather(config: Config) -> tuple[Key, ...]:
    """Raises ConfigError. A file that gives no key is one, since it would leave the door open."""
    keys: dict[str, Key] = {}
    for place, key in _declared(config):
        if keys.setdefault(key.secret, key) != key:
            raise config.error(place, "is the same key as another with other rights")
    return tuple(keys.values())


def refuse_loss_by_a_slip(before: Config, keyless: Config) -> None:
    """An unknown key only warns, unless it is new and looks like the keys that have gone."""
    old = {problem.key for problem in unknown_keys.ignored(before.written)}
    for problem in unknown_keys.ignored(keyless.written):
        if problem.key not in old and nearest(str(problem.key[-1]), ("apiKeys", "apiKeysFile")):
            text = "no API key would be left; mend this line, or delete it to serve without keys"
            raise ConfigError(problem, keyless.problem(problem.key, text))


def _declared(config: Config) -> Iterator[tuple[KeyPath, Key]]:
    settings = config.settings
    for index, given in enumerate(settings.api_keys):
        place: KeyPath = ("apiKeys", index)
        secrets = [given.key]
        if given.key_file:
            secrets = _read(config, place, config.path(place, given.key_file))
        models = None
        if given.models is not None:
            models = frozenset(settings.owners.get(name, name) for name in given.models)
        for secret in secrets:
            yield place, Key(secret, given.name, given.admin, models, given.concurrency_limit)

    place = ("apiKeysFile",)
    sources = [config.path(place, settings.api_keys_file)] if settings.api_keys_file else []
    if (folder := os.environ.get("CREDENTIALS_DIRECTORY")) and Path(folder, CREDENTIAL).exists():
        sources.append(Path(folder, CREDENTIAL))
    for source in sources:
        yield from ((place, Key(secret)) for secret in _read(config, place, source))


def _read(config: Config, place: KeyPath, file: Path) -> list[str]:
    try:
        lines = [line.strip() for line in files.read(file).splitlines()]
    except ConfigError as error:
        raise config.error(place, str(error)) from None
    secrets = [line for line in lines if line and not line.startswith("#")]
    if not secrets or any(len(secret.split()) > 1 for secret in secrets):
        raise config.error(place, f"{file}: expected one key to a line, with no spaces")
    return secrets
