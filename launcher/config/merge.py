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


def merge_files(documents: list[Node]) -> Node:
    return _merge(documents, ())


def as_whole_config(document: Node) -> Node:
    """A file that describes one model becomes that model, named after the file."""
    if document.value is not None and not isinstance(document.value, dict):
        raise fail(document.place, (), "expected 'key: value' lines, such as 'models:'")
    if "models" in document.entries or not _MODEL_FILE_KEYS & document.entries.keys():
        return document
    return document.holding({"models": document.holding({document.place.file.stem: document})})


def _merge(nodes: list[Node], key: KeyPath) -> Node:
    first, *others = [node for node in nodes if node.value not in (None, "")] or nodes[-1:]
    if not others:
        return first
    kind = type(first.value) if isinstance(first.value, dict | list) else None
    for other in others:
        if not (type(other.value) is kind or _are_equal(other.value, first.value)):
            raise fail(other.place, key, f"has another value at {first.place}; keep one")
    if kind is list:
        return first.holding([item for node in (first, *others) for _, item in node.children()])
    return first.holding(_merge_entries([first, *others], key)) if kind else first


def _are_equal(one: object, other: object) -> bool:
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def _merge_entries(mappings: list[Node], key: KeyPath) -> dict[str, Node]:
    namesakes: dict[str, list[Node]] = {}
    for mapping in mappings:
        for name, node in mapping.entries.items():
            if name in namesakes and key in _DEFINED_ONCE:
                text = f"already defined at {namesakes[name][0].place}; rename or remove one"
                raise fail(node.place, (*key, name), text)
            namesakes.setdefault(name, []).append(node)
    return {name: _merge(nodes, (*key, name)) for name, nodes in namesakes.items()}
