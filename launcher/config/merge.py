"""Joins several files into one tree. Nothing is overridden: files that disagree are an error."""

from launcher.config.problems import KeyPath, fail
from launcher.config.tree import Node

_MODEL_FILE_KEYS = {"model", "hf", "cmd"}
_DEFINED_ONCE: set[KeyPath] = {
    ("models",),
    ("groups",),
    ("profiles",),
    ("selectors",),
    ("peers",),
    ("matrix",),
    ("routing", "router", "settings", "groups"),
    ("routing", "router", "settings", "matrix"),
}


def as_whole_config(document: Node) -> Node:
    """Turns a file that describes one model into a config that names it after the file."""
    if document.value is not None and not isinstance(document.value, dict):
        raise fail(document.location, (), "expected 'key: value' lines, such as 'models:'")
    if "models" in document.entries or not _MODEL_FILE_KEYS & document.entries.keys():
        return document
    return document.with_value(
        {"models": document.with_value({document.location.file.stem: document})}
    )


def merge(nodes: list[Node], key: KeyPath = ()) -> Node:
    first, *others = [node for node in nodes if node.value not in (None, "")] or nodes[-1:]
    if not others:
        return first
    kind = type(first.value) if isinstance(first.value, dict | list) else None
    for other in others:
        if not (type(other.value) is kind or _are_equal(other.value, first.value)):
            raise fail(other.location, key, f"has another value at {first.location}; keep one")
    if kind is list:
        return first.with_value([item for node in (first, *others) for _, item in node.children()])
    return first.with_value(_merge_entries([first, *others], key)) if kind else first


def _are_equal(one: object, other: object) -> bool:
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def _merge_entries(mappings: list[Node], key: KeyPath) -> dict[str, Node]:
    by_name: dict[str, list[Node]] = {}
    for mapping in mappings:
        for name, node in mapping.entries.items():
            if name in by_name and key in _DEFINED_ONCE:
                text = f"already defined at {by_name[name][0].location}; rename or remove one"
                raise fail(node.location, (*key, name), text)
            by_name.setdefault(name, []).append(node)
    return {name: merge(nodes, (*key, name)) for name, nodes in by_name.items()}
