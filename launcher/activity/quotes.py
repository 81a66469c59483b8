"""Finds where an error's message begins to quote a request or a reply, which no row may hold."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from launcher.chat import codec

LONGEST_MESSAGE = 2000
_LONGEST_FROM_A_SERVER = 400
_LARGEST_SEARCHED, _MOST_VALUES = 2 << 20, 100_000  # A longer search would hold up other requests.
_PHRASE = 16  # This many characters in a row are not the same by chance.
_WORD = re.compile(r"\w{2,}|[^\w\s\x00-\x7f]")
_QUOTE_MAY_FOLLOW = re.compile(r"""[:=`"{(\[\n]|(?<!\w)'""")
_ESCAPE = re.compile(r"\\[ux][0-9a-fA-F]{2}")
_REPLY_FOLLOWS = re.compile(r"Failed to parse input at pos \d+: |Invalid diff: (?=')")
_KEYWORDS = ("model", "role", "type")  # Their values are not the user's own words.


def start(message: str, bodies: Collection[bytes], is_a_servers: bool) -> int:
    """Returns how much of the message is safe to keep.

    A long prompt has most words somewhere. One word therefore counts only in a server's message,
    and only if it follows a colon or a quotation mark, or is a field's whole value.
    """
    head = message[: _LONGEST_FROM_A_SERVER if is_a_servers else LONGEST_MESSAGE]
    mark = _QUOTE_MAY_FOLLOW.search(head)
    plain = mark.end() if mark else len(head)
    is_small = sum(map(len, bodies)) <= _LARGEST_SEARCHED
    if not (is_small and sum(it.count(b",") for it in bodies) <= _MOST_VALUES):
        if is_a_servers:
            return plain if mark else 0
        bodies = ()  # Our own words quote no prompt, and a server's log is cut by its shape.
    values = {text for body in bodies for text in _texts_in(body)}
    texts = "\0".join(values)
    cuts = [it.start() for it in _ESCAPE.finditer(head)] if is_a_servers else []
    cuts += (it.end() for it in _REPLY_FOLLOWS.finditer(head))
    if is_a_servers:
        short = (it for it in values if _WORD.search(it) and 2 < len(it) <= _PHRASE)
        cuts += (at for it in short if (at := head.find(it)) >= 0)
    length = _PHRASE if is_a_servers else 2 * _PHRASE
    for word in _WORD.finditer(head):
        phrase = head[word.start() : word.start() + length]
        is_suspect = is_a_servers and (word.start() >= plain or not word[0].isalpha())
        if (len(phrase) == length and phrase in texts) or (is_suspect and _has(texts, word[0])):
            cuts.append(word.start())
            break
    return min(cuts, default=len(head))


def _has(texts: str, word: str) -> bool:
    """Some scripts have no spaces, and a quote may be cut short, so a part of a word counts."""
    is_tiny = word.isascii() and len(word) < 4
    alone = rf"{word}\b(?<!\w{word})"  # A pattern that begins with \b is searched far more slowly.
    return bool(re.search(alone, texts)) if is_tiny else word[:_PHRASE] in texts


def _texts_in(body: bytes) -> Iterator[str]:
    fields = codec.loads_object(body)
    left: list[Any] = [body.decode(errors="replace") if fields is None else fields]
    while left:
        match value := left.pop():
            case str():
                yield value
            case list():
                left += value
            case dict():
                left += (it for key, it in value.items() if key not in _KEYWORDS)
