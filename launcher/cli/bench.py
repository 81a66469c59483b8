"""`bench` measures one model on each backend, and can keep the fastest for it."""

import json
import shlex
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any

from launcher.backends.selection import BackendChoice, BackendSelector
from launcher.catalog.entries import Catalog
from launcher.catalog.reader import CatalogReader
from launcher.cli import show, tables, trials
from launcher.cli.bench_room import Room, warn_of_a_busy_cpu
from launcher.cli.diagnoses import say
from launcher.cli.remote import LauncherClient, NoLauncherError, NotALauncherError
from launcher.config.files import Source
from launcher.errors import LauncherError
from launcher.llama import arguments as server_arguments
from launcher.llama import detection
from launcher.setup import contest, speed
from launcher.setup.contest import Subject
from launcher.system.logs import Masker

Row = dict[str, Any]


def run(arguments: Namespace) -> int:
    reader, mask = CatalogReader(Source(arguments.config, arguments.config_dir)), Masker()
    catalog, launcher = reader.read(), _running(LauncherClient(arguments.url))
    mask.learn(catalog.secrets)
    subject = _subject(arguments.model, catalog, launcher).with_variables_as_flags()
    lengths = subject.lengths(arguments.context)
    if arguments.apply and not (subject.place or launcher):
        raise LauncherError(f"-apply needs the launcher, and none answers at {arguments.url}")
    selector = BackendSelector(catalog.builds, catalog.settings.backends, reader.inspector)
    names = [it.strip() for it in (arguments.backends or "").split(",") if it.strip()]
    entrants, room = contest.entrants(selector, catalog.builds, names, subject), Room(launcher)
    with room.cleared(arguments.force):
        rows = []
        for name, choice in entrants.items():
            rows.append(_measured(name, choice, subject, lengths, mask))
            room.require_undisturbed()
        measured = [it for it in rows if it["speeds"]]
        best = min(measured, key=lambda it: it["turn_seconds"])["backend"] if measured else None
        if not arguments.json:
            _show(rows, lengths)
        if best is None:
            applied, advice = False, "No backend could run it."
        else:  # This comes before the models are loaded again, so that none is loaded twice.
            owner = launcher if arguments.apply else None
            applied, advice = _keep(best, entrants[best], subject, owner)
        report = {"model": subject.name, "backends": rows, "fastest": best, "applied": applied}
        print(json.dumps(report | {"advice": advice}, indent=2) if arguments.json else advice)
    return int(best is None)


def _running(launcher: LauncherClient) -> LauncherClient | None:
    try:
        launcher.ask("/api/status")
    except (NoLauncherError, NotALauncherError):
        return None
    return launcher


def _subject(name: str, catalog: Catalog, launcher: LauncherClient | None) -> Subject:
    """A running launcher knows its library best, but only the config shows a model's `env`."""
    known = catalog.names.get(name)
    if launcher and not (known and catalog.origin_of(known.id) == "config"):
        model = launcher.ask(show.route_of(name))
        place = model["defined_in"] if model["origin"] == "config" else ""
        pins = _pins_devices(shlex.split(model["settings"]["flags"]))
        is_cmd = not (model["backend"] or model["problem"])
        flags = _server_flags(shlex.split(model["command"]), is_cmd)
        env = known.config.env if known else ()
        return Subject(
            model["name"], model["kind"], flags, model["context"], place, pins, is_cmd, env
        )
    entry = catalog.exactly(name)
    own, server = entry.config, detection.invocation(entry.spec.command.argv)
    is_own = catalog.origin_of(entry.id) == "config"
    return Subject(
        entry.id,
        entry.kind,
        _server_flags(entry.spec.command.argv, bool(own.cmd)),
        entry.context,
        str(catalog.config.place_of(entry.id)) if is_own else "",
        pins_devices=bool(own.devices) or _pins_devices(own.flags),
        is_cmd=bool(own.cmd),
        env=(*own.env, *(server.variables if server else ())),
    )


def _server_flags(argv: Sequence[str], is_cmd: bool) -> Sequence[str]:
    return detection.server_flags(argv) if is_cmd else argv[1:]


def _pins_devices(flags: list[str]) -> bool:
    return bool(server_arguments.last(flags, "-dev", "--device"))


def _measured(
    name: str, choice: BackendChoice, subject: Subject, lengths: list[int], mask: Masker
) -> Row:
    say(f"Measuring {name} ({choice.build})")
    warn_of_a_busy_cpu()
    used = [] if choice.kind == "cpu" else [it.device.name for it in choice.gpus]
    row: Row = {"backend": name, "build": choice.build, "devices": used, "error": ""}
    try:
        speeds = trials.with_launcher(
            lambda _: contest.config_for(subject, choice, lengths[-1]), partial(_speeds, lengths)
        )
    except LauncherError as error:
        return row | {"speeds": [], "turn_seconds": None, "error": mask(str(error))}
    return row | {
        "speeds": [it._asdict() for it in speeds],
        "turn_seconds": speeds[-1].turn_seconds,
    }


def _speeds(lengths: list[int], launcher: LauncherClient) -> list[speed.Speed]:
    return speed.measure(launcher.ask, lengths)


def _show(rows: list[Row], lengths: list[int]) -> None:
    figures = [f"{what} at {it}" for it in lengths for what in ("Prefill", "Generation")]
    tables.show(["Backend", "Build", "Devices", *figures, "Turn"], map(_cells, rows))
    reads, writes = speed.TURN
    print(
        f"Speeds are in tokens a second. A turn reads {reads} and writes {writes}, at the long one."
    )
    for row in (it for it in rows if it["error"]):
        print(tables.printable(f"{row['backend']} failed: {row['error']}"))


def _cells(row: Row) -> list[str]:
    figures = [f"{it[key]:,.1f}" for it in row["speeds"] for key in ("prefill", "generation")]
    figures = [*figures, f"{row['turn_seconds']:,.2f} s"] if figures else ["-"] * 5
    return [row["backend"], row["build"], ",".join(row["devices"]) or "CPU", *figures]


def _keep(
    best: str, choice: BackendChoice, subject: Subject, launcher: LauncherClient | None
) -> tuple[bool, str]:
    """Changes the model through `launcher` if it can. Returns whether it did, and what to say."""
    verdict, setting = f"{best} is the fastest", f"'backend: {best}'"
    pins = ", and take out its own choice of devices" if subject.pins_devices else ""
    if subject.is_cmd:
        device = f" with --device {','.join(choice.devices)}" if choice.devices else ""
        return False, f"{verdict}. To keep it, run {choice.binary}{device} at {subject.place}"
    if subject.place:
        return False, f"{verdict}. To keep it, set {setting} at {subject.place}{pins}"
    if launcher is None or pins:
        command = f"llama-launcher set {shlex.quote(subject.name)} backend={shlex.quote(best)}"
        return False, f"{verdict}. To keep it, run '{command}'{pins}"
    launcher.ask(show.route_of(subject.name), json.dumps({"backend": best}).encode(), "PATCH")
    return True, f"{verdict}, and {subject.name} now has {setting}."
