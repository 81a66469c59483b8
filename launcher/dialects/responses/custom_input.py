"""Reads a custom tool's text out of the JSON arguments that hold it, while they still arrive."""

import re

from launcher.chat import codec

_OPENING = re.compile(r'\s*\{\s*"input"\s*:\s*"')
_LONGEST_OPENING = 200
# The first half of a surrogate pair waits until it is known whether the second half follows.
_WHOLE_CHARACTERS = re.compile(
    r"""(?: [^"\\]+
          | \\["\\/bfnrt]
          | \\u (?![dD][89abAB]) [0-9a-fA-F]{4}
          | \\u [0-9a-fA-F]{4} \\u [dD][c-fC-F][0-9a-fA-F]{2}
          | \\u [0-9a-fA-F]{4} (?= [^\\] | \\[^u] | \\u[0-9a-fA-F]{4} )
        )*""",
    re.VERBOSE,
)
_LONGEST_ESCAPE = len(r"\ud83d\ude00")


class CustomInputReader:
    """Gives nothing for arguments of another shape, whose text is known only once they end."""

    def __init__(self) -> None:
        self._unread = ""
        self._is_in_text = False
        self._has_stopped = False

    def feed(self, arguments: str) -> str:
        """Returns the text that this piece of the arguments adds."""
        if self._has_stopped:
            return ""
        unread = self._unread + arguments
        if not self._is_in_text:
            if not (opening := _OPENING.match(unread)):
                self._unread, self._has_stopped = unread, len(unread) > _LONGEST_OPENING
                return ""
            self._is_in_text, unread = True, unread[opening.end() :]
        whole = _WHOLE_CHARACTERS.match(unread)
        assert whole
        self._unread = unread[whole.end() :]
        # Whatever is too long for a part of an escape is a bad one, or follows the closing quote.
        self._has_stopped = len(self._unread) >= _LONGEST_ESCAPE
        text: str = codec.loads(f'"{whole[0]}"', strict=False)
        return text
