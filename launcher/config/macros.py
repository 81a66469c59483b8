"""Expands `${name}` and numbers the ports, in llama-swap's order.

`${PORT}` stays symbolic in whatever starts or reaches a server, so that adding a model, which
renumbers the others, changes no other model's launch.
"""

import re
from collections.abc import Collection

from launcher.config import argv, scalars
from launcher.config.limits import SizeBudget
from launcher.config.problems import KeyPath, fail, nearest
from launcher.config.scalars import Scalar
from launcher.config.substitution import REFERENCE, Macros, has_macro_keys
from launcher.config.tree import Node

PORT = "${PORT}"
PID = "${PID}"
DEFAULT_START_PORT = 5800
_NAME = re.compile(r"[A-Za-z0-9_-]{1,63}")
_RESERVED = ("PORT", "PID", "MODEL_ID")
_LAUNCH_KEYS = ("cmd", "cmdStop", "proxy", "checkEndpoint", "env", "flags")
COMMAND_KEYS = ("cmd", "cmdStop", "flags")


def expand(
    root: Node, known_keys: Collection[str], budget: SizeBudget
) -> tuple[Node, dict[str, int]]:
    """Returns the expanded tree, and the number that each model tries first for `${PORT}`.

    Unknown top-level keys are left alone, because they often hold anchors for the models.
    """
    none, declared = Macros(budget), _declared(root, ())
    shared = none.plus(declared)
    entries = dict(root.entries)
    for name in sorted(entries.keys() & set(known_keys) - {"macros", "models"}):
        entries[name] = shared.applied_to(entries[name], (name,))
        _refuse_unexpanded(entries[name], (name,), shared, allowed=())

    start = scalars.as_number(entries["startPort"].value) if "startPort" in entries else None
    first_port = DEFAULT_START_PORT if start is None else int(start)
    ports: dict[str, int] = {}
    if "models" in entries and entries["models"].entries:
        # Passes run from the last macro to the first, so MODEL_ID comes after them all.
        inherited = none.plus({"MODEL_ID": "", **declared})
        models = dict(entries["models"].entries)
        for model_id, model in sorted(models.items()):
            key, port = ("models", model_id), first_port + len(ports)
            macros = inherited.plus({"MODEL_ID": model_id, **_declared(model, key)})
            models[model_id], takes_port = _expand_model(
                model, key, macros, none.plus({"PORT": port})
            )
            if takes_port:
                ports[model_id] = port
        entries["models"] = entries["models"].with_value(models)
    return root.with_value(entries), ports


def _expand_model(model: Node, key: KeyPath, macros: Macros, port: Macros) -> tuple[Node, bool]:
    if not isinstance(model.value, dict):
        return model, False
    fields = {}
    for name, node in model.value.items():
        if name in COMMAND_KEYS and isinstance(node.value, str):
            node = node.with_value(argv.drop_comment_lines(node.value))
        if name != "macros":
            fields[name] = macros.applied_to(node, (*key, name))

    cmd, file, repo = (fields[it].plain() if it in fields else "" for it in ("cmd", "model", "hf"))
    takes_port = PORT in str(cmd) or bool(file or repo)
    for name, node in fields.items():
        if takes_port and name not in _LAUNCH_KEYS:
            fields[name] = node = port.applied_to(node, (*key, name))
        allowed = ["PORT"] * takes_port + ["PID"] * (name == "cmdStop")
        _refuse_unexpanded(node, (*key, name), macros, allowed)
    return model.with_value(fields), takes_port


def _declared(owner: Node, key: KeyPath) -> dict[str, Scalar]:
    section = owner.entries.get("macros")
    if section is None or section.value is None:
        return {}
    if not isinstance(section.value, dict):
        raise fail(section.location, (*key, "macros"), "expected 'name: value' lines")
    macros: dict[str, Scalar] = {}
    for name, node in section.value.items():
        at = (*key, "macros", name)
        if name in _RESERVED:
            raise fail(node.location, at, "this name is built in; choose another")
        if not _NAME.fullmatch(name):
            raise fail(node.location, at, "a name is up to 63 letters, digits, '_' and '-'")
        if node.value is None or isinstance(node.value, dict | list):
            raise fail(
                node.location, at, 'a macro is text, a number or a boolean; "" is empty text'
            )
        if f"${{{name}}}" in str(node.value):
            raise fail(node.location, at, "refers to itself; give the other macro another name")
        macros[name] = node.value
    return macros


def _refuse_unexpanded(node: Node, key: KeyPath, macros: Macros, allowed: Collection[str]) -> None:
    if isinstance(node.value, str):
        for name in REFERENCE.findall(node.value):
            if name not in allowed:
                raise fail(node.location, key, _explain_unexpanded(name, macros))
    for step, child in node.children():
        if has_macro_keys(key):
            _refuse_unexpanded(child.with_value(step), key, macros, allowed=())
        _refuse_unexpanded(child, (*key, step), macros, allowed)


def _explain_unexpanded(name: str, macros: Macros) -> str:
    if name == "PORT":
        return f"{PORT} has a value only in a model whose cmd uses it; add '--port {PORT}' to cmd"
    if name == "PID":
        return f"{PID} has a value only in cmdStop"
    if name == "MODEL_ID":
        return "${MODEL_ID} has a value only inside a model"
    if name in macros:
        return f"${{{name}}} is used by a macro above it; declare {name} first, or end the cycle"
    if close := nearest(name, [*macros, *_RESERVED]):
        return f"unknown macro ${{{name}}}; did you mean ${{{close}}}?"
    return f"unknown macro ${{{name}}}; add it to macros, or write ${{env.{name}}} for a variable"
