"""Applies `filters` in llama-swap's order. It edits copies, and never touches `model`."""

import re
from collections.abc import Iterable
from typing import Any

from launcher.chat.types import Json

_PATH_SEGMENT = re.compile(r"(?:\\.|[^.])+")
_INDEX = re.compile(r"[0-9]{1,4}")
_APPEND = "-1"
_ABSENT: Any = object()


def strip_params(body: Json, keys: Iterable[str]) -> Json:
    for path in filter(None, map(_path, sorted(keys))):
        body = _without(body, path)
    return body


def set_params(body: Json, params: Json) -> Json:
    """A key that ends in `?` is set only if it is absent."""
    for key, value in sorted(params.items()):
        plain = key.removesuffix("?")
        path = _path(plain)
        if path and (key == plain or (plain not in params and _at(body, path) is _ABSENT)):
            body = _with(body, path, value)
    return body


def _path(key: str) -> list[str]:
    steps = [re.sub(r"\\(.)", r"\1", step) for step in _PATH_SEGMENT.findall(key)]
    return [] if steps[:1] == ["model"] else steps


def _child(parent: Any, step: str) -> Any:
    if isinstance(parent, list) and _INDEX.fullmatch(step) and int(step) < len(parent):
        return parent[int(step)]
    return parent.get(step, _ABSENT) if isinstance(parent, dict) else _ABSENT


def _at(value: Any, path: list[str]) -> Any:
    for step in path:
        value = _child(value, step)
    return value


def _with(parent: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    step = path[0]
    child = _with(_child(parent, step), path[1:], value)
    if isinstance(parent, dict):
        return parent | {step: child}
    if step != _APPEND and not _INDEX.fullmatch(step):
        # A name never turns a list into an object.
        return parent if isinstance(parent, list) else {step: child}
    items = parent if isinstance(parent, list) else []
    index = len(items) if step == _APPEND else int(step)
    return [*items[:index], *[None] * (index - len(items)), child, *items[index + 1 :]]


def _without(parent: Any, path: list[str]) -> Any:
    step = path[0]
    if _at(parent, path) is _ABSENT:
        return parent
    if path[1:]:
        return _with(parent, [step], _without(_child(parent, step), path[1:]))
    if isinstance(parent, list):
        return [item for index, item in enumerate(parent) if index != int(step)]
    return {key: value for key, value in parent.items() if key != step}
