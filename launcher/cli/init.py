"""`init` writes a first config, which serves the GGUF files under some folders. It asks nothing."""

import json
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from launcher.backends import builds
from launcher.backends.inspector import Inspector
from launcher.backends.selection import BackendSelector
from launcher.config import loader
from launcher.config.files import Source
from launcher.errors import LauncherError
from launcher.library import scan
from launcher.library.folders import ModelFolders
from launcher.library.headers import Headers
from launcher.setup import first_config
from launcher.system import paths


def run(arguments: Namespace) -> int:
    file: Path = arguments.config or paths.usual_configs()[0]
    if absent := [folder for folder in arguments.folders if not folder.exists()]:
        raise LauncherError(f"{absent[0]} does not exist")
    usual = [Path.home() / "models", *filter(Path.exists, scan.usual_folders(os.environ))]
    folders = [*dict.fromkeys(it.absolute() for it in arguments.folders or usual)]
    if unfit := [it for it in map(str, folders) if "${" in it or not it.isprintable()]:
        raise LauncherError(f"{unfit[0]!a} is a name that a config cannot hold")
    if os.path.lexists(file):
        folders, outcome = _served_by(file, folders if arguments.folders else []), "Kept"
    else:
        _write(file, first_config.text(folders, _backend()))
        outcome = "Wrote"
    _show_models(folders)
    flag = f" -config {shlex.quote(str(file))}" if arguments.config else ""
    print(f"{outcome} {file}. Next: llama-launcher serve{flag}")
    return 0


def _served_by(file: Path, wanted: Sequence[Path]) -> list[Path]:
    """Returns the folders of a config that exists, which is never rewritten."""
    config = loader.read(Source(file), os.environ)
    served = config.model_folders()
    real = [it.resolve() for it in served]
    if lacking := [it for it in wanted if not any(map(it.resolve().is_relative_to, real))]:
        names = json.dumps([*config.settings.model_dirs, *map(str, lacking)], ensure_ascii=False)
        place = config.problem(("modelDirs",), "").location
        raise LauncherError(f"{file} is left as it is; put this at {place}:\nmodelDirs: {names}")
    return served


def _show_models(folders: Sequence[Path]) -> None:
    scanned = ModelFolders(Headers())
    models = scanned.scan(folders)
    for path, why in scanned.last_scan.skipped.items():
        print(f"skipped {str(path)!a}: {why}", file=sys.stderr)
    for name, it in models.items():
        print(f"{name}: {it.file.kind}" + (f", with {it.projector.name}" if it.projector else ""))
    paired = {it.projector for it in models.values()}
    for file in scanned.last_scan.files:
        if file.kind == "projector" and file.path not in paired:
            print(f"note: {file.path} fits no one model; add it with --mmproj", file=sys.stderr)
    if folders and not models:
        hint = "a file that you put there is served, and 'llama-launcher pull' gets one"
        print(f"note: found no model in {', '.join(map(str, folders))}; {hint}", file=sys.stderr)


def _backend() -> str:
    try:
        kind = BackendSelector(builds.discover(None), {}, Inspector()).choose("auto").kind
    except LauncherError as error:
        print(f"warning: {error}", file=sys.stderr)
        return "auto"
    if kind == "cpu":
        print("note: no build of llama-server shows a GPU, so the CPU is used", file=sys.stderr)
    return kind or "auto"


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as out:
            out.write(text)
    except OSError as error:
        raise LauncherError(f"cannot write {file}: {error.strerror}") from None
