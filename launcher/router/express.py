"""Lets the ordinary chunks of llama-server's stream through as they are, without parsing them.

A chunk is ordinary if it is only text, with no character that could begin markup, while no fixup is
in the middle of anything. Such text would come out unchanged. The fixups still have to see it, and
are shown it all at once when another kind of chunk comes.
"""

import re

from launcher.chat import codec
from launcher.chat.types import Chunk
from launcher.fixups.reply import ReplyChain

_ORDINARY = re.compile(
    rb'data: \{"choices":\[\{"finish_reason":null,"index":0,"delta":'
    rb'\{"(content|reasoning_content)":'
    rb'"((?:[^"\\<\[\x00-\x1f]++|\\["\\/bfnrt])*+)"\}\}\],[^{\n]*+\n\n'
)


class Express:
    def __init__(self, chain: ReplyChain) -> None:
        self._chain = chain
        self._key = b""
        self._unseen: list[bytes] = []  # as JSON spells it

    def takes(self, data: bytes) -> bool:
        """If so, `data` is to be sent on as it is."""
        found = _ORDINARY.fullmatch(data)
        if found is None:
            return False
        key, text = found.groups()
        if key != self._key:
            if self._unseen or not self._chain.is_at_rest(key.decode()):
                return False
            self._key = key
        self._unseen.append(text)
        return True

    def catch_up(self) -> Chunk | None:
        """What it has taken since the last call, as one chunk. Call it before any other is fed."""
        key, unseen, self._key, self._unseen = self._key.decode(), self._unseen, b"", []
        if not unseen:
            return None
        text = codec.loads(b'"%s"' % b"".join(unseen).decode(errors="replace").encode())
        return {"choices": [{"index": 0, "delta": {key: text}}]}
