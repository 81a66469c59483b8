"""The conversations that one client has with the real models. They grow, and share openings."""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.soak.rig import REAL

OPENINGS = ("Follow the rules. " * 25, "Mind your manners. " * 35)  # A byte is a token.
_LONGEST = 1000  # With an opening and a last turn, this fits half a context.


@dataclass
class Talk:
    opening: str = ""
    turns: list = field(default_factory=list)  # They alternate, and the user's is last.


class Talks:
    def __init__(self, random):
        self._random = random
        self._latest = defaultdict(Talk)

    def next_with(self, model):
        """It is mostly the next turn, but may be a side request, a repeat or an edit."""
        random, talk = self._random, self._latest[model]
        text = f"#{random.getrandbits(48)} {'Go on. ' * random.choice([1, 5, 25])}"
        (kind,) = random.choices(["next", "side", "repeat", "edit"], [7, 1, 1, 1])
        if kind == "side":
            return Talk(turns=[text])
        if not talk.turns or sum(len(it) + 30 for it in talk.turns) > _LONGEST:
            talk = Talk(random.choice(OPENINGS), [text])
        elif kind == "next":
            talk = Talk(talk.opening, [*talk.turns, REAL[model].reply, text])
        elif kind == "edit":
            talk = Talk(
                talk.opening, [*talk.turns[: random.randrange(0, len(talk.turns), 2)], text]
            )
        self._latest[model] = talk
        return talk
