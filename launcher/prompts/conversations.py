"""The long conversations that a launch knows of: those restored into it, and those it has served.

The server does not say which slot a request used, so they are told apart by their token counts.
"""

import time
from dataclasses import dataclass, field

from launcher.chat import codec

_SHARED = 0.8  # of an earlier prompt, for a later one to count as going on from it
_SLACK = 16  # tokens between a reply's count and its slot's
_OPENING_FIELDS = ("tools", "system", "instructions", "chat_template_kwargs", "reasoning_effort")
_GROWING_FIELDS = ("messages", "input", "input_prefix", "prompt")


@dataclass(frozen=True)
class Served:
    path: str
    body: bytes
    cached: int  # tokens
    total: int  # the reply's too
    at: float = field(default_factory=time.time)

    def should_have_reused(self, earlier: "Served") -> bool:
        """By their text, for when the server has reused nothing and so cannot tell."""
        request, before = (codec.loads_object(it.body) or {} for it in (self, earlier))
        if request.get("cache_prompt") is False or "lora" in request:
            return False
        # A template puts these in any order, so a change in one may change the prompt's start.
        return all(request.get(it) == before.get(it) for it in _OPENING_FIELDS) and all(
            codec.dumps(request.get(it)).startswith(codec.dumps(before.get(it))[:-1])
            for it in _GROWING_FIELDS
        )


@dataclass
class Conversation:
    length: int
    number: int | None = None  # of its file
    latest: Served | None = None  # None while its file is up to date


class Conversations:
    def __init__(self, most: int) -> None:
        self._most = most
        self._known: list[Conversation] = []  # the latest first

    def restored(self, number: int, length: int) -> None:
        """From the newest file on."""
        self._known.append(Conversation(length, number))

    def note(self, served: Served) -> None:
        """It goes on from the one whose length best fits what the server reused."""
        fitting = (it for it in self._known if _SHARED * it.length <= served.cached <= it.length)
        conversation = min(fitting, key=lambda it: it.length, default=None) or Conversation(0)
        conversation.length, conversation.latest = served.total, served
        others = (it for it in self._known if it is not conversation)
        self._known = [conversation, *others][: self._most]

    def unsaved(self) -> list[Served]:
        return [it.latest for it in self._known if it.latest]

    def saved(self, length: int, served: Served | None = None) -> tuple[int, Served | None]:
        """The number of a slot's file, and what the slot holds: `served`, if that is known."""
        unsaved = [it for it in self._known if it.latest]
        found = next((it for it in unsaved if it.latest is served), None) or min(
            (it for it in unsaved if abs(it.length - length) <= _SLACK),
            key=lambda it: abs(it.length - 1 - length),  # the last token is never read back in
            default=None,
        )
        if found is None:  # its client left before the counts came
            found = Conversation(length)
            self._known = [found, *self._known][: self._most]
        if found.number is None:
            found.number = min({*range(self._most)} - {it.number for it in self._known})
        served, found.latest = found.latest, None
        return found.number, served
