"""Builds the catalog. It runs `--list-devices`, so call it off the event loop."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from launcher.backends import builds
from launcher.backends.inspector import Inspector
from launcher.backends.selection import BackendChoice, BackendSelector, NoBuildError, NoDeviceError
from launcher.catalog import keys, outlook, policy, preflight, secrets, specs, weights
from launcher.catalog.entries import Catalog, Entry, LaunchSpec
from launcher.catalog.rooms import Rooms
from launcher.config.loader import Config
from launcher.config.problems import MAX_SHOWN, Complaint, KeyPath, Problem, first_few, suggest
from launcher.config.schema import ServerConfig, Settings
from launcher.fixups import registry
from launcher.fixups.replies import registry as reply_registry
from launcher.inputs import names as input_names
from launcher.library.headers import Headers
from launcher.library.sizing import Room
from launcher.llama import arguments
from launcher.prompt_cache import files
from launcher.system import paths

SHORTEST_START_TIMEOUT = 15  # llama-swap has the same minimum.
DEFAULT_STOP_TIMEOUT = 10


def build(
    config: Config,
    inspector: Inspector,
    running: Catalog | None = None,
    headers: Headers | None = None,
) -> Catalog:
    """Returns the catalog, or raises ConfigError. A model that cannot run here fails alone."""
    keyring = keys.gather(config, running.keyring if running else keys.Keyring())
    found = builds.discover(config)
    return _CatalogBuilder(config, found, inspector, keyring, headers or Headers()).catalog()


def extend(config: Config, inspector: Inspector, running: Catalog, headers: Headers) -> Catalog:
    """Builds with the running catalog's builds, so that only the library's models can change."""
    keyring = keys.with_names_of(config, running.keyring)
    return _CatalogBuilder(config, running.builds, inspector, keyring, headers).catalog()


class _CatalogBuilder:
    def __init__(
        self,
        config: Config,
        found: Sequence[builds.Build],
        inspector: Inspector,
        keyring: keys.Keyring,
        headers: Headers,
    ) -> None:
        config.refuse(_unknown_fixups(config.settings))
        self._config = config
        self._builds = tuple(found)
        self._keyring = keyring
        self._headers = headers
        self._rooms = Rooms()
        self._settings = config.settings
        self._selector = BackendSelector(found, config.settings.backends, inspector)
        self._warnings = config.warnings()
        self._backend_warnings: set[str] = set()
        self._errors: list[Problem] = list(keyring.problems)
        self._prompt_folder = paths.cache_dir() / "prompts"
        if written := config.settings.prompt_cache.path:
            self._prompt_folder = config.path(("promptCache", "path"), written)

    def catalog(self) -> Catalog:
        entries = {model_id: self._entry(model_id) for model_id in sorted(self._settings.models)}
        api_keys = self._keyring.keys
        masked = {it for entry in entries.values() for it in secrets.in_command(entry.spec.command)}
        masked |= {*secrets.in_variables(os.environ.items()), *(key.secret for key in api_keys)}
        masked |= {
            it.api_key for it in (*self._settings.peers.values(), *self._settings.models.values())
        }
        masked |= {
            it for peer in self._settings.peers.values() for it in secrets.in_url(peer.proxy)
        }
        if self._settings.store and not preflight.is_writable(self._settings.store.file):
            text = "cannot be written, so activity would be kept only in memory"
            self._warnings.append(self._config.problem(("store", "path"), text))
        return Catalog(
            self._config,
            entries,
            {name: entries[owner] for name, owner in self._settings.owners.items()},
            policy.build(self._config),
            self._prompt_folder,
            self._keyring,
            frozenset(masked),
            tuple(self._warnings),
            tuple(dict.fromkeys(self._errors)),
            self._builds,
            partial(_default_room, self._selector, self._settings.backend),
        )

    def _entry(self, model_id: str) -> Entry:
        settings, model = self._settings, self._settings.models[model_id]
        if model.model or model.hf:
            choice, unavailable = self._choose_backend(model_id)
            env = (*choice.env, *model.env)
            room = self._rooms.of(None if unavailable else choice, model.flags, env)
            located = weights.locate(self._config, model_id, choice.env)
            implied = weights.flags_for(model, located, self._headers, room)
            spec = specs.from_parts(model_id, model, choice, located, implied)
            backend, download = choice.kind or "", located.download
        else:
            spec, unavailable, backend, download = specs.from_cmd(model), "", "", None
            room = self._rooms.of(None, spec.command.argv, spec.command.env)
        spec = self._with_prompt_cache(model_id, spec)
        start_timeout = model.health_check_timeout or settings.health_check_timeout
        hang_timeout = model.hang_timeout
        entry = Entry(
            model_id,
            model,
            spec,
            self._config.ports.get(model_id),
            ttl=model.ttl if model.ttl >= 0 else 0 if model.pinned else settings.global_ttl,
            start_timeout=max(start_timeout, SHORTEST_START_TIMEOUT),
            stop_timeout=model.unload_timeout or settings.unload_timeout or DEFAULT_STOP_TIMEOUT,
            hang_timeout=settings.hang_timeout if hang_timeout is None else hang_timeout,
            unavailable=unavailable,
            backend=backend,
            withheld_variables=secrets.variables_to_withhold(self._keyring, spec.command),
            outlook=outlook.of(model, spec, self._headers, room),
            download=download,
        )
        missing = [*itertools.islice(preflight.missing_files(entry), MAX_SHOWN + 1)]
        self._warnings += first_few(
            self._config.problem(
                ("models", model_id, _key_naming(path, entry)), message, is_host_specific=True
            )
            for path, message in missing
        )
        return replace(entry, problem=unavailable or next((it.message for it in missing), ""))

    def _with_prompt_cache(self, model_id: str, spec: LaunchSpec) -> LaunchSpec:
        model = self._settings.models[model_id]
        preferences = model.prompt_cache.enabled, self._settings.prompt_cache.enabled, True
        is_wanted = next(it for it in preferences if it is not None)
        if not is_wanted or arguments.only_embeds(spec.command.argv):
            return spec
        folder = specs.slot_folder(spec, files.exchange_in(self._prompt_folder))
        if folder is None and model.prompt_cache.enabled:
            text = "has no effect, as the command does not directly run llama-server on this host"
            self._warnings.append(self._config.problem(("models", model_id, "promptCache"), text))
        # A `cmd` is shown as it was written, and gets the flag at its launch.
        flagged = folder and not model.cmd and specs.with_slot_flag(spec, folder)
        return replace(flagged or spec, slot_folder=folder)

    def _choose_backend(self, model_id: str) -> tuple[BackendChoice, str]:
        """Returns the backend, or else a placeholder for showing the command and the reason."""
        model = self._settings.models[model_id]
        backend = model.backend or self._settings.backend
        inherits = not model.backend and "backend" in self._settings.model_fields_set
        key: KeyPath = ("backend",) if inherits else ("models", model_id, "backend")
        own_devices = [name for name in model.devices if not specs.is_remote_device(name)]
        placeholder = BackendChoice(builds.BINARY, tuple(model.env), None, tuple(model.devices))
        try:
            choice = self._selector.choose(backend, own_devices, model.env)
        except NoBuildError as error:
            self._warn_once(key, str(error), is_host_specific=True)
            return replace(placeholder, binary=error.binary), str(error)
        except NoDeviceError as error:
            key = ("models", model_id, "devices") if model.devices else key
            self._errors.append(self._config.problem(key, str(error)))
            return placeholder, str(error)

        declared = self._settings.backends.get(backend)
        meant = declared or self._selector.named(backend)
        is_intended = backend == "cpu" or model.rpc or (meant and meant.kind)
        if choice.kind == "cpu" and not is_intended:
            hint = f"backends.{backend}.kind" if declared else "backend"
            text = (
                f"{backend} found no GPU and runs on the CPU; '{hint}: cpu' says that you mean to"
            )
            self._warn_once(key, text)
        return choice, ""

    def _warn_once(self, key: KeyPath, text: str, is_host_specific: bool = False) -> None:
        """Reports a backend's problem once, however many models use that backend."""
        if text not in self._backend_warnings:
            self._backend_warnings.add(text)
            self._warnings.append(self._config.problem(key, text, is_host_specific))


def _default_room(selector: BackendSelector, backend: str) -> Room:
    try:
        return Rooms().of(selector.choose(backend))
    except (NoBuildError, NoDeviceError):
        return Rooms().of(None)


def _key_naming(path: str, entry: Entry) -> str:
    model = entry.config
    if not (model.model or model.hf):
        return "cmd"
    shards = arguments.shards(Path(arguments.last(entry.spec.command.argv, "-m")))
    return "model" if Path(path) in shards else "flags"


def _unknown_fixups(settings: Settings) -> Iterator[Complaint]:
    known = (*registry.NAMES, *reply_registry.NAMES, *input_names.NAMES)
    for section in ("models", "peers"):
        owners: dict[str, ServerConfig] = getattr(settings, section)
        for owner, served in owners.items():
            for name in (*served.fixups.add, *served.fixups.skip):
                if name not in known:
                    hint = suggest(name, known, "docs/fixups.md lists them")
                    yield (section, owner, "fixups"), f"no fixup {name!r}; {hint}"
