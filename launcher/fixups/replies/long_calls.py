"""Streams a long call's arguments, with the same corrections that a whole call gets.

The corrections need a whole call. So they are given a skeleton, in which a placeholder stands for
each string that has streamed. What they make of the text between two placeholders is then final.
"""

import re
import secrets
from collections.abc import Callable
from dataclasses import replace

from launcher.chat import codec
from launcher.chat.events import Call
from launcher.fixups.replies.plain_values import ValueTags
from launcher.fixups.replies.scanner import Markers

HELD = 512  # A call of fewer characters than this is corrected or withheld as a whole.
_LONG_STRING = 200  # A shorter value may yet turn out to be a number, a null or a quoted word.
_STRUCTURE = re.compile(r'[^"{}\[\]:,]*+(.?)', re.DOTALL)
_CHARACTERS = re.compile(
    r'(?:[^"\\]++|\\[^u]|\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4})*+', re.DOTALL
)
_CLOSERS = {"{": "}", "[": "]"}


class ArgumentStream:
    def __init__(
        self, call: Call, correct: Callable[[Call], list[Call]], tags: ValueTags | None
    ) -> None:
        self.head: Call | None = None  # This has the corrected name and kind, once it has begun.
        self._call = call
        self._correct = correct
        self._tags = tags
        self._markers = Markers(tags.opener, tags.closer) if tags else None
        self._skeleton = ""
        self._placeholder = ""
        self._sent_up_to = 0  # This much of the skeleton has gone out.
        self._closers: list[str] = []
        self._expects_a_key = False
        self._string: str | None = None  # This is what has not gone out of the open string.
        self._is_live = self._is_quoting = self._is_stuck = False
        self._unread = ""

    def feed(self, piece: str) -> str:
        """Returns what may go out now."""
        text, at, due = self._unread + piece, 0, []
        while at < len(text) and not self._is_stuck:
            found = (_STRUCTURE if self._string is None else _CHARACTERS).match(text, at)
            assert found
            at = found.end()
            if self._string is None:
                self._skeleton += found[0]
                self._follow(found[1])
                continue
            self._string += found[0]
            is_closed = text[at : at + 1] == '"'
            due.append(self._pass_string_on(is_closed))
            if not is_closed or self._is_stuck:
                break
            self._skeleton, self._string, at = f'{self._skeleton}{self._string}"', None, at + 1
            self._is_live = self._is_quoting = False
        self._unread = text[at:]
        return "".join(due)

    def finish(self) -> tuple[str, list[Call]] | None:
        """Returns the last of the arguments and any calls that they hid, unless they are broken."""
        arguments = self._skeleton + (self._string or "") + self._unread
        if codec.loads_object(arguments) is None:
            return None
        call, *others = self._correct(replace(self._call, arguments=arguments))
        return call.arguments.rpartition(self._placeholder)[2], others

    def _follow(self, sign: str) -> None:
        if sign == '"':
            self._string = ""
        elif sign in _CLOSERS:
            self._closers.append(_CLOSERS[sign])
        elif sign in ("}", "]"):
            del self._closers[-1:]
        if sign in ("{", "[", ",", ":"):
            self._expects_a_key = sign != ":" and self._closers[-1:] == ["}"]

    def _pass_string_on(self, is_closed: bool) -> str:
        before = "" if self._is_live else self._go_live()
        if not (self._is_live and self.head and self._string):
            return before
        text = self._string
        end = len(text)
        if self._tags and self._markers and len(self._closers) == 1 and not self._is_quoting:
            own, closer, _ = text.partition(self._tags.closer)
            self._is_quoting = self._tags.opener in own
            if not self._is_quoting:
                self._is_stuck = bool(closer)  # Only the whole call shows what this closes.
                end = len(own) if closer or is_closed else self._markers.settled(own)
        text, self._string = text[:end], text[end:]
        is_free_text = self.head.kind == "custom" and not self.head.arguments.startswith("{")
        return before + (codec.loads(f'"{text}"', strict=False) if is_free_text else text)

    def _go_live(self) -> str:
        """Starts to stream the open string if enough has waited, and returns what precedes it."""
        length = len(self._string or "")
        waiting = len(self._skeleton) - self._sent_up_to + length
        is_settled = len(self._closers) > 1 or length >= _LONG_STRING
        # The wait grows with the skeleton, which keeps the corrections' total time linear.
        if self._expects_a_key or not is_settled or waiting < max(HELD, len(self._skeleton) // 8):
            return ""
        placeholder = f"x{secrets.token_hex(16)}"
        arguments = f'{self._skeleton}{placeholder}"{"".join(reversed(self._closers))}'
        calls = self._correct(replace(self._call, arguments=arguments))
        is_sound = codec.loads_object(arguments) is not None and len(calls) == 1
        if not (is_sound and placeholder in calls[0].arguments):
            self._is_stuck = True
            return ""
        self.head = self.head or calls[0]
        due = calls[0].arguments.partition(placeholder)[0]
        due = due.rpartition(self._placeholder)[2] if self._placeholder else due
        self._skeleton, self._placeholder, self._is_live = (
            self._skeleton + placeholder,
            placeholder,
            True,
        )
        self._sent_up_to = len(self._skeleton)
        return due
