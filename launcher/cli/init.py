"""`init` writes a first config for the GGUF files that it finds. It asks nothing."""

import os
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from launcher.backends import builds
from launcher.backends.selection import BackendSelector
from launcher.errors import LauncherError
from launcher.library import scan
from launcher.llama import gguf
from launcher.llama.arguments import shards
from launcher.setup import first_config
from launcher.system import paths


def run(arguments: Namespace) -> int:
    file: Path = arguments.config or paths.usual_configs()[0]
    if os.path.lexists(file):
        raise LauncherError(f"{file} exists, and is left as it is; give another with -config")
    if absent := [folder for folder in arguments.folders if not folder.exists()]:
        raise LauncherError(f"{absent[0]} does not exist")
    folders = arguments.folders or scan.usual_folders(os.environ)
    found = scan.scan(folders)
    for path, why in found.skipped:
        print(f"skipped {str(path)!a}: {why}", file=sys.stderr)
    if not found.models:
        searched = ", ".join(map(str, folders))
        raise LauncherError(f"found no model in {searched}; name a folder: llama-launcher init DIR")
    _write(file, first_config.text(found, _backend()))

    paired = []
    for name, model in found.named().items():
        paired.append(projector := found.projector_of(model))
        print(f"{name}: {model.kind}" + (f", with {projector.path.name}" if projector else ""))
    for path in (it for each in (*found.models, *found.projectors) for it in shards(each.path)):
        try:
            gguf.check_length(path)
        except (gguf.GgufError, OSError) as error:  # Its download may still be running.
            print(f"warning: {path} {error}", file=sys.stderr)
    for projector in (it for it in found.projectors if it not in paired):
        print(f"note: {projector.path} fits no one model; add it with --mmproj", file=sys.stderr)
    flag = f" -config {shlex.quote(str(file))}" if arguments.config else ""
    print(f"Wrote {file}. Next: llama-launcher serve{flag}")
    return 0


def _backend() -> str:
    try:
        kind = BackendSelector(builds.discover(None), {}, builds.Inspector()).choose("auto").kind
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
