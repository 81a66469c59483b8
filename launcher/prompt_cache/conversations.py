"""Tracks the long conversations that were restored into a launch, or that it has served.

The server does not say which slot a request used. A request that only adds turns to an earlier one
goes on from it; any other is placed by how many tokens the server reused.
"""

import time
from dataclasses import dataclass, field

# A request that reuses this share of an earlier prompt is taken to have overwritten it.
_SHARED, _SHARED_IF_ALIKE = 0.8, 0.5
_ALIKE = 256  # Two bodies are alike if they begin with this many equal bytes.
_SLACK = 16  # A reply's count and its slot's may differ by this many tokens.


@dataclass(frozen=True)
class ServedRequest:
    """Holds a request and its token counts, which are 0 if the reply was cut short."""

    path: str
    body: bytes
    cached: int = 0
    prompt: int = 0
    total: int = 0  # This includes the reply, whose reasoning the next prompt may leave out.
    at: float = field(default_factory=time.time)

    @property
    def is_chat(self) -> bool:
        return self.path.partition("?")[0].endswith("/chat/completions")

    def continues(self, earlier: "ServedRequest") -> bool:
        """Tells whether this body is the earlier one with more turns, or a longer prompt."""
        at = _common_length(earlier.body, self.body)
        ended, follows = earlier.body[at : at + 1], self.body[at : at + 1]
        if not self.is_chat and ended == b'"':
            return at > len(earlier.body) / 2  # Only the prompt would end so late in the body.
        is_longer_or_same = (ended, follows) in ((b"]", b","), (b"", b""))
        # No turn may have changed.
        return is_longer_or_same and earlier.body.find(b'"role"', at) < 0


@dataclass
class Conversation:
    length: int = 0  # It is 0 if it is not known.
    number: int | None = None  # This numbers its file.
    latest: ServedRequest | None = None  # It is None if it was saved by an earlier launcher.
    is_saved: bool = False

    def distance(self, served: ServedRequest) -> int | None:
        """Returns how far from its end the reuse stopped, or None if it was not the source."""
        latest = self.latest
        prompt = (latest and latest.prompt) or self.length
        is_alike = latest and served.body.startswith(latest.body[:_ALIKE])
        least = prompt * (_SHARED_IF_ALIKE if is_alike else _SHARED)
        if not 0 < least <= served.cached <= self.length:
            return None
        return min(abs(served.cached - prompt), self.length - served.cached)


class Conversations:
    def __init__(self, most: int) -> None:
        self._most = most
        self._known: list[Conversation] = []  # The latest comes first.

    def restored(self, number: int, length: int, latest: ServedRequest | None) -> None:
        """Adds a restored conversation. Call it for the newest file first."""
        self._known.append(Conversation(length, number, latest, is_saved=True))

    def note(self, served: ServedRequest) -> None:
        conversation = self._source_of(served) or Conversation()
        conversation.length, conversation.latest = served.total, served
        conversation.is_saved = False
        others = (it for it in self._known if it is not conversation)
        self._known = [conversation, *others][: self._most]

    def unsaved(self) -> list[ServedRequest]:
        return [it.latest for it in self._known if it.latest and not it.is_saved]

    def saved(
        self, length: int, served: ServedRequest | None
    ) -> tuple[int, ServedRequest | None] | None:
        """Marks a slot as saved, and returns its file's number and its latest request.

        It returns None if the slot holds no known conversation, and those take up all the numbers.
        """
        found = self._in_slot(length, served)
        if found is None:
            if len(self._known) == self._most:
                return None
            self._known.append(found := Conversation())
        if found.number is None:
            found.number = min({*range(self._most)} - {it.number for it in self._known})
        found.length, found.is_saved = length, True
        return found.number, found.latest

    def _source_of(self, served: ServedRequest) -> Conversation | None:
        for conversation in self._known:
            if conversation.latest and served.continues(conversation.latest):
                return conversation
        distances = ((it.distance(served), at) for at, it in enumerate(self._known))
        nearest = min(((far, at) for far, at in distances if far is not None), default=None)
        return nearest and self._known[nearest[1]]

    def _in_slot(self, length: int, served: ServedRequest | None) -> Conversation | None:
        unsaved = [it for it in self._known if not it.is_saved]
        if served:
            return next((it for it in unsaved if it.latest is served), None)
        fitting = (it for it in unsaved if abs(it.length - length) <= _SLACK)
        # A reply's last token is never read back in.
        nearest = min(fitting, key=lambda it: abs(it.length - 1 - length), default=None)
        return nearest or next((it for it in unsaved if not it.length), None)


def _common_length(one: bytes, other: bytes) -> int:
    """Bisects, since bytes have no quick way to find their first difference."""
    view, low, high = memoryview(one), 0, len(one)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if other.startswith(view[low:middle], low) else (low, middle - 1)
    return low
