"""`connect` prints the settings for a client. It edits no file, and loads no model."""

import dataclasses
import json
import os
from argparse import Namespace
from collections.abc import Iterator

from launcher.catalog.entries import Entry
from launcher.catalog.reader import CatalogReader
from launcher.cli import choosing, remote
from launcher.clients import CLIENTS, KEY_VARIABLE
from launcher.clients.candidates import Candidate
from launcher.config.files import Source
from launcher.config.schema import Settings
from launcher.errors import LauncherError
from launcher.llama import arguments as llama_arguments


def run(arguments: Namespace) -> int:
    from_config = arguments.config or arguments.config_dir
    chosen, candidates = _from_config(arguments) if from_config else _from_launcher(arguments)
    choosing.require_chat(chosen, candidates)
    to = choosing.target(arguments.client, arguments.url, chosen, candidates, arguments.context)
    settings = CLIENTS[arguments.client](to)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(settings), indent=2))
        return 0
    for path, text in settings.files.items():
        print(f"# Put this in {path}:\n{text}")
    print(f"# Run:\n{settings.script()}")
    return 0


def _from_config(arguments: Namespace) -> tuple[Candidate, list[Candidate]]:
    catalog = CatalogReader(Source(arguments.config, arguments.config_dir)).read()
    if catalog.keyring.keys and not os.environ.get(KEY_VARIABLE):
        choosing.note(f"the config has apiKeys; set {KEY_VARIABLE} to have one filled in")
    others = [*_other_names(catalog.settings)]
    listed = [_candidate(it.id, it) for it in catalog.entries.values() if not it.config.unlisted]

    def named(name: str) -> Candidate:
        if name not in catalog.names and name in others:
            return Candidate(name)
        return _candidate(name, catalog.resolve(name))

    if arguments.model:
        return named(arguments.model), listed
    if (default := catalog.settings.default_model) and named(default).chats:
        return named(default), listed
    return choosing.pick(arguments.client, listed), listed


def _candidate(name: str, entry: Entry) -> Candidate:
    argv, declared = entry.spec.command.argv, entry.config.capabilities
    has_projector = any(llama_arguments.values(argv, "-mm", "--mmproj"))
    sees_images = "image" in declared.inputs if declared.inputs else has_projector
    return Candidate(name, declared.context or entry.context, entry.kind, sees_images=sees_images)


def _other_names(settings: Settings) -> Iterator[str]:
    yield from settings.selectors
    for profile in settings.profiles.values():
        yield from profile.pins
    for peer_id, peer in settings.peers.items():
        yield from (name for model in peer.models for name in (model, f"{peer_id}/{model}"))


def _from_launcher(arguments: Namespace) -> tuple[Candidate, list[Candidate]]:
    launcher = remote.LauncherClient(arguments.url)
    try:
        listed = choosing.listed_by(launcher)
    except remote.NoLauncherError as error:
        if not arguments.model:
            raise LauncherError(f"{error}, or name a MODEL") from None
        return Candidate(arguments.model), []
    if not arguments.model:
        return choosing.pick(arguments.client, listed), listed
    if not (chosen := choosing.find(arguments.model, listed, launcher)):
        names = ", ".join(it.name for it in listed if it.chats)
        choosing.note(f"{arguments.model} is not among the listed models: {names}")
    return chosen or Candidate(arguments.model), listed
