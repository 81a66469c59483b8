"""Parses calls in the forms that many models write whatever their template, and in their own."""

import re
from typing import Any

from launcher.chat import nesting
from launcher.chat.events import Call
from launcher.chat.types import Json
from launcher.fixups.replies.cursor import Cursor, NoCallError, UnfinishedError
from launcher.fixups.replies.markup import is_tag
from launcher.fixups.replies.offered import OfferedTools
from launcher.fixups.replies.own_calls import OwnCallParser

TAGS = ("<tool_call>", "<function=", "[TOOL_CALLS]", "<|python_tag|>")
# Ordinary answers hold these too, so they count only as the whole reply.
BARE = ("{", "[", "```", "<tools>")

_SPACE = re.compile(r"\s*")
_SEPARATORS = re.compile(r"[\s;,]*")
_WORD = re.compile(r"[\w.:/-]{0,200}")
_MAY_END_A_VALUE = re.compile(
    r"(?P<closers>(?:</parameter>\s*)++)|\n(?=<parameter=(?P<key>[^>\n]{1,200})>|</function>\s*</tool_call>)"
)
_AFTER_A_VALUE = ("<parameter=", "</function>", "</tool_call>")
_CALL_KEYS = ("name", "tool", "type", "id", "function", "tool_calls", "arguments", "parameters")


class CallParser(Cursor):
    def __init__(self, text: str, tools: OfferedTools, is_final: bool, start: int = 0) -> None:
        super().__init__(text, is_final, start)
        self._tools = tools
        self._is_tagged = False
        self.end = start  # The last whole call ends here.
        self.calls: list[Call] = []

    def read(self, bare: bool) -> bool:
        """Tells whether the text is only calls. It may raise UnfinishedError unless it is final."""
        try:
            while True:
                self._skip(_SEPARATORS)
                if self.at == len(self._text) and self._is_final:
                    return bool(self.calls)
                self.calls += self._calls(bare)
                self.end = self.at
        except NoCallError:
            return False
        except UnfinishedError:
            if self._is_final:
                self.at = len(self._text)
                return False
            raise

    def _calls(self, bare: bool) -> list[Call]:
        start = self.at
        try:
            calls = self._common_calls(bare)
            # A plain completion also shows the tag with which the model ends its turn.
            for tag in filter(is_tag, self._tools.markup.closing if self._tools.markup else ()):
                self._accept(tag)
            return calls
        except (NoCallError, UnfinishedError) as error:
            is_waiting = isinstance(error, UnfinishedError) and not self._is_final
            if is_waiting or self._tools.markup is None:
                raise
        own = OwnCallParser(self._text, self._tools, self._is_final, start)
        call = own.read(may_lack_its_opener=bare or bool(self.calls))
        self.at = own.at
        return [call]

    def _common_calls(self, bare: bool) -> list[Call]:
        opening = self._expect(*TAGS, *(BARE if bare else ()))
        self._is_tagged = opening in TAGS
        match opening:
            case "<tool_call>":
                return self._enclosed("</tool_call>")
            case "<tools>":
                return self._enclosed("</tools>")
            case "```":
                if self._skip(_WORD) not in ("", "json", "xml", "tool_call", "tool_code"):
                    raise NoCallError
                return self._enclosed("```")
            case "<function=":
                return [self._function()]
            case "[TOOL_CALLS]":
                return self._json_calls() if self._sees("[", "{") else [self._mistral_call()]
            case "{" | "[":
                self.at -= 1
        return self._json_calls()

    def _enclosed(self, closer: str) -> list[Call]:
        if self._sees("{", "["):
            calls = self._json_calls()
            while self._sees("{"):
                calls += self._json_calls()
        elif self._accept("<function="):
            calls = [self._function(closes_outer=False)]
        elif closer == "```":
            self._expect("<tool_call>")
            calls = self._enclosed("</tool_call>")
        else:
            calls = [self._keyed_call()]
        self._accept(closer)  # A model may stop before the closing tag.
        return calls

    def _function(self, closes_outer: bool = True) -> Call:
        name = self._name()
        self._expect(">")
        arguments = self._json_object() if self._sees("{") else {}
        while (
            not self._sees("</tool_call>")
            and self._expect("<parameter=", "</function>") == "<parameter="
        ):
            key = self._until(">").strip()
            arguments[key] = ""
            arguments[key] = self._value(self._tools.parameters(name), arguments)
        if closes_outer:
            self._accept("</tool_call>")
        return self._tools.call(name, arguments)

    def _value(self, parameters: Json, given: Json) -> str:
        """Reads a value up to what follows it, since it may hold a closing tag or lack one."""
        for found in _MAY_END_A_VALUE.finditer(self._text, self.at):
            if found["closers"]:
                ends = self._text.startswith(_AFTER_A_VALUE, found.end())
            else:
                key = found["key"]
                ends = key is None or (key in parameters and key not in given)
            if ends:
                value, self.at = self._text[self.at : found.start()], found.end()
                return value.removeprefix("\n").removesuffix("\n" if found["closers"] else "")
        raise UnfinishedError

    def _keyed_call(self) -> Call:
        name, arguments = self._name(), {}
        while self._accept("<arg_key>"):
            key = self._until("</arg_key>")
            self._expect("<arg_value>")
            arguments[key.strip()] = self._until("</arg_value>")
        if not self._sees("</tool_call>"):
            raise NoCallError
        return self._tools.call(name, arguments)

    def _mistral_call(self) -> Call:
        name = self._name()
        if self._accept("[CALL_ID]"):
            self._skip(_WORD)
        self._accept("[ARGS]")
        return self._tools.call(name, self._json_object())

    def _json_calls(self) -> list[Call]:
        start = self.at
        self._accept("[")
        self._expect("{")
        # Other JSON fails here, and so streams at once.
        self._expect(*(f'"{key}"' for key in _CALL_KEYS))
        self.at = start
        value = self._json()
        if isinstance(value, dict):
            value = value.get("tool_calls", [value])
        if not (value and isinstance(value, list)):
            raise NoCallError
        return [self._json_call(each) for each in value]

    def _json_call(self, value: Any) -> Call:
        if isinstance(value, dict) and isinstance(value.get("function"), dict):
            value = value["function"]
        if not isinstance(value, dict):
            raise NoCallError
        name = value.get("name") or value.get("tool") or value.get("function")
        keys = [key for key in ("arguments", "parameters", "args", "input") if key in value]
        arguments = value[keys[0]] if keys else {}
        arguments = nesting.loads_object(arguments) if isinstance(arguments, str) else arguments
        # With other fields, it is data that happens to name a tool, or the tool's own definition.
        is_only_a_call = value.keys() <= {"name", "tool", "function", "type", "id", *keys[:1]}
        if not (self._tools.has(name) and isinstance(arguments, dict) and is_only_a_call):
            raise NoCallError
        looks_like_one = keys and value.get("type", "function") == "function"
        fits = name in self._tools.functions and self._tools.fits(str(name), arguments)
        if not (self._is_tagged or (looks_like_one and fits)):
            raise NoCallError
        return self._tools.call(str(name), arguments)

    def _name(self) -> str:
        self._skip(_SPACE)
        name = self._skip(_WORD)
        if not self._tools.has(name):
            raise NoCallError
        return name
