"""Says why a prompt was not reused, by comparing it with its conversation's last one."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from launcher.prompt_cache.prompts import Prompt, common_length

NEW = "new"
EVICTED = "evicted"
IMPOSSIBLE = "not possible on this build"
TOO_SLOW = "slower to restore than to prefill"
_REMEMBERED = 32
_SLACK_TOKENS, _SLACK_SHARE = 64, 0.05  # A request that loses no more than either is a hit.


class RecentPrompts:
    """Remembers the last prompt of recent conversations, whether or not they are still cached."""

    def __init__(self) -> None:
        self._recent: deque[tuple[str, Prompt]] = deque(maxlen=_REMEMBERED)

    def of(self, model: str) -> list[Prompt]:
        return [prompt for name, prompt in self._recent if name == model]

    def note(self, model: str, prompt: Prompt, replacing: Prompt | None) -> None:
        others = (it for it in self._recent if it[1] is not replacing)
        light = Prompt(prompt.owner, prompt.tokens, prompt.outline)
        self._recent = deque([*others, (model, light)], _REMEMBERED)


@dataclass(frozen=True)
class Comparison:
    prompt: Prompt
    earlier: Prompt | None

    @classmethod
    def with_closest(cls, prompt: Prompt, known: Iterable[Prompt]) -> "Comparison":
        def closeness(it: Prompt) -> tuple[int, int]:
            return prompt.outline.turns_shared_with(it.outline), common_length(
                prompt.tokens, it.tokens
            )

        own = (it for it in known if it.owner == prompt.owner)
        related = (it for it in own if prompt.outline.turns_shared_with(it.outline))
        return cls(prompt, max(related, key=closeness, default=None))

    @property
    def first_difference(self) -> int | None:
        """Returns where the prompt leaves the earlier one, unless that is only at its end."""
        if self.earlier is None:
            return None
        shared = common_length(self.prompt.tokens, self.earlier.tokens)
        return shared if self._is_a_loss(shared) and shared < len(self.prompt.tokens) else None

    def cause(self, reused: int, if_unchanged: str) -> str:
        """Returns the cause of a miss, or nothing for a hit."""
        if self.earlier is None:
            return NEW if self._is_a_loss(reused) else ""
        if not self._is_a_loss(reused):
            return ""
        if (token := self.first_difference) is None:
            return if_unchanged
        turn = self.prompt.outline.first_change(self.earlier.outline)
        places = {None: "by its template", 0: "in its tools"}
        return f"changed {places.get(turn, f'at turn {turn}')}, from token {token}"

    def _is_a_loss(self, reused: int) -> bool:
        known = min(len(it.tokens) for it in (self.prompt, self.earlier) if it)
        return known - reused > max(_SLACK_TOKENS, _SLACK_SHARE * known)
