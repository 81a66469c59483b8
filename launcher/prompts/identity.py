"""What must be the same for a saved slot to be valid: the weights, the build, and some flags."""

import hashlib
import itertools
import re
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
    words = arguments.words(command.argv)
    flags = [
        (flag, "" if _IS_FLAG.match(value) else value)
        for flag, value in itertools.pairwise([*words, ""])
        if _IS_FLAG.match(flag) and _MATTERS.search(flag.partition("=")[0].replace("_", "-"))
    ]
    variables = sorted(
        (name, value)
        for name, value in command.environment().items()
        if name.startswith("LLAMA_") and _MATTERS.search(name.lower().replace("_", "-"))
    )
    # Some builds report no version, so a rebuilt binary is told by its time.
    program = next(iter(arguments.own_part(command.argv)), command.argv[0])
    files = {command.find(program) or "", *map(str, arguments.shards(Path(model_path)))}
    files |= {*arguments.values(command.argv, "--lora", "--control-vector")}
    deciding = [build, flags, variables, [paths.stamp(Path(name)) for name in sorted(files)]]
    return hashlib.sha256(codec.dumps(deciding)).hexdigest()[:24]
