"""`backend install` gets a build, and lets it take over only once it has shown that it serves."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

from launcher.backends import builds, install, lineup, records
from launcher.backends.inspector import Inspector
from launcher.backends.install import Order, Placed
from launcher.backends.records import Mark
from launcher.backends.selection import BackendSelector
from launcher.catalog.entries import Catalog
from launcher.catalog.reader import CatalogReader
from launcher.cli import diagnoses, trials
from launcher.cli.diagnoses import say
from launcher.config.files import Source
from launcher.config.problems import ConfigError
from launcher.errors import LauncherError
from launcher.setup import build_checks
from launcher.setup.diagnosis import Diagnosis
from launcher.system.environment import environment_with
from launcher.system.logs import Masker

_LONGEST_FAILURE = 300


def run(arguments: Namespace) -> int:
    reader, catalog = CatalogReader(Source(arguments.config, arguments.config_dir)), None
    try:
        catalog = reader.read()
    except ConfigError as error:  # It may lack only a variable that the service has.
        say(f"warning: the config's flags are not checked, since it does not load:\n{error}")
    backends = catalog.settings.backends if catalog else {}
    shared = backends[arguments.kind].env if arguments.kind in backends else ()
    environment = environment_with(shared)
    wanted = arguments.kind, arguments.build, arguments.source, arguments.sha256 or ""
    with install.exclusively():
        placed = Placed(f"{arguments.kind}-{arguments.build}")
        if not arguments.source and (mark := records.mark_of(placed.name)):
            placed = placed._replace(sha256=mark.sha256)
        else:
            placed = install.place(Order(*wanted, environment, say))
        if (mark := records.mark_of(placed.name)) and not mark.failure:
            say(f"{placed.name} is already installed")
        else:
            by_number = bool(arguments.build and not arguments.source)
            _prove(placed, by_number, catalog, reader.inspector)
    with contextlib.suppress(LauncherError):
        found = builds.discover(catalog.config if catalog else None)
        picked = BackendSelector(found, backends, reader.inspector).choose("auto")
        say(f"auto picks {picked.build}")
    print(builds.installed(placed.name).binary)
    return 0


def _prove(placed: Placed, by_number: bool, catalog: Catalog | None, inspector: Inspector) -> None:
    say(f"Checking {placed.name}")
    admission, mask, findings = lineup.admission(*placed, by_number), Masker(), []
    mask.learn(catalog.secrets if catalog else ())
    for found in _examine(admission, catalog, inspector):
        findings.append(found := found._replace(text=mask(found.text)))
        diagnoses.show(found, stderr=True)
    if errors := [it.text for it in findings if it.level == "error"]:
        failure = " ".join(errors[0].split())[:_LONGEST_FAILURE]
        records.write_mark(placed.name, Mark(sha256=placed.sha256, failure=failure))
        raise LauncherError(
            f"{placed.name} failed its self-check, so no model leaves another build for it. The "
            f"same command checks it again, and 'llama-launcher backend remove {placed.name}' "
            "deletes it"
        )
    if any(it.topic == "devices" for it in findings):  # A roll-back must outlast such a build.
        records.write_mark(placed.name, admission.mark)
    else:
        admission.carry_out()


def _examine(
    admission: lineup.Admission, catalog: Catalog | None, inspector: Inspector
) -> Iterator[Diagnosis]:
    build, topic = builds.installed(admission.name), f"build {admission.name}"
    backends = catalog.settings.backends if catalog else {}
    alone = BackendSelector([build], backends, inspector)
    if (listing := alone.listing(build)).failure:
        hint = "Install the libraries that it needs, or set their paths in the backend's env"
        yield Diagnosis("error", topic, f"it does not start: {listing}", hint)
        return
    has_its_device = build.kind == "cpu" or listing.of_kind(build.kind)
    if not has_its_device:  # An image is often built, and a box set up, before the driver is there.
        text = f"it shows no {build.kind} device ({listing}), so it is checked on the CPU"
        yield Diagnosis("warning", "devices", text, "Check the driver, and then run doctor")
    choice = alone.choose(build.name if has_its_device else "cpu")
    yield from trials.check(choice)
    if catalog:
        then = replace(catalog, builds=tuple(admission.builds(catalog.config)))
        # A build may have several backends, and `auto` takes the best whatever its name says.
        for use in build_checks.in_use(then, inspector):
            if use.binary == build.binary and use.kind != choice.kind:
                yield from trials.check(use)
        afterwards = BackendSelector(then.builds, backends, inspector)
        yield from build_checks.of_flags(catalog, choice, afterwards, topic)
