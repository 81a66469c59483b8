"""Tracks the tools and settings of a Responses request, which its input items may change."""

import itertools
from typing import NamedTuple

from launcher.chat import content, tools
from launcher.chat.types import Json
from launcher.dialects.reading import Reader

_KINDS = ("function", "custom", "namespace")
_LONGEST_NAMESPACE = 256  # It is repeated in the name of each member.
# This pairs a namespace with a tool's name, or with None for all of its tools.
ToolName = tuple[str | None, str | None]
SEARCH = "tool_search"
# No namespace has an empty name, so a function may be called `tool_search` too.
_SEARCH_KEY = ("", SEARCH)


class ToolOrigin(NamedTuple):
    name: str
    namespace: str | None = None
    kind: str = "function"  # It may also be "custom" or "tool_search".


class ResponseTools:
    """Flattens the tools into plain functions, and maps a function's name back to its tool."""

    def __init__(self) -> None:
        self._declared: dict[str, Json] = {}
        self._origins: dict[str, ToolOrigin] = {}
        self._flat_names: dict[ToolName, str] = {}
        # A tool or its namespace can be offered or withdrawn, and the latest switch counts.
        self._switches: dict[ToolName, tuple[int, bool]] = {}
        self._clock = itertools.count()
        # These tell apart names that would be the same when flat.
        self._suffixes = itertools.count(2)
        # A namespace's description goes to its first member only.
        self._introductions: list[str] = []

    @property
    def offered(self) -> dict[str, Json]:
        return {flat: tool for flat, tool in self._declared.items() if self._is_on(flat)}

    def add(self, tool: Reader, namespace: str | None = None) -> list[str]:
        """Returns the flat names of what it added. A deferred tool is offered at once."""
        kind = tool.required("type", str)
        if kind == SEARCH and tool.take("execution") == "client":
            return [self._add_search(tool)]
        if kind not in _KINDS:
            # The vendor runs these, or keeps their schema. Offering one would invite a dead call.
            tool.drop_whole(kind)
            return []
        name, description = tool.required("name", str), tool.optional("description", str) or ""
        if kind == "namespace":
            return self._add_namespace(tool, name, description)
        description = content.paragraphs(*self._introductions, description)
        self._introductions.clear()
        flat = self.flat_name(name, namespace)
        self._switches[namespace, name] = next(self._clock), True
        self._origins[flat] = ToolOrigin(name, namespace, kind)
        if kind == "custom":
            custom = {"description": description, "format": tool.take("format")}
            self._declared[flat] = tools.declare_custom(flat, custom)
        else:
            tool.take("strict")  # The grammar holds every call to its schema.
            schema = tool.optional("parameters", dict)
            self._declared[flat] = tools.declare(flat, description, schema)
        return [flat]

    def update(self, changes: Reader) -> None:
        """Applies the `tools` of a configuration update."""
        if changes.take("replace") is not None:
            self._switches.clear()
        for reference in changes.children("remove"):
            self._switch(reference, is_on=False)
        for entry in itertools.chain(changes.children("replace"), changes.children("add")):
            if entry.take("reference") is None:
                self.add(entry.child("definition"))
            else:
                self._switch(entry.child("reference"), is_on=True)

    def flat_name(self, name: str, namespace: str | None) -> str:
        return self._flat_name(ToolOrigin(name, namespace or None))

    def search_name(self) -> str:
        """Returns the name of the function that stands for the client's tool search."""
        return self._flat_name(ToolOrigin(SEARCH, namespace="", kind=SEARCH))

    def origin(self, flat: str) -> ToolOrigin:
        return self._origins.get(flat) or ToolOrigin(flat)

    def _flat_name(self, origin: ToolOrigin) -> str:
        name, namespace, _ = origin
        if (flat := self._flat_names.get((namespace, name))) is None:
            flat = plain = f"{namespace.rstrip('_')}__{name}" if namespace else name
            while flat in self._origins:
                flat = f"{plain}_{next(self._suffixes)}"
            self._flat_names[namespace, name] = flat
            self._origins[flat] = origin
        return flat

    def _add_search(self, tool: Reader) -> str:
        flat = self.search_name()
        description = tool.optional("description", str) or "Searches for more tools to call."
        self._declared[flat] = tools.declare(flat, description, tool.optional("parameters", dict))
        self._switches[_SEARCH_KEY] = next(self._clock), True
        return flat

    def _add_namespace(self, tool: Reader, name: str, description: str) -> list[str]:
        if len(name) > _LONGEST_NAMESPACE:
            raise tool.refuse("name", f"is longer than {_LONGEST_NAMESPACE} characters")
        self._introductions.append(description)
        added = [flat for it in tool.children("tools") for flat in self.add(it, name or None)]
        del self._introductions[-1:]
        return added

    def _switch(self, reference: Reader, is_on: bool) -> None:
        kind = reference.required("type", str)
        if kind == SEARCH:
            self._switches[_SEARCH_KEY] = next(self._clock), is_on
            return
        if kind not in _KINDS:
            reference.drop_whole(kind)
            return
        name = reference.required("name", str)
        key = (name, None) if kind == "namespace" else (reference.optional("namespace", str), name)
        self._switches[key] = next(self._clock), is_on

    def _is_on(self, flat: str) -> bool:
        name, namespace, _ = self._origins[flat]
        never = (-1, False)
        own = self._switches.get((namespace, name), never)
        return max(own, self._switches.get((namespace, None), never))[1]


class RequestSettings:
    def __init__(self, request: Reader) -> None:
        self.toolset = ResponseTools()
        self.effort: str | None = None
        self.response_format: Json | None = None
        for tool in request.children("tools"):
            self.toolset.add(tool)
        self._read_effort_and_format(request)

    def update(self, item: Reader) -> None:
        self.toolset.update(item.child("tools"))
        self._read_effort_and_format(item)

    def _read_effort_and_format(self, holder: Reader) -> None:
        self.effort = holder.child("reasoning").optional("effort", str) or self.effort
        if (shape := holder.child("text").child("format")).raw:
            self.response_format = _format(shape)


def _format(shape: Reader) -> Json | None:
    match shape.optional("type", str):
        case None | "text":
            return None
        case "json_object":
            return {"type": "json_object"}
        case "json_schema":
            schema = shape.required("schema", dict)
            return {"type": "json_schema", "json_schema": shape.rest() | {"schema": schema}}
    raise shape.refuse("type", "expected text, json_object or json_schema")
