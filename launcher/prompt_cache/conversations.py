"""The long conversations that a launch knows of: those restored into it, and those it has served.

The server does not say which slot a request used. A request that only adds turns to an earlier one
goes on from it; any other is placed by how many tokens the server reused.
"""

import time
from dataclasses import dataclass, field

# Of an earlier prompt. A request that reuses this much is taken to have overwritten it.
_SHARED, _SHARED_IF_ALIKE = 0.8, 0.5
_ALIKE = 256  # bytes with which two bodies begin
_SLACK = 16  # tokens between a reply's count and its slot's


@dataclass(frozen=True)
class ServedRequest:
    """A reply that was cut short gives no counts."""

    path: str
    body: bytes
    cached: int = 0  # tokens, as are the next two
    prompt: int = 0
    total: int = 0  # with the reply, whose reasoning the next prompt may leave out
    at: float = field(default_factory=time.time)

    @property
    def is_chat(self) -> bool:
        return self.path.partition("?")[0].endswith("/chat/completions")

    def continues(self, earlier: "ServedRequest") -> bool:
        """Whether it is the same until a list or a text ends there, and goes on here."""
        at = _common_length(earlier.body, self.body)
        ended, follows = earlier.body[at : at + 1], self.body[at : at + 1]
        if not self.is_chat and ended == b'"':
            return at > len(earlier.body) / 2  # so it is the prompt that is longer
        is_longer_or_same = (ended, follows) in ((b"]", b","), (b"", b""))
        return is_longer_or_same and earlier.body.find(b'"role"', at) < 0  # so no turn has changed


@dataclass
class Conversation:
    length: int = 0  # 0 if it is not known
    number: int | None = None  # of its file
    latest: ServedRequest | None = None  # None if it is from before the launcher's start
    is_saved: bool = False

    def distance(self, served: ServedRequest) -> int | None:
        """Between its ends and what was reused. None if that cannot have come from it."""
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
        self._known: list[Conversation] = []  # the latest first

    def restored(self, number: int, length: int, latest: ServedRequest | None) -> None:
        """From the newest file on."""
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
        """For a slot, which holds `served` if that is known: its file's number, and what it holds.

        None if it holds no conversation that is known, and those take up all the numbers.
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
    """By halving, since bytes have no quick way to their first difference."""
    view, low, high = memoryview(one), 0, len(one)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if other.startswith(view[low:middle], low) else (low, middle - 1)
    return low
