"""Expands `${name}` and numbers the ports, in llama-swap's order.

`${PORT}` stays symbolic in whatever starts or reaches a server, so that adding a model, which
renumbers the others, changes no other model's launch.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from launcher.config import argv, scalars
from launcher.config.problems import KeyPath, fail, nearest
from launcher.config.scalars import Scalar
from launcher.config.tree import Node

PORT = "${PORT}"
PID = "${PID}"
MAX_EXPANDED_LENGTH = 1 << 20
_NAME = re.compile(r"[A-Za-z0-9_-]{1,63}")
_REFERENCE = re.compile(r"\$\{([A-Za-z0-9_-]+)\}")
_RESERVED = ("PORT", "PID", "MODEL_ID")
_LAUNCH_KEYS = ("cmd", "cmdStop", "proxy", "checkEndpoint", "env", "flags")
_COMMAND_KEYS = ("cmd", "cmdStop", "flags")
_DEFAULT_START_PORT = 5800

Macros = Mapping[str, Scalar]


@dataclass(frozen=True)
class Expanded:
    root: Node
    ports: dict[str, int]  # the number that each model tries first for ${PORT}


def expand(root: Node, known_keys: Collection[str]) -> Expanded:
    """Unknown top-level keys are left alone: they often hold anchors for the models."""
    shared = _declared(root, ())
    entries = dict(root.entries)
    for name in sorted(entries.keys() & set(known_keys) - {"macros", "models"}):
        entries[name] = _substitute(entries[name], shared, (name,))
        _refuse_leftovers(entries[name], (name,), shared, allowed=())

    start = entries["startPort"].value if "startPort" in entries else None
    start = scalars.resolve(start.strip()) if isinstance(start, str) else start
    first_port = int(start) if isinstance(start, int | float) else _DEFAULT_START_PORT
    ports: dict[str, int] = {}
    if "models" in entries and entries["models"].entries:
        models = dict(entries["models"].entries)
        for model_id in sorted(models):
            port = first_port + len(ports)
            models[model_id], takes_port = _expand_model(model_id, models[model_id], shared, port)
            if takes_port:
                ports[model_id] = port
        entries["models"] = entries["models"].holding(models)
    return Expanded(root.holding(entries), ports)


def _expand_model(model_id: str, model: Node, shared: Macros, port: int) -> tuple[Node, bool]:
    if not isinstance(model.value, dict):
        return model, False
    key = ("models", model_id)
    # Passes run from the last macro to the first, so MODEL_ID comes after them all.
    macros = {"MODEL_ID": model_id, **shared, **_declared(model, key)}
    fields = {}
    for name, node in model.value.items():
        if name in _COMMAND_KEYS and isinstance(node.value, str):
            node = node.holding(argv.drop_comment_lines(node.value))
        if name != "macros":
            fields[name] = _substitute(node, macros, (*key, name))

    given = {name: node.value for name, node in fields.items()}
    takes_port = PORT in str(given.get("cmd")) or bool(given.get("model") or given.get("hf"))
    for name, node in fields.items():
        if takes_port and name not in _LAUNCH_KEYS:
            fields[name] = node = _substitute(node, {"PORT": port}, (*key, name))
        allowed = ["PORT"] * takes_port + ["PID"] * (name == "cmdStop")
        _refuse_leftovers(node, (*key, name), macros, allowed)
    return model.holding(fields), takes_port


def _declared(owner: Node, key: KeyPath) -> dict[str, Scalar]:
    section = owner.entries.get("macros")
    if section is None or section.value is None:
        return {}
    if not isinstance(section.value, dict):
        raise fail(section.place, (*key, "macros"), "expected 'name: value' lines")
    macros: dict[str, Scalar] = {}
    for name, node in section.value.items():
        at = (*key, "macros", name)
        if name in _RESERVED:
            raise fail(node.place, at, "this name is built in; choose another")
        if not _NAME.fullmatch(name):
            raise fail(node.place, at, "a name is up to 63 letters, digits, '_' and '-'")
        if node.value is None or isinstance(node.value, dict | list):
            raise fail(node.place, at, 'a macro is text, a number or a boolean; "" is empty text')
        if f"${{{name}}}" in str(node.value):
            raise fail(node.place, at, "refers to itself; give the other macro another name")
        macros[name] = node.value
    return macros


def _substitute(node: Node, macros: Macros, key: KeyPath) -> Node:
    if isinstance(node.value, list):
        items = enumerate(node.value)
        return node.holding([_substitute(item, macros, (*key, index)) for index, item in items])
    if isinstance(node.value, dict):
        entries = _with_expanded_keys(node, macros, key) if _has_macro_keys(key) else node.value
        return node.holding({k: _substitute(v, macros, (*key, k)) for k, v in entries.items()})
    if not isinstance(node.value, str) or "${" not in node.value:
        return node
    text = node.value
    for name, value in reversed(list(macros.items())):
        reference = f"${{{name}}}"
        if text == reference and not isinstance(value, str):
            return node.holding(value)
        if uses := text.count(reference):
            replacement = scalars.as_macro_text(value)
            if len(text) + uses * len(replacement) > MAX_EXPANDED_LENGTH:
                raise fail(node.place, key, f"{reference} expands to more than 1 MiB of text")
            text = text.replace(reference, replacement)
    return node.holding(text)


def _has_macro_keys(key: KeyPath) -> bool:
    return key[0] == "models" and key[2:] == ("filters", "setParamsByID")


def _with_expanded_keys(mapping: Node, macros: Macros, key: KeyPath) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    for written, child in mapping.entries.items():
        name = scalars.as_macro_text(_substitute(child.holding(written), macros, key).plain())
        if name in entries:
            raise fail(child.place, (*key, written), f"is {name!r}, as another key is; remove one")
        entries[name] = child
    return entries


def _refuse_leftovers(node: Node, key: KeyPath, macros: Macros, allowed: Collection[str]) -> None:
    if isinstance(node.value, str):
        for name in _REFERENCE.findall(node.value):
            if name not in allowed:
                raise fail(node.place, key, _explain_leftover(name, macros))
    elif isinstance(node.value, list):
        for index, item in enumerate(node.value):
            _refuse_leftovers(item, (*key, index), macros, allowed)
    else:
        for name, child in node.entries.items():
            if _has_macro_keys(key):
                _refuse_leftovers(child.holding(name), key, macros, allowed=())
            _refuse_leftovers(child, (*key, name), macros, allowed)


def _explain_leftover(name: str, macros: Macros) -> str:
    if name == "PORT":
        return f"{PORT} has a value only in a model whose cmd uses it; add '--port {PORT}' to cmd"
    if name == "PID":
        return f"{PID} has a value only in cmdStop"
    if name == "MODEL_ID":
        return "${MODEL_ID} has a value only inside a model"
    if name in macros:
        return f"${{{name}}} is used by a macro above it; declare {name} first"
    if close := nearest(name, [*macros, *_RESERVED]):
        return f"unknown macro ${{{name}}}; did you mean ${{{close}}}?"
    return f"unknown macro ${{{name}}}; add it to macros, or write ${{env.{name}}} for a variable"
