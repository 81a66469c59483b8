"""The long requests that a launch has served lately, one for each conversation."""

from dataclasses import dataclass

from launcher.chat import codec

_SHARED = 0.8  # of an earlier prompt, for a later one to count as going on from it
_SLACK = 16  # tokens between a reply's count and its slot's


@dataclass(frozen=True)
class Served:
    path: str
    body: bytes
    cached: int  # tokens
    total: int  # the reply's too

    def is_among(self, slot_lengths: list[int]) -> bool:
        return any(abs(self.total - length) <= _SLACK for length in slot_lengths)

    def continues(self, earlier: "Served") -> bool:
        """By their text, for when the server has reused nothing and so cannot tell."""
        before = earlier._text()
        return self._text().startswith(before[: int(len(before) * _SHARED)])

    def _text(self) -> bytes:
        request = codec.loads_object(self.body) or {}
        return codec.dumps([request.get(it) for it in ("tools", "messages", "prompt")])


def with_latest(known: list[Served], latest: Served, most: int) -> list[Served]:
    """The latest first, in place of the one whose cache it used."""
    others = (it for it in known if not _SHARED * it.total <= latest.cached <= it.total)
    return [latest, *others][:most]
