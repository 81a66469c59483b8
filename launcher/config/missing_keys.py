"""Finds API keys, and limits on them, that a config meant to set and did not.

Elsewhere an unknown name only warns and a null keeps the default. Here the default lets everyone
in, so both are errors.
"""

import difflib
import functools
import re
from collections.abc import Iterator

from launcher.config import argv, unknown_keys
from launcher.config.limits import SizeBudget
from launcher.config.macros import COMMAND_KEYS
from launcher.config.problems import KeyPath, Problem, suggest
from launcher.config.scalars import Scalar
from launcher.config.schema import KeyConfig, Model, Settings
from launcher.config.substitution import REFERENCE, Macros
from launcher.config.tree import Node

_SETTINGS = ("apiKeys", "apiKeysFile")
_SETTING_IN_TEXT = re.compile(r"(?<!\S)(apiKeys|apiKeysFile):")
_SPELLINGS = {
    "apikey": "apiKey",
    **dict.fromkeys(("apikeys", "apikeylist"), "apiKeys"),
    **dict.fromkeys(("apikeysfile", "apikeyfile", "apikeyspath"), "apiKeysFile"),
}
# The user chooses the names under these, so they mean nothing to the launcher.
_FREE_FORM = {"macros", "metadata", "filters", "setParams", "setParamsByID", "env", "flags"}
_SERVER_FIELDS = {"cmd", "model", "hf", "proxy"}


def errors(documents: list[Node], merged: Node, settings: Settings) -> Iterator[Problem]:
    """Looks at each file as it was written, because merging drops the empty values."""
    if settings.api_keys or settings.api_keys_file.strip():
        macros = _with_gaps_marked(_macros(merged))
        for document in documents:
            yield from _empty_limits(document)
            yield from _incomplete_keys(document, macros)
        return
    for document in documents:
        yield from _empty_settings(document)
        for key, node, _ in unknown_keys.find(document):
            yield from _misplaced(key, node, key[0] in ("models", "peers") and len(key) > 2)
    yield from _swallowed_settings(merged)


def _with_gaps_marked(declared: dict[str, Node]) -> Macros:
    """Makes each macro that is or holds something empty expand to that name, between NULs."""
    values: dict[str, Scalar] = {}
    for name, node in declared.items():
        gap = node.empty_variable or ("" if str(node.value).strip() else f"${{{name}}}")
        values[name] = f"\0{gap[2:-1]}\0" if gap else node.plain()
    return Macros(SizeBudget()).plus(values)


def _incomplete_keys(document: Node, macros: Macros) -> Iterator[Problem]:
    """Finds keys such as `sk-${env.KEY}`, which anyone could guess when the variable is empty."""
    values: dict[KeyPath, Node | None] = {("apiKeysFile",): document.child("apiKeysFile")}
    keys = document.child("apiKeys")
    for index, entry in keys.children() if keys else ():
        values["apiKeys", index] = None if entry.entries else entry
        values |= {("apiKeys", index, name): entry.child(name) for name in ("key", "keyFile")}
    for key, node in values.items():
        if node is None:
            continue
        marked = re.search("\0(.+?)\0", str(macros.applied_to(node, key).value))
        if gap := node.empty_variable or (marked and f"${{{marked[1]}}}"):
            yield Problem(node.location, key, f"{gap} is empty; give it a value, or remove it")


def _empty_limits(document: Node) -> Iterator[Problem]:
    keys = document.entries.get("apiKeys")
    for index, key in keys.children() if keys else ():
        for name, node in key.entries.items():
            if node.value is not None and not node.emptied_by:
                continue
            if name in ("models", "concurrencyLimit"):
                text = f"{_emptiness(node)}; set the limit, or remove it to have none"
                yield Problem(node.location, ("apiKeys", index, name), text)
            elif node.value is None and name not in KeyConfig.known_keys():
                # The name is not quoted, because it may be the key itself.
                hint = suggest(name, KeyConfig.known_keys(), "remove it")
                yield Problem(node.location, ("apiKeys", index), f"has an unknown field; {hint}")


def _empty_settings(document: Node) -> Iterator[Problem]:
    for name in _SETTINGS:
        node = document.entries.get(name)
        if node and not _is_literal_empty_list(node):
            yield _no_key(node, (name,), _emptiness(node), "fill it in")


def _swallowed_settings(written: Node) -> Iterator[Problem]:
    """Finds a setting that its indentation has turned into a macro, or into part of a command."""
    models = written.entries.get("models")
    owners: list[tuple[KeyPath, Node]] = [((), written)]
    owners += ((("models", name), it) for name, it in (models.children() if models else ()))
    used = functools.cache(lambda: set(REFERENCE.findall(str(written.plain()))))
    for key, owner in owners:
        texts = {(*key, it): owner.entries[it] for it in COMMAND_KEYS if it in owner.entries}
        for name, macro in _macros(owner).items():
            texts[*key, "macros", name] = macro
            if name in _SETTINGS and name not in used():
                hint = f"write '{name}:' at the config's top level"
                yield _no_key(macro, (*key, "macros", name), "is a macro that nothing uses", hint)
        for at, node in texts.items():
            text = argv.drop_comment_lines(node.value) if isinstance(node.value, str) else ""
            if found := _SETTING_IN_TEXT.search(text):
                hint = f"write '{found[0]}' at the config's top level"
                yield _no_key(node, at, f"has '{found[0]}' inside its text", hint)


def _misplaced(key: KeyPath, node: Node, is_for_server: bool) -> Iterator[Problem]:
    """Searches an entry that nothing reads. A server, or a template for one, may have an apiKey."""
    is_for_server = is_for_server or node.is_anchored
    # With no space after its colon, a key becomes part of the name, and must not be quoted.
    name = re.split("[:=]", str(key[-1]), maxsplit=1)[0]
    meant = _setting_meant_by(name)
    if meant is None and len(key) == 1 and name not in Model.known_keys():
        suggested = unknown_keys.suggestion(name, Settings)
        meant = suggested if suggested in _SETTINGS else None
    if meant is None and name not in _FREE_FORM:
        is_for_server = is_for_server or not _SERVER_FIELDS.isdisjoint(node.entries)
        for step, child in node.children():
            yield from _misplaced((*key, step), child, is_for_server)
    elif meant and not (_is_literal_empty_list(node) or (meant == "apiKey" and is_for_server)):
        hint = f"write '{'apiKeys' if meant == 'apiKey' else meant}:' at the config's top level"
        yield _no_key(node, (*key[:-1], name), "is misspelt or misplaced", hint)


def _setting_meant_by(name: str) -> str | None:
    """Allows a typo but not an added word, since an unknown section may hold any name."""
    letters = re.sub("[^a-z0-9]", "", name.lower())
    similar = [it for it in _SPELLINGS if abs(len(it) - len(letters)) <= 1]
    close = similar and difflib.get_close_matches(letters, similar, n=1, cutoff=0.8)
    return _SPELLINGS[close[0]] if close else None


def _macros(owner: Node) -> dict[str, Node]:
    return owner.entries["macros"].entries if "macros" in owner.entries else {}


def _is_literal_empty_list(node: Node) -> bool:
    return node.value == [] and not node.emptied_by


def _emptiness(node: Node) -> str:
    return f"{node.emptied_by} is empty" if node.emptied_by else "has no value"


def _no_key(node: Node, key: KeyPath, cause: str, hint: str) -> Problem:
    text = f"{cause}, so no API key would be left; {hint}, or remove it to serve without keys"
    return Problem(node.location, key, text)
