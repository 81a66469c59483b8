"""Describes a prompt by its tokens, and by the outline of the conversation that gave it."""

import zlib
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from launcher.chat import codec, turns
from launcher.chat.types import Message, Request

Tokens: TypeAlias = "array[int]"
# This gives the request that the server would get, had the client edited its turns in this way.
Variant = Callable[[Callable[[list[Message]], list[Message]]], Request]


def as_tokens(values: Sequence[int] | bytes = ()) -> Tokens:
    return array("i", values)


@dataclass(frozen=True)
class Outline:
    """Holds a checksum of the tools and one of each turn, which tell conversations apart."""

    turns: tuple[int, ...] = ()  # The tools come first, so a turn's index is its number.
    first_spoken: int = 0  # This is the index of the first turn after the system prompt.

    @classmethod
    def of(cls, request: Request) -> "Outline":
        parts = [request.get("tools"), *request["messages"]]
        checksums = tuple(zlib.crc32(codec.dumps(it)) for it in parts)
        return cls(checksums, 1 + turns.leading_instructions(request["messages"]))

    def first_change(self, earlier: "Outline") -> int | None:
        """Returns the number of the first turn that differs, or None if turns were only added."""
        pairs = enumerate(earlier.turns)
        return next((at for at, it in pairs if self.turns[at : at + 1] != (it,)), None)

    def turns_shared_with(self, earlier: "Outline") -> int:
        """Counts the shared turns if both seem to be one conversation, and otherwise gives 0."""
        ours, theirs = self.turns[self.first_spoken :], earlier.turns[earlier.first_spoken :]
        shared = len({*ours} & {*theirs})
        return shared if ours[:1] == theirs[:1] or 2 * shared > len(theirs) else 0


@dataclass(frozen=True)
class Prompt:
    """A prompt that is short, or that only the server can work out, has no tokens here."""

    owner: bytes = b""  # This is the digest of the API key.
    # An image or a sound stands as negative numbers, which are taken from its content.
    tokens: Tokens = field(default_factory=as_tokens)
    outline: Outline = Outline()
    texts: Sequence[str] = ()  # With media, these are the texts around them.
    media: Sequence[str] = ()
    variant: Variant | None = None

    def shared_with(self, owner: bytes | None, tokens: Tokens) -> int:
        """Counts the leading tokens in common. Different keys share nothing."""
        return common_length(self.tokens, tokens) if owner == self.owner else 0

    def cut_at(self, length: int) -> "Prompt":
        return replace(self, tokens=self.tokens[:length])


def common_length(one: Tokens, other: Tokens) -> int:
    """Bisects, since an array has no quick way to find its first difference."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low
