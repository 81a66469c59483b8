"""What must be the same for a saved slot to be valid: the weights, the build, and some flags."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from launcher import paths
from launcher.chat import codec
from launcher.llama import arguments
from launcher.process.command import Command

# What changes the cache's values or layout. Sampling, the context size and offloading do not.
_MATTERS = re.compile(
    r"^-(ctk|ctv|fa|np|kvu|no-kvu|mla|khad|vhad|ser)$|cache-type|flash-attn|parallel$|kv-unified"
    r"|rope|yarn|swa-full|lora|control-vector|override-kv|attention|attn-rot|hadamard|mmproj"
)
_IS_FLAG = re.compile(r"--?[a-z]")


def key_for(command: Command, build: str, model_path: str) -> str:
    """The last two are from the server's /props. Reads the disk."""
    flags = [
        it for it in _with_their_values(command.argv) if _MATTERS.search(it[0].replace("_", "-"))
    ]
    variables = sorted(
        (name, value)
        for name, value in command.environment().items()
        if name.startswith("LLAMA_") and _MATTERS.search(name.lower().replace("_", "-"))
    )
    # Some builds report no version, so a rebuilt binary is told by its time.
    program = next(iter(arguments.own_part(command.argv)), command.argv[0])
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
    return hashlib.sha256(codec.dumps(deciding)).hexdigest()[:24]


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
