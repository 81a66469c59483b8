"""Learns how a model writes thoughts and calls, from how its template renders marked ones.

The text between two marks is a literal. It is cut into atoms, which are tags, words and single
signs, so that a parser can allow any white space between them.
"""

import functools
import itertools
import re
from dataclasses import dataclass

from launcher.chat import codec, tools, turns
from launcher.chat.types import Message, Request

Atoms = tuple[str, ...]
ANY_WORD = "0"  # This atom stands for a call's id or number.
_QUESTION, _THOUGHT, _ANSWER, _RESULT, _NAME = "Qzq", "Qzt", "Qza", "Qzr", "qzn"
_ARGUMENTS = {"qzka": "Qzva", "qzkb": 7351, "qzkc": "Qzvc"}  # Some templates sort the keys.
_TAG = re.compile(r'<[^<>\s]{1,60}>|<[^<>\s="]+=?|\[/?[A-Z_]+\]')
_ATOM = re.compile(rf"{_TAG.pattern}|\w+|\S")
_JSON_ARGUMENTS = re.compile(r'\{\s*"qzka":\s*"Qzva",\s*"qzkb":\s*7351,\s*"qzkc":\s*"Qzvc"\s*\}')
_PAIRS = re.compile(r"(.*?)qzka(.+?)Qzva(.+?)qzkb(.+?)7351(.+?)qzkc.+?Qzvc(.*)", re.DOTALL)
_DISTINCT_WORD = re.compile(r"\w\S{3,}[^\w\s]")


@dataclass(frozen=True)
class Pairs:
    """Describes arguments that are written as keys and values, and not as one JSON object."""

    separator: Atoms
    key_open: Atoms
    string_open: Atoms  # This lies between a key and a string.
    string_close: Atoms
    other_open: Atoms
    is_literal: bool  # Values are quoted and nested, as in code. Otherwise each is plain text.
    padding: str  # The template puts this white space on both sides of a plain value.


@dataclass(frozen=True)
class CallMarkup:
    opening: Atoms  # This comes before the name.
    middle: Atoms  # This comes before the arguments.
    pairs: Pairs | None
    closing: Atoms
    triggers: tuple[tuple[str, int], ...]  # Each text may begin a call, at that atom of `opening`.

    @property
    def tags(self) -> list[str]:
        pairs = self.pairs
        inner = (*pairs.key_open, *pairs.string_open, *pairs.string_close) if pairs else ()
        return [*filter(is_tag, (*self.opening, *self.middle, *inner, *self.closing))]


@dataclass(frozen=True)
class Markup:
    thought: tuple[str, str] | None = None  # These open and close it.
    call: CallMarkup | None = None


def is_tag(atom: str) -> bool:
    return bool(_TAG.fullmatch(atom))


def samples() -> list[Request]:
    """Returns a conversation with a thought and a call, and one with an answer."""
    types = {key: "string" if isinstance(it, str) else "integer" for key, it in _ARGUMENTS.items()}
    properties = {key: {"type": it, "description": "It."} for key, it in types.items()}
    tool = tools.declare(_NAME, "Acts.", {"type": "object", "properties": properties})
    call_id = f"functions.{_NAME}:0"  # Some templates show the name only as a part of the id.
    function = {"name": _NAME, "arguments": codec.dumps_text(_ARGUMENTS)}
    calls = [{"id": call_id, "type": "function", "function": function}]
    question: Message = {"role": "user", "content": _QUESTION}
    calling: list[Message] = [
        {"role": "assistant", "content": "", turns.REASONING: _THOUGHT, "tool_calls": calls},
        {"role": "tool", "tool_call_id": call_id, "content": _RESULT},
    ]
    answering: list[Message] = [
        {"role": "assistant", "content": _ANSWER},
        {"role": "user", "content": _RESULT},
    ]
    return [{"messages": [question, *it], "tools": [tool]} for it in (calling, answering)]


def excerpt(request: Request, prompt: str) -> str:
    """Cuts the model's turn out of a sample's prompt, for `learn`."""
    turn = prompt.partition(_QUESTION)[2].partition(_RESULT)[0]
    for call in (it for message in request["messages"] for it in turns.calls(message)):
        without_id = turn.replace(str(call.get("id")), ANY_WORD)
        turn = without_id if _NAME in without_id.partition("qzka")[0] else turn
    return turn


@functools.lru_cache(maxsize=64)
def learn(calling: str = "", answering: str = "") -> Markup:
    before_answer, _, after_answer = answering.partition(_ANSWER)
    before_name, _, after_name = calling.partition(_NAME)
    before_thought, has_thought, opening = before_name.partition(_THOUGHT)
    thought = _thought(before_thought, opening, before_answer) if has_thought else None
    if thought:
        opening = opening.partition(thought[1])[2]
    elif not has_thought:
        header = len(_common_start(_atoms(before_name), _atoms(before_answer)))
        ends = [0, *(it.end() for it in _ATOM.finditer(before_name))]
        opening = before_name[ends[header] :]
    return Markup(thought, _call(opening, after_name, _atoms(after_answer)[:1]))


def _thought(before: str, after: str, before_answer: str) -> tuple[str, str] | None:
    """A thought runs from the last tag before it, unless an answer begins with that tag too."""
    openers, closers = [*_TAG.finditer(before)], _atoms(after)
    if not (openers and closers and is_tag(closers[0])):
        return None
    opener = before[openers[-1].start() :].strip()
    return None if before_answer.rstrip().endswith(opener) else (opener, closers[0])


def _call(opening: str, rest: str, end_of_turn: Atoms) -> CallMarkup | None:
    if found := _JSON_ARGUMENTS.search(rest):
        pairs, middle, closing = None, _atoms(rest[: found.start()]), _atoms(rest[found.end() :])
    elif found := _PAIRS.fullmatch(rest):
        pairs, middle, closing = _pairs(*found.groups())
    else:
        return None
    closing = tuple(itertools.takewhile(lambda it: it not in (*end_of_turn, _NAME), closing))
    if pairs and not (pairs.string_close and pairs.string_open and pairs.other_open and closing):
        return None
    return CallMarkup(_atoms(opening), middle, pairs, closing, _triggers(opening))


def _pairs(*literals: str) -> tuple[Pairs, Atoms, Atoms]:
    """Returns the pairs, and what comes before the first key and after the last value."""
    first, string_open, after_string, other_open, after_other, last = map(_atoms, literals)
    string_close = _common_start(after_string, last)
    link = after_string[len(string_close) :]
    key_open = _common_start(first[::-1], link[::-1])[::-1]
    padding = literals[1][len(literals[1].rstrip()) :]
    is_literal = after_other == link
    pairs = Pairs(
        *(link[: len(link) - len(key_open)], key_open, string_open, string_close, other_open),
        *(is_literal, "" if is_literal else padding),
    )
    return pairs, first[: len(first) - len(key_open)], last[len(string_close) :]


def _triggers(opening: str) -> tuple[tuple[str, int], ...]:
    """A model may leave out the outer openers, so each tag counts, and a word such as `call:`."""
    triggers, previous = [], None
    for index, atom in enumerate(_ATOM.finditer(opening)):
        begins_a_word = previous is None or is_tag(previous[0]) or previous.end() < atom.start()
        run = opening[atom.start() :].split()[0].partition("{")[0]
        if is_tag(atom[0]):
            triggers.append((atom[0], index))
        elif begins_a_word and _DISTINCT_WORD.fullmatch(run) and '"' not in run:
            triggers.append((run, index))
        previous = atom
    return tuple(triggers)


def _atoms(text: str) -> Atoms:
    return tuple(ANY_WORD if it.isdecimal() else it for it in _ATOM.findall(text))


def _common_start(one: Atoms, other: Atoms) -> Atoms:
    pairs = zip(one, other, strict=False)
    return tuple(it for it, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
