"""Keeps the pulled and edited models, each in a YAML file of its own in the state folder.

These files know no macros or variables, so nothing that is set through the API can name a secret.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import yaml

from launcher.config import files, parsing, scalars
from launcher.config.limits import SizeBudget
from launcher.config.problems import ConfigError, Problem, fail
from launcher.config.tree import Node
from launcher.errors import ApiError, bad_field
from launcher.system import paths

FORMAT = 1
_NAME = re.compile(r"\w[\w.:/@+-]{0,149}", re.ASCII)
_UNUSABLE = re.compile(r"/\.*(/|$)|(/.*){9}|:latest$")  # A URL or a client would change these.
_HEAD = "# llama-launcher wrote this file. `llama-launcher set` changes it.\n"


def folder() -> Path:
    return paths.state_dir() / "models"


def file_of(name: str) -> Path:
    return folder() / f"{name.replace('%', '%25').replace('/', '%2F')}.yaml"


def checked_name(name: object, field: str) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)) or _UNUSABLE.search(name):
        raise bad_field(field, "a name is up to 150 letters, digits and the signs _ . : / @ + -")
    return name


def stamp() -> list[str]:
    """Returns a value that changes with any of the files."""
    return [paths.stamp(file) for file in _files()]


def read_all() -> tuple[dict[str, Node], list[Problem]]:
    """Returns the models by name, and what is wrong with the files that had to be left out."""
    models, problems = {}, list[Problem]()
    for file in _files():
        try:
            models[unquote(file.stem)] = _parsed(files.read(file), file)
        except ConfigError as error:
            problems += error.problems
    return models, problems


def as_node(name: str, keys: Mapping[str, Any]) -> Node:
    """Returns what reading the file would give once it is written, or raises ConfigError."""
    return _parsed(_text(keys), file_of(name))


def write(name: str, keys: Mapping[str, Any]) -> None:
    try:
        paths.write_private(file_of(name), _text(keys).encode(), is_durable=True)
    except OSError as error:
        message = f"cannot write {file_of(name)}: {error.strerror}"
        raise ApiError(500, "internal_error", message) from None


def delete(name: str) -> None:
    try:
        file_of(name).unlink(missing_ok=True)
    except OSError as error:
        message = f"cannot delete {file_of(name)}: {error.strerror}"
        raise ApiError(500, "internal_error", message) from None


def keys_in(node: Node) -> Any:
    """Returns plain values, with each number as it was written, ready to be written again."""
    if isinstance(node.value, dict):
        return {key: keys_in(child) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [*map(keys_in, node.value)]
    if isinstance(node.value, scalars.SpelledInt | scalars.SpelledFloat):
        number = int(node.value) if isinstance(node.value, int) else float(node.value)
        return number if str(number) == node.value.spelling else node.value.spelling
    return node.value


def _text(keys: Mapping[str, Any]) -> str:
    return _HEAD + yaml.safe_dump({"format": FORMAT, **keys}, sort_keys=False, allow_unicode=True)


def _parsed(text: str, file: Path) -> Node:
    node = parsing.parse(text, file, lambda it, *_: it, lambda *_: "", SizeBudget())
    keys = dict(node.entries)
    if (written := keys.pop("format", None)) and written.value != FORMAT:
        raise fail(written.location, ("format",), "is from a later release; upgrade to use it")
    return node.with_value(keys)


def _files() -> Iterator[Path]:
    return (it for it in sorted(folder().glob("*.yaml")) if it.name[0] != ".")
