"""Finds which builds a config uses, and what a new build would do to its models."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from launcher.backends.builds import Build
from launcher.backends.inspector import Inspector
from launcher.backends.selection import BackendChoice, BackendSelector
from launcher.catalog import flag_checks, specs
from launcher.catalog.entries import Catalog, Entry
from launcher.errors import LauncherError
from launcher.llama import detection
from launcher.process.command import script_text
from launcher.setup.diagnosis import Diagnosis


def in_use(catalog: Catalog, inspector: Inspector) -> list[BackendChoice]:
    """Returns each build with its kind of device once. With no model, it is the default one."""
    selector = BackendSelector(catalog.builds, catalog.settings.backends, inspector)
    entries = catalog.entries.values()
    choices = [
        _choice_of_cmd(it, inspector) if it.config.cmd else _choice_of(it, catalog, selector)
        for it in entries
    ]
    if not entries:
        with contextlib.suppress(LauncherError):
            choices.append(selector.choose(catalog.settings.backend))
    return [*{(it.binary, it.kind): it for it in reversed(choices) if it}.values()][::-1]


def of_held_back(builds: Sequence[Build]) -> Iterator[Diagnosis]:
    for build in (it for it in builds if it.failure):
        hint = (
            f"Install it again to check it again, or 'llama-launcher backend remove {build.name}'"
        )
        text = f"{build.name} failed its self-check: {build.failure}"
        yield Diagnosis("warning", "builds", text, hint)


def of_flags(
    catalog: Catalog, new: BackendChoice, afterwards: BackendSelector, topic: str
) -> Iterator[Diagnosis]:
    """A flag is an error only if the new build would take a model over, and so break it."""
    entries = [it for it in catalog.entries.values() if it.config.flags and not it.config.cmd]
    is_sound = True
    for entry in entries:
        command = replace(entry.spec.command, argv=(new.binary, *entry.spec.command.argv[1:]))
        moved = replace(entry, spec=replace(entry.spec, command=command), unavailable="")
        for text, hint in flag_checks.of_entry(moved):
            is_sound, later = False, _choice_of(entry, catalog, afterwards)
            works_now = not (entry.unavailable or any(flag_checks.of_entry(entry)))
            breaks = works_now and later and later.binary == new.binary
            text = f"model {entry.id}: {text.replace(new.binary, 'it')}"
            yield Diagnosis("error" if breaks else "warning", topic, text, hint)
    if entries and is_sound:
        yield Diagnosis("ok", topic, "it takes every flag in the config")


def namers(catalog: Catalog, name: str, prefix: Path) -> Iterator[str]:
    """Yields each place in the config or the library that names an installed build or its files."""
    config, settings = catalog.config, catalog.settings
    if settings.backend == name:
        yield f"it is the backend at {config.problem(('backend',), '').location}"
    for build in (it for it in catalog.builds if it.configured):
        if _lies_under(prefix, build.binary):
            yield f"backends.{build.name} runs it"
    for entry in catalog.entries.values():
        command = entry.spec.command
        words = [command.executable() or "", *command.argv] if command.argv else []
        runs_it = entry.config.cmd and any(_lies_under(prefix, it) for it in words)
        if entry.config.backend == name or runs_it:
            yield f"{entry.id} names it, at {config.place_of(entry.id)}"


def runners(prefix: Path) -> Iterator[str]:
    """Another user's process shows only its command line, where a script's path comes second."""
    for process in psutil.process_iter(["exe", "cmdline", "name"]):
        words = [process.info["exe"] or "", *(process.info["cmdline"] or ())[:2]]
        if any(_lies_under(prefix, it) for it in words):
            yield f"process {process.pid} ({process.info['name']}) runs from it"


def _lies_under(prefix: Path, word: str) -> bool:
    is_file = word.startswith("/") and Path(os.path.realpath(word)).is_relative_to(prefix.resolve())
    return is_file or f"{prefix}/" in word


def _choice_of(entry: Entry, catalog: Catalog, selector: BackendSelector) -> BackendChoice | None:
    model = entry.config
    own_devices = [name for name in model.devices if not specs.is_remote_device(name)]
    with contextlib.suppress(LauncherError):
        return selector.choose(model.backend or catalog.settings.backend, own_devices, model.env)
    return None


def _choice_of_cmd(entry: Entry, inspector: Inspector) -> BackendChoice | None:
    """Only a plain llama-server can safely be started with other arguments than its own."""
    command = entry.spec.command
    server = detection.invocation(command.argv)
    binary = command.find(server.program) if server and not server.subcommand else None
    if server and binary and not script_text(binary):
        build = Build(binary, os.path.abspath(binary), (*command.env, *server.variables))  # noqa: PTH100
        with contextlib.suppress(LauncherError):
            return BackendSelector([build], {}, inspector).choose(binary)
    return None
