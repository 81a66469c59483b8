"""Finds the keys that nothing reads. It needs no valid config, as one may be why it is not."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from launcher.config.problems import KeyPath, Problem, nearest
from launcher.config.schema import Model, Settings
from launcher.config.section import Section
from launcher.config.tree import Node


def ignored(root: Node) -> Iterator[Problem]:
    return (problem for problem, _ in _under((), root, Settings))


def misspelt(root: Node) -> Iterator[Problem]:
    return (problem for problem, is_misspelt in _under((), root, Settings) if is_misspelt)


def _under(key: KeyPath, node: Node, annotation: Any) -> Iterator[tuple[Problem, bool]]:
    if not node.entries:
        return
    if get_origin(annotation) is dict:
        for name, child in node.entries.items():
            yield from _under((*key, name), child, get_args(annotation)[1])
    elif isinstance(annotation, type) and issubclass(annotation, Section):
        yield from _in_section(key, node, annotation)
    elif get_origin(annotation) is not list:  # what stands in `apiKeys` must not be quoted
        for option in get_args(annotation):
            yield from _under(key, node, option)


def _in_section(key: KeyPath, node: Node, section: type[Section]) -> Iterator[tuple[Problem, bool]]:
    types = {field.alias or name: field.annotation for name, field in section.model_fields.items()}
    if section is Model:
        types["macros"] = None  # spent before the schema sees a model
    for name, child in node.entries.items():
        if name in types or child.value is None:
            continue
        if reason := section.inert_keys.get(name):
            text, close = f"a llama-swap key that has no effect here: {reason}", None
        elif section is Settings and name in Model.known_keys():
            text, close = "has no effect here; put it under each model that needs it", None
        else:
            close = nearest(name, [*types, *section.inert_keys])
            text = f"unknown key, ignored{f'; did you mean {close}?' if close else ''}"
        yield Problem(child.place, (*key, name), text), close is not None
    for name, annotation in types.items():
        if name in node.entries:
            yield from _under((*key, name), node.entries[name], annotation)
