"""Finds API keys, and limits on them, that a config meant to set and did not.

Elsewhere an unknown name only warns and a null keeps the default. Here the default lets everyone
in, so both are errors.
"""

import difflib
import re
from collections.abc import Iterator

from launcher.config import unknown_keys
from launcher.config.problems import KeyPath, Problem, suggest
from launcher.config.schema import KeyConfig, Settings
from launcher.config.tree import Node

_SPELLINGS = {
    "apikey": "apiKey",
    **dict.fromkeys(("apikeys", "apikeylist"), "apiKeys"),
    **dict.fromkeys(("apikeysfile", "apikeyfile", "apikeyspath"), "apiKeysFile"),
}
# The user chooses the names under these, so they mean nothing to the launcher.
_FREE_FORM = {"macros", "metadata", "filters", "setParams", "setParamsByID", "env", "flags"}
_SERVER_FIELDS = {"cmd", "model", "hf", "proxy"}


def errors(documents: list[Node], settings: Settings) -> Iterator[Problem]:
    """Looks at each file as it was written, because merging drops the empty values."""
    has_keys = settings.api_keys or settings.api_keys_file.strip()
    for document in documents:
        if has_keys:
            yield from _empty_limits(document)
        else:
            yield from _empty_settings(document)
            for key, node, _ in unknown_keys.find(document):
                yield from _misplaced(key, node, key[0] in ("models", "peers") and len(key) > 2)


def _empty_limits(document: Node) -> Iterator[Problem]:
    keys = document.entries.get("apiKeys")
    for index, key in keys.children() if keys else ():
        for name, node in key.entries.items():
            if node.value is not None and not node.empty_variable:
                continue
            if name in ("models", "concurrencyLimit"):
                text = f"{_emptiness(node)}; set the limit, or remove it to have none"
                yield Problem(node.place, ("apiKeys", index, name), text)
            elif node.value is None and name not in KeyConfig.known_keys():
                # The name is not quoted, because it may be the key itself.
                mend = suggest(name, KeyConfig.known_keys(), "remove it")
                yield Problem(node.place, ("apiKeys", index), f"has an unknown field; {mend}")


def _empty_settings(document: Node) -> Iterator[Problem]:
    for name in ("apiKeys", "apiKeysFile"):
        node = document.entries.get(name)
        if node and not _is_literal_empty_list(node):
            yield _no_key(node, (name,), _emptiness(node), "fill it in")


def _misplaced(key: KeyPath, node: Node, is_for_server: bool) -> Iterator[Problem]:
    """Searches an entry that nothing reads. A server, or a template for one, may have an apiKey."""
    is_for_server = is_for_server or node.is_anchored
    # With no space after its colon, a key becomes part of the name, and must not be quoted.
    name = re.split("[:=]", str(key[-1]), maxsplit=1)[0]
    meant = _setting_meant_by(name)
    if meant is None and name not in _FREE_FORM:
        is_for_server = is_for_server or not _SERVER_FIELDS.isdisjoint(node.entries)
        for step, child in node.children():
            yield from _misplaced((*key, step), child, is_for_server)
    elif meant and not (_is_literal_empty_list(node) or (meant == "apiKey" and is_for_server)):
        mend = f"write '{'apiKeys' if meant == 'apiKey' else meant}:' at the config's top level"
        yield _no_key(node, (*key[:-1], name), "is misspelt or misplaced", mend)


def _setting_meant_by(name: str) -> str | None:
    """Allows a typo but not an added word, since a name such as `oldApiKeys` is deliberate."""
    letters = re.sub("[^a-z0-9]", "", name.lower())
    similar = [it for it in _SPELLINGS if abs(len(it) - len(letters)) <= 1]
    close = similar and difflib.get_close_matches(letters, similar, n=1, cutoff=0.8)
    return _SPELLINGS[close[0]] if close else None


def _is_literal_empty_list(node: Node) -> bool:
    return node.value == [] and not node.empty_variable


def _emptiness(node: Node) -> str:
    return f"{node.empty_variable} is empty" if node.empty_variable else "has no value"


def _no_key(node: Node, key: KeyPath, cause: str, mend: str) -> Problem:
    text = f"{cause}, so no API key would be left; {mend}, or remove it to serve without keys"
    return Problem(node.place, key, text)
