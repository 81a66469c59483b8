"""Decides which slots of format 1 are still valid, and upgrades them. Every function blocks.

Their key came from the configured command, and knew a file by its size and mtime at best. It must
stay exactly as it was. What it misses is judged by the time of the slot's last request.
"""

import contextlib
import hashlib
import re
import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from launcher.chat import codec
from launcher.llama import arguments, detection
from launcher.llama.detection import SERVE_SUBCOMMANDS
from launcher.process.command import Command, script_text
from launcher.prompt_cache.files import Files, Label, SlotFile, checksum
from launcher.prompt_cache.identity import Identity, Loaded
from launcher.prompt_cache.lookups import PathSnapshot, walk
from launcher.prompt_cache.prompts import as_tokens
from launcher.system import paths

_MATTERS = re.compile(
    r"^-(ctk|ctv|fa|np|kvu|no-kvu|mla|khad|vhad|ser)$|cache-type|flash-attn|parallel$|kv-unified"
    r"|rope|yarn|swa-full|lora|control-vector|override-kv|attention|attn-rot|hadamard|mmproj"
)
_IS_FLAG = re.compile(r"--?[a-z]")


def is_valid(saved: SlotFile, command: Command, loaded: Loaded, identity: Identity) -> bool:
    key, keyed = _key_and_files(command, loaded.build, loaded.model_path)
    if saved.key != key:
        return False
    process, used = identity.process, PathSnapshot(int(saved.time * 1e9))
    program = Path(command.executable() or "")
    script = script_text(str(program)) if str(program) in keyed else ""
    # A shell's PWD still shows the links by which it came to the directory.
    cwd = process.cwd.resolve()
    with contextlib.suppress(KeyError, OSError):
        cwd = Path(pwd) if cwd.samefile(pwd := process.environment["PWD"]) else cwd
    is_cwd_keyed = cwd.samefile(".") or (
        bool(script) and (cwd.name in script or cwd.samefile(program.parent))
    )
    presets = arguments.preset_files(command.environment())
    for path in map(Path, identity.files):
        # Unless the key or the script in it names the file, another may have been in use then.
        is_named = path in (*map(Path, keyed), *presets) or path.name in script
        if not (is_named and (path.is_absolute() or is_cwd_keyed)):
            return False
        if not all(used.still_holds(it, trusts_busy_folders=True) for it in walk(str(cwd / path))):
            return False
    return all(map(used.is_after, process.binaries))


def upgrade(saved: SlotFile, store: Files, model: str, key: str) -> SlotFile:
    """Moves a file to the current format. One that is damaged gets no label, and is removed."""
    new = replace(saved, path=store.new_path(model, key))
    if saved.path.stem.endswith(f"-{checksum(saved.path):08x}"):
        tokens = _tokens_in(saved.path)
        store.keep(saved.path, new, Label(model, None, tokens, len(tokens) // 4, is_exact=True))
    saved.remove()
    return new


def _tokens_in(path: Path) -> bytes:
    """Reads the list that follows a magic number, a version and a count."""
    with path.open("rb") as file:
        *_, count = struct.unpack("=3I", file.read(12))
        words = as_tokens(file.read(4 * count))
    # Later builds wrap the list in -1, a version and a count of its own.
    return (words[3 : 3 + words[2]] if words[:1] == as_tokens([-1]) else words).tobytes()


def _key_and_files(command: Command, build: str, model_path: str) -> tuple[str, set[str]]:
    flags = [
        it for it in _with_their_values(command.argv) if _MATTERS.search(it[0].replace("_", "-"))
    ]
    variables = sorted(
        (name, value)
        for name, value in command.environment().items()
        if name.startswith("LLAMA_") and _MATTERS.search(name.lower().replace("_", "-"))
    )
    # Some builds report no version, so a rebuilt binary is told by its time.
    # Format 1 did not know `llama serve`, so the subcommand is hidden from the search.
    server = detection.invocation([it for it in command.argv if it not in SERVE_SUBCOMMANDS])
    program = server.program if server else command.argv[0]
    files = {command.find(program) or "", *map(str, arguments.shards(Path(model_path)))}
    files |= {
        name
        for _, *values in flags
        for it in values
        for name in (it, *re.split("[,:]", it))
        if "." in name
    }
    deciding = [build, flags, variables, [paths.stamp(Path(name)) for name in sorted(files)]]
    deciding += arguments.preset_stamps(command.environment())
    return hashlib.sha256(codec.dumps(deciding)).hexdigest()[:24], files


def _with_their_values(argv: Sequence[str]) -> list[list[str]]:
    flags: list[list[str]] = [[""]]
    for argument in argv:
        # An argument may be a shell's whole command line, or a path with spaces in it.
        for word in arguments.words([argument]) if " -" in argument else [argument]:
            if _IS_FLAG.match(word):
                flags.append(word.split("=", 1))
            else:
                flags[-1].append(word)
    return flags
