"""Reads a llama-server command line, whether we built it or the user wrote it."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import TypeVar

from launcher.config.argv import split as split_command
from launcher.llama import detection
from launcher.system import paths

P = TypeVar("P", bound=PurePath)
_SECRET_FLAG = re.compile(
    r"-hft|--([a-z-]+-)?(api-?key|(hf|auth|access|api|bearer)-token|secret|password)|--token"
)
_DOWNLOADABLE = (
    (("-m", "--model"), ("-hf", "-hfr", "--hf-repo", "-mu", "--model-url", "-dr", "--docker-repo")),
    (("-mm", "--mmproj"), ("-mmu", "--mmproj-url")),
)
_DRAFT_FLAGS = ("-md", "--model-draft", "--spec-draft-model")
_FILE_FLAGS = (
    *("--lora", "--control-vector", *_DRAFT_FLAGS),
    *("--chat-template-file", "--grammar-file", "--api-key-file"),
)
_LAST_ONE_WINS = (("-m", "--model"), ("-mm", "--mmproj"), _DRAFT_FLAGS)
_IS_FLAG = re.compile(r"--?[a-z]")
_LARGEST_KEY_FILE = 1 << 20
_FIRST_SHARD = re.compile(r"(.*)-00001-of-(?!00000)(\d{5})\.gguf")
_TEMPLATE_WORDS = ("jinja", "template", "reasoning", "-rea", "think", "prefill", "chat-parsing")


def values(argv: Sequence[str], *flags: str) -> Iterator[str]:
    for word, following in itertools.pairwise([*argv, None]):
        flag, equals, value = str(word).partition("=")
        if spelled(flag) in flags and (equals or following is not None):
            yield value if equals else str(following)


def last(argv: Sequence[str], *flags: str) -> str:
    """Returns the last value of these flags, which is the one that counts, or an empty string."""
    return ["", *values(argv, *flags)][-1]


def number(argv: Sequence[str], *flags: str) -> int:
    """Returns the last value of these flags as a whole number, or 0."""
    text = last(argv, *flags)
    return int(text) if text.isdecimal() and len(text) < 12 else 0


def in_effect(
    argv: Sequence[str], environment: Mapping[str, str], presets: Sequence[str] = ()
) -> list[list[str]]:
    """Returns each flag with its values, in the order in which the server applies them."""
    lines = (it for text in presets for it in re.findall(r"(?m)^\s*([\w-]+)\s*=([^;#\n]*)", text))
    settings = [*lines, *sorted(it for it in environment.items() if it[0].startswith("LLAMA_"))]
    flags = [
        ["--" + name.removeprefix("LLAMA_ARG_").lower(), value.strip()] for name, value in settings
    ]
    flags.append([""])
    for word in argv:
        if _IS_FLAG.match(word):
            flags.append(word.split("=", 1))
        else:
            flags[-1].append(word)
    return [[spelled(flag), *values] for flag, *values in flags]


def input_files(argv: Sequence[str]) -> list[str]:
    flags = list(_FILE_FLAGS)
    for path_flags, download_flags in _DOWNLOADABLE:
        # With a download, the path says where to put it.
        flags += () if any(values(argv, *download_flags)) else path_flags
    # Some of these flags take several files, and a name may hold a comma too.
    unused = _overridden(argv)
    return [name for name in values(argv, *flags) if "," not in name and name not in unused]


def weights(argv: Sequence[str]) -> list[Path]:
    """Returns every GGUF file that the command names. The model's own come first."""
    named = (word.rpartition("=")[2] for word in (*argv, *words(argv)))
    names = [*values(argv, "-m", "--model"), *(it for it in named if it.endswith(".gguf"))]
    unused = _overridden(detection.server_flags(argv))
    return [it for name in dict.fromkeys(names) if name not in unused for it in shards(Path(name))]


def _overridden(argv: Sequence[str]) -> set[str]:
    """Returns the files that a later flag overrides, as when a model overrides a macro."""
    named = {name for flags in _LAST_ONE_WINS for name in values(argv, *flags)}
    return named - {last(argv, *flags) for flags in _LAST_ONE_WINS}


def shards(path: P) -> list[P]:
    first = _FIRST_SHARD.fullmatch(path.name)
    if not first:
        return [path]
    numbers = range(1, int(first[2]) + 1)
    return [path.with_name(f"{first[1]}-{number:05}-of-{first[2]}.gguf") for number in numbers]


def only_embeds(argv: Sequence[str]) -> bool:
    return bool({"--embedding", "--embeddings", "--rerank", "--reranking"} & {*words(argv)})


def secrets(argv: Sequence[str]) -> list[str]:
    split = words(argv)
    flags = {*filter(_SECRET_FLAG.fullmatch, (spelled(word.partition("=")[0]) for word in split))}
    readings = [argv, split]  # A key may hold spaces, even in quotes inside `sh -c`.
    readings += map(split_command, argv if flags else ())
    keys = [key for each in readings for value in values(each, *flags) for key in value.split(",")]
    first_words = {key.split()[0] for key in keys if len(key.split()) > 1}
    return [key for key in keys if key not in first_words]


def api_key(argv: Sequence[str], environment: Mapping[str, str]) -> str | None:
    """Returns the key that the server will ask the launcher for."""
    lists = [*values(argv, "--api-key"), *values(words(argv), "--api-key")]
    lists += keys_in_files(argv, environment)
    variable = "VLLM_API_KEY" if "vllm" in map(os.path.basename, words(argv)) else "LLAMA_API_KEY"
    lists += values([word for word in words(argv) if "=" in word], variable)
    lists.append(environment.get(variable, ""))
    # Inside `sh -c`, the key may be a variable.
    keys = (environment.get(it.strip("${}"), it) if it[0] == "$" else it for it in lists if it)
    return next((each.split(",")[0] for each in keys), None)


def keys_in_files(argv: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    lines: list[str] = []
    for name in (*values(argv, "--api-key-file"), environment.get("LLAMA_ARG_API_KEY_FILE", "")):
        with contextlib.suppress(OSError, ValueError):
            if name and Path(name).is_file():  # Reading a pipe would take the keys from the server.
                with Path(name).open() as file:
                    lines += map(str.strip, file.read(_LARGEST_KEY_FILE).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def load_modes(argv: Sequence[str]) -> set[str]:
    """Returns which of `mmap`, `mlock` and `dio` are on. Later builds set them with one flag."""
    older = {"--mmap": "mmap", "--mlock": "mlock", "-dio": "dio", "--direct-io": "dio"}
    newer = last(argv, "-lm", "--load-mode").split("+")
    return {*filter(None, newer), *(older[word] for word in argv if word in older)}


def preset_files(environment: Mapping[str, str]) -> list[Path]:
    """Returns the files from which later builds take default flags."""
    own = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME')}/.config"
    return [Path(folder, "llama.cpp/config.ini") for folder in ("/etc", own)]


def preset_stamps(environment: Mapping[str, str]) -> list[str]:
    files = preset_files(environment)
    return [paths.stamp(file) for file in files if os.path.exists(file)]  # noqa: PTH110


def template_settings(argv: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Returns the flags and variables that may change how a conversation is rendered."""

    def matters(name: str) -> bool:
        return any(word in name.lower().replace("_", "-") for word in _TEMPLATE_WORDS)

    variables = [f"{k}={v}" for k, v in environment.items() if k[:6] == "LLAMA_" and matters(k)]
    server = detection.invocation(argv)
    flags = [
        word if following.startswith("--") else f"{word} {following}"
        for word, following in itertools.pairwise([*(server.flags if server else ()), "--"])
        if word.startswith("-") and matters(word)
    ]
    return [*sorted(variables), *(flags if server else argv)]


def spelled(flag: str) -> str:
    """Normalises a flag, since llama-server takes `--api_key` for `--api-key`."""
    return flag.replace("_", "-") if flag.startswith("--") else flag


def words(argv: Sequence[str]) -> list[str]:
    """Splits the arguments at spaces, so that the words inside `sh -c '...'` are seen too."""
    return [word.strip("'\";") for argument in argv for word in argument.split()]
