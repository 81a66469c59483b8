"""Implements `backend list` and `backend use`, and hands the other actions on."""

import os
import sys
from argparse import Namespace

from rich.console import Console
from rich.text import Text

from launcher.backends import builds, lineup, machine, records
from launcher.backends.builds import Build
from launcher.backends.inspector import Inspector
from launcher.backends.selection import BackendSelector
from launcher.config import loader
from launcher.config.files import Source
from launcher.config.loader import Config
from launcher.errors import LauncherError


def run(arguments: Namespace) -> int:
    if arguments.action == "install":
        return _install(arguments)
    if arguments.action == "remove":
        from launcher.cli import backend_remove

        return backend_remove.run(arguments)
    config = loader.read(Source(arguments.config, arguments.config_dir), os.environ)
    return _use(arguments.name, config) if arguments.action == "use" else _list(config)


def _list(config: Config) -> int:
    found = builds.discover(config)
    selector = BackendSelector(found, config.settings.backends, Inspector())
    # A table would wrap a path in a narrow terminal, and it could then not be copied.
    console = Console(soft_wrap=True)
    for build in found:
        console.print(Text.assemble((build.name, "bold"), "  ", build.binary))
        for line in _described(build, selector):
            console.print(Text(f"  {line}"))
    print(_what_auto_picks(selector))
    return 0


def _use(name: str, config: Config) -> int:
    found, inspector, backends = builds.discover(config), Inspector(), config.settings.backends
    selector = BackendSelector(found, backends, inspector)
    if not (build := selector.named(name)):
        raise LauncherError(builds.no_such(name, found))
    kind = selector.choose(name).kind
    if failure := selector.listing(build).failure if not build.configured else "":
        raise LauncherError(f"{name} does not start: {failure}")
    if build.failure:
        print(f"warning: it failed its self-check: {build.failure}", file=sys.stderr)
    lineup.prefer(name, kind)
    selector = BackendSelector(builds.discover(config), backends, inspector)
    if kind and (own := selector.named(kind)) and own.name != name:
        print(f"warning: 'backend: {kind}' still means backends.{kind}", file=sys.stderr)
    print(_what_auto_picks(selector))
    return 0


def _install(arguments: Namespace) -> int:
    if arguments.kind == "auto":
        if arguments.source:
            raise LauncherError("with -from, name the archive's kind in place of auto")
        arguments.kind = machine.best_kind()
        print(f"A {arguments.kind} build suits this machine", file=sys.stderr)
    name = f"{arguments.kind}-{arguments.build}"
    # Scripts repeat this command, so it must need no network and few imports.
    if not arguments.source and (mark := records.mark_of(name)) and not mark.failure:
        print(builds.installed(name).binary)
        return 0
    from launcher.cli import backend_install

    return backend_install.run(arguments)


def _described(build: Build, selector: BackendSelector) -> list[str]:
    listing = selector.listing(build)
    lines = [
        f"{it.name}: {it.description}, {it.free_mib} of {it.total_mib} MiB free"
        for it in listing.gpus
    ] or [listing.failure or "cpu only"]
    if build.chosen_for:
        lines.append(f"chosen for {' and '.join(sorted(build.chosen_for))} by 'backend use'")
    return lines + ([f"failed its self-check: {build.failure}"] if build.failure else [])


def _what_auto_picks(selector: BackendSelector) -> str:
    try:
        choice = selector.choose("auto")
    except LauncherError as error:
        return str(error)
    return f"auto picks {choice.kind or 'the GPU'}: {choice.binary}"
