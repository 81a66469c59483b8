"""Finds the keys that nothing reads. It works on an invalid config, which they may explain."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from launcher.config.problems import KeyPath, Problem, nearest
from launcher.config.schema import Model, Settings
from launcher.config.section import Section
from launcher.config.tree import Node

Unknown = tuple[KeyPath, Node, type[Section]]


def find(root: Node) -> Iterator[Unknown]:
    """Yields each unknown key with its value, even a null, and the section that holds it."""
    return _under((), root, Settings)


def ignored(root: Node) -> Iterator[Problem]:
    return (problem for problem, _ in _explained(root))


def misspelt(root: Node) -> Iterator[Problem]:
    return (problem for problem, is_misspelt in _explained(root) if is_misspelt)


def suggestion(name: str, section: type[Section]) -> str | None:
    """Returns the key of this section that an unknown name most likely stands for."""
    return nearest(name, [*_field_types(section), *section.inert_keys])


def _under(key: KeyPath, node: Node, annotation: Any) -> Iterator[Unknown]:
    if not node.entries:
        return
    if get_origin(annotation) is dict:
        for name, child in node.entries.items():
            yield from _under((*key, name), child, get_args(annotation)[1])
    elif isinstance(annotation, type) and issubclass(annotation, Section):
        types = _field_types(annotation)
        for name, child in node.entries.items():
            if name not in types:
                yield (*key, name), child, annotation
        for name in types:
            if name in node.entries:
                yield from _under((*key, name), node.entries[name], types[name])
    elif get_origin(annotation) is not list:  # Messages must not quote the items of `apiKeys`.
        for option in get_args(annotation):
            yield from _under(key, node, option)


def _field_types(section: type[Section]) -> dict[str, Any]:
    types = {field.alias or name: field.annotation for name, field in section.model_fields.items()}
    # A model's macros are expanded and removed before the schema sees it.
    return types | {"macros": None} if section is Model else types


def _explained(root: Node) -> Iterator[tuple[Problem, bool]]:
    for key, node, section in find(root):
        if node.value is None:
            continue
        name = str(key[-1])
        if reason := section.inert_keys.get(name):
            text, close = f"a llama-swap key that has no effect here: {reason}", None
        elif section is Settings and name in Model.known_keys():
            text, close = "has no effect here; put it under each model that needs it", None
        else:
            close = suggestion(name, section)
            text = f"unknown key, ignored{f'; did you mean {close}?' if close else ''}"
        yield Problem(node.location, key, text), close is not None
