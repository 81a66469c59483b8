"""Turns YAML text into a tree.

The tree is built from PyYAML's events, because its composer refuses a redefined anchor, which
llama-swap allows, and its constructor forgets lines.
"""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from launcher.config import scalars
from launcher.config.limits import MAX_DEPTH, MAX_TAG_DIRECTIVES, SizeBudget
from launcher.config.problems import ConfigError, KeyPath, Location, Problem, fail
from launcher.config.tree import Node

_STRING_TAG = "tag:yaml.org,2002:str"
_TAG_DIRECTIVE = re.compile("(?<![^\r\n\x85\u2028\u2029])%TAG")
_LOOKALIKE_SPACE = re.compile("^[^#\n]*?([\xa0\u2002-\u200b\u202f\ufeff])", re.MULTILINE)

TextHook = Callable[[str, Location, KeyPath], str]
SpanHook = Callable[[int, int], str]


def parse(
    text: str, file: Path, finish_text: TextHook, empty_variable: SpanHook, budget: SizeBudget
) -> Node:
    """Builds the tree of one file, or raises ConfigError.

    `finish_text` sees each scalar's text, keys included, before its type is decided.
    `empty_variable` gets the offsets of a value, and names an empty variable that stood there.
    """
    if control := yaml.reader.Reader.NON_PRINTABLE.search(text):
        cause = f"holds the control character U+{ord(control[0]):04X}; remove it"
        raise fail(Location.after(file, text[: control.start()]), (), cause)
    directives = _TAG_DIRECTIVE.finditer(text)
    if excess := next(itertools.islice(directives, MAX_TAG_DIRECTIVES, None), None):
        cause = f"more than {MAX_TAG_DIRECTIVES} %TAG lines; a config needs none"
        raise fail(Location.after(file, text[: excess.start()]), (), cause)
    events = yaml.parse(text, yaml.CBaseLoader)
    builder = _TreeBuilder(events, file, finish_text, empty_variable, budget)
    try:
        return builder.document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except UnicodeDecodeError:  # libyaml does not check the escapes in a tag.
        raise fail(builder.location, (), "invalid YAML: a tag from here on has a bad '%'") from None


def lookalike_spaces(text: str, file: Path) -> Iterator[Problem]:
    """Finds a character that only looks like a space, as text from a web page often has."""
    if found := _LOOKALIKE_SPACE.search(text):
        name = f"U+{ord(found[1]):04X} {unicodedata.name(found[1])}"
        cause = f"holds {name}, which neither indents nor separates words; use plain spaces"
        yield Problem(Location.after(file, text[: found.end()]), (), cause)


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: Path) -> ConfigError:
    # PyYAML's own message quotes the line, which may hold a key.
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    context = ""
    if error.context and error.context_mark:
        context = f" ({error.context} from line {error.context_mark.line + 1})"
    source = "".join(text.splitlines()[line - 1 : line])
    if "\t" in source[: len(source) - len(source.lstrip())]:
        hint = "indent with spaces, not tabs"
    elif source.startswith("```"):
        hint = "remove the Markdown fence"
    elif re.search("escape|hexdec", str(error.problem)):
        hint = "in \"...\", a backslash starts an escape; write '...' for a Windows path"
    else:
        hint = "check the indentation, and quote any value that holds ': ', '{' or '['"
    return fail(Location(file, line), (), f"invalid YAML: {error.problem}{context}; {hint}")


@dataclass(frozen=True)
class _Anchored:
    node: Node
    values: int
    characters: int


class _TreeBuilder:
    def __init__(
        self,
        events: Iterator[Any],
        file: Path,
        finish_text: TextHook,
        empty_variable: SpanHook,
        budget: SizeBudget,
    ) -> None:
        self.location = Location(file, 1)  # This follows the latest value.
        self._end_of_collection = 0
        self._events = events
        self._finish_text = finish_text
        self._empty_variable = empty_variable
        self._budget = budget
        self._anchors: dict[str, _Anchored | None] = {}  # Each is None until its value ends.

    def document(self) -> Node:
        root = Node(None, Location(self.location.file))
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, ())
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise fail(
                        node.location, (), "a second YAML document; remove the '---' above it"
                    )
        return root

    def _node(self, event: Any, key: KeyPath) -> Node:
        location = self.location = self._location_of(event)
        if len(key) > MAX_DEPTH:
            raise fail(location, key[:3], f"nested more than {MAX_DEPTH} levels deep")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), location, key)
        if not event.anchor:
            return self._literal(event, location, key)
        budget = self._budget
        values, characters = budget.values, budget.characters
        self._anchors.setdefault(event.anchor, None)
        node = self._literal(event, location, key)
        size = budget.values - values, budget.characters - characters
        self._anchors[event.anchor] = _Anchored(node, *size)
        return replace(node, is_anchored=True)

    def _literal(self, event: Any, location: Location, key: KeyPath) -> Node:
        is_scalar = isinstance(event, yaml.ScalarEvent)
        text = self._finish_text(event.value, location, key) if is_scalar else ""
        self._budget.add(location, key, "this value", 1, len(text))
        start = event.start_mark.index
        if is_scalar:
            is_string = event.style or event.tag == _STRING_TAG
            variable = self._empty_variable(start, event.end_mark.index)
            return Node(text if is_string else scalars.resolve(text), location, variable)
        if isinstance(event, yaml.SequenceStartEvent):
            items = enumerate(self._until_end())
            nodes = [self._node(item, (*key, index)) for index, item in items]
            variable = "" if nodes else self._empty_variable(start, self._end_of_collection)
            return Node(nodes, location, variable)
        return Node(self._mapping(key), location)

    def _alias(self, name: str, location: Location, key: KeyPath) -> Node:
        if name not in self._anchors:
            raise fail(location, key, f"no anchor &{name} above this line in this file")
        anchored = self._anchors[name]
        if anchored is None:
            raise fail(location, key, f"*{name} is inside &{name}, so it would never end")
        self._budget.add(location, key, f"the alias *{name}", anchored.values, anchored.characters)
        if len(key) + anchored.node.depth() > MAX_DEPTH:
            raise fail(location, key[:3], f"with *{name}, nested more than {MAX_DEPTH} levels deep")
        return anchored.node

    def _mapping(self, key: KeyPath) -> dict[str, Node]:
        own: dict[str, Node] = {}
        sources: list[Node] = []
        for event in self._until_end():
            name, location = self._mapping_key(event, key), self._location_of(event)
            value = self._node(next(self._events), (*key, name))
            if name == "<<":
                merged = value.value if isinstance(value.value, list) else [value]
                if not all(isinstance(source.value, dict) for source in merged):
                    raise fail(location, key, "'<<' takes mappings, as in '<<: *anchor'")
                sources += merged
            elif name in own:
                first = own[name].location.line
                raise fail(location, (*key, name), f"already set on line {first}; remove one")
            else:
                own[name] = Node(value.value, location, value.empty_variable, value.is_anchored)
        inherited = {k: v for source in reversed(sources) for k, v in source.entries.items()}
        return inherited | own

    def _mapping_key(self, event: Any, key: KeyPath) -> str:
        # A collection is not entered: keys within keys would nest with no limit.
        label = [] if isinstance(event, yaml.CollectionStartEvent) else self._node(event, key).value
        if isinstance(label, dict | list):
            raise fail(self._location_of(event), key, "a key must be text; quote it")
        return scalars.as_written(label)

    def _location_of(self, event: Any) -> Location:
        return Location(self.location.file, event.start_mark.line + 1)

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event
        self._end_of_collection = event.start_mark.index if event.start_mark else 0
