"""Implements `backend list` and `backend install`."""

import asyncio
import os
import sys
from argparse import Namespace

from rich.console import Console
from rich.text import Text

from launcher.backends import builds, install
from launcher.backends.devices import Listing
from launcher.backends.inspector import Inspector
from launcher.backends.selection import BackendSelector
from launcher.config import loader
from launcher.config.files import Source
from launcher.errors import LauncherError


def run(arguments: Namespace) -> int:
    return _install(arguments) if arguments.action == "install" else _list(arguments)


def _list(arguments: Namespace) -> int:
    source = Source(arguments.config, arguments.config_dir)
    config = loader.read(source, os.environ)
    found, inspector = builds.discover(config), Inspector()
    selector = BackendSelector(found, config.settings.backends, inspector)
    # A table would wrap a path in a narrow terminal, and it could then not be copied.
    console = Console(soft_wrap=True)
    for build in found:
        console.print(Text.assemble((build.name, "bold"), "  ", build.binary))
        for line in _device_lines(selector.listing(build)):
            console.print(Text(f"  {line}"))
    try:
        choice = selector.choose("auto")
    except LauncherError as error:
        print(error)
    else:
        print(f"auto picks {choice.kind or 'the GPU'}: {choice.binary}")
    return 0


def _install(arguments: Namespace) -> int:
    kind = arguments.kind
    binary = asyncio.run(install.install(kind, arguments.build, _progress))
    listing = Inspector().listing(str(binary), ())
    if listing.failure or (kind != "cpu" and not listing.of_kind(kind)):
        _progress(
            f"warning: it is installed, but shows no {kind} device ({listing}); check the driver"
        )
    print(binary)
    return 0


def _device_lines(listing: Listing) -> list[str]:
    lines = [
        f"{it.name}: {it.description}, {it.free_mib} of {it.total_mib} MiB free"
        for it in listing.gpus
    ]
    return lines or [listing.failure or "cpu only"]


def _progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
