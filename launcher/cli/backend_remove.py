"""`backend remove` deletes an installed build that nothing runs or names."""

import sys
from argparse import Namespace
from collections.abc import Iterator

from launcher.backends import builds, install, lineup, records
from launcher.catalog.entries import Catalog
from launcher.catalog.reader import CatalogReader
from launcher.cli import show
from launcher.cli.remote import LauncherClient, NoLauncherError, NotALauncherError
from launcher.config.files import Source
from launcher.config.review import INSTALLED_BUILD
from launcher.errors import LauncherError
from launcher.setup import build_checks


def run(arguments: Namespace) -> int:
    name, prefix = arguments.name, records.folder() / arguments.name
    catalog = CatalogReader(Source(arguments.config, arguments.config_dir)).read()
    if not (INSTALLED_BUILD.fullmatch(name) and prefix.is_dir()):
        raise LauncherError(_why_not(name, catalog))
    with install.exclusively():
        users = [*build_checks.namers(catalog, name, prefix)]
        users = users or [*_namers_in_the_launcher(LauncherClient(arguments.url), name)]
        if users := [*users, *build_checks.runners(prefix)]:
            lines = "".join(f"\n  {it}" for it in users)
            raise LauncherError(f"{name} is in use, so it stays:{lines}")
        lineup.remove(name)
    print(f"Removed {name}.")
    return 0


def _why_not(name: str, catalog: Catalog) -> str:
    for build in (it for it in catalog.builds if it.name == name):
        where = "take it out of the config's backends" if build.configured else "delete it yourself"
        return f"'backend install' did not make {build.binary}, so {where}"
    return builds.no_such(name, catalog.builds)


def _namers_in_the_launcher(launcher: LauncherClient, name: str) -> Iterator[str]:
    """A service may have another config than ours, and has a library of its own."""
    try:
        for row in (it for it in launcher.ask("/api/library")["models"] if it["origin"] != "found"):
            model = launcher.ask(show.route_of(row["name"]))
            if model["settings"]["backend"] == name or (
                not model["backend"] and f"{records.folder() / name}/" in model["command"]
            ):
                yield f"{row['name']} names it, at {model['defined_in']}"
    except (NoLauncherError, NotALauncherError):
        pass
    except LauncherError as error:
        print(f"warning: a running launcher's models are not checked: {error}", file=sys.stderr)
