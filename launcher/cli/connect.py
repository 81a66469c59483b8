"""`connect` prints the settings for a client. It edits no file, and loads no model."""

import dataclasses
import json
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator

from launcher.backends.builds import Inspector
from launcher.catalog import builder
from launcher.cli import remote
from launcher.cli.clients import CLIENTS, KEY_VARIABLE, ClientTarget
from launcher.config import loader
from launcher.config.files import Source
from launcher.config.schema import Settings
from launcher.errors import LauncherError
from launcher.llama import arguments as llama_arguments

ASSUMED_CONTEXT = 32768


def run(arguments: Namespace) -> int:
    from_config = arguments.config or arguments.config_dir
    model, context = _from_config(arguments) if from_config else _from_launcher(arguments)
    if not (context := arguments.context or context):
        context = ASSUMED_CONTEXT
        _note(
            f"{model}'s context size is not known yet, so {context} is assumed; -context N sets it"
        )
    key = os.environ.get(KEY_VARIABLE) or "none"
    settings = CLIENTS[arguments.client](
        ClientTarget(arguments.url.rstrip("/"), model, key, context)
    )
    if arguments.json:
        print(json.dumps(dataclasses.asdict(settings), indent=2))
        return 0
    for path, text in settings.files.items():
        print(f"# Put this in {path}:\n{text}")
    print("# Run:")
    for name, value in settings.env.items():
        print(f"export {name}={shlex.quote(value)}")
    print(shlex.join(settings.command))
    return 0


def _from_config(arguments: Namespace) -> tuple[str, int | None]:
    config = loader.load(Source(arguments.config, arguments.config_dir), os.environ)
    catalog = builder.build(config, Inspector())
    if catalog.keyring.keys and not os.environ.get(KEY_VARIABLE):
        _note(f"the config has apiKeys; set {KEY_VARIABLE} to have one filled in")
    name = arguments.model or catalog.settings.default_model or _only(list(catalog.entries))
    if name not in catalog.names and name in _other_names(catalog.settings):
        return name, None
    return name, llama_arguments.context_for_a_request(catalog.resolve(name).spec.command.argv)


def _other_names(settings: Settings) -> Iterator[str]:
    yield from settings.selectors
    for profile in settings.profiles.values():
        yield from profile.pins
    for peer_id, peer in settings.peers.items():
        yield from (name for model in peer.models for name in (model, f"{peer_id}/{model}"))


def _from_launcher(arguments: Namespace) -> tuple[str, int | None]:
    launcher = remote.LauncherClient(arguments.url)
    try:
        listed = launcher.ask("/v1/models").get("data", [])
    except remote.NoLauncherError as error:
        if not arguments.model:
            raise LauncherError(f"{error}, or name a MODEL") from None
        return arguments.model, None
    name = arguments.model or _only([it["id"] for it in listed])
    for model in listed:
        if name in (model["id"], *model.get("meta", {}).get("llamaswap", {}).get("aliases", [])):
            return name, model.get("context_length") or _context_from_flags(launcher, model["id"])
    _note(f"{name} is not among the listed models: {', '.join(it['id'] for it in listed)}")
    return name, None


def _context_from_flags(launcher: remote.LauncherClient, model_id: str) -> int | None:
    rows = launcher.ask("/api/status?all")["models"]
    return next((row["context"] for row in rows if row["id"] == model_id), None)


def _only(names: list[str]) -> str:
    if not names:
        raise LauncherError("there are no models")
    if names[1:]:
        _note(f"using {names[0]}; name another after the client: {', '.join(names[1:])}")
    return names[0]


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)
