"""Visits every schema in a request, copying only what changes.

It follows JSON Schema's own keywords, so a property that is named `pattern`, or an example that
looks like a schema, is never taken for one.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from launcher.chat import codec, tools, turns
from launcher.chat.types import Json, Request

SchemaChange = Callable[[Json], Json]

UNIONS = ("anyOf", "oneOf")
DEFINITIONS = ("$defs", "definitions")
_HOLD_ONE_OR_A_LIST = {"items", "prefixItems", "additionalProperties", "allOf", *UNIONS}
HOLD_A_MAPPING = {"properties", "patternProperties", *DEFINITIONS}
KEYWORDS = _HOLD_ONE_OR_A_LIST | HOLD_A_MAPPING
TYPE_OF_VALUE = {
    bool: "boolean",
    int: "integer",
    float: "number",
    codec.ExactFloat: "number",
    list: "array",
    dict: "object",
}
_FORMAT_PATHS = (
    ("response_format", "json_schema", "schema"),
    ("response_format", "schema"),
    ("json_schema",),
)


def tool_roots(request: Request, change: SchemaChange) -> Request:
    return tools.map_functions(request, lambda function: _at(function, ("parameters",), change))


def format_roots(request: Request, change: SchemaChange) -> Request:
    for path in _FORMAT_PATHS:
        request = _at(request, path, change)
    return request


def roots(request: Request, change: SchemaChange) -> Request:
    return tool_roots(format_roots(request, change), change)


def each_root(request: Request) -> list[Json]:
    found: list[Json] = []

    def note(root: Json) -> Json:
        found.append(root)
        return root

    roots(request, note)
    return found


def everywhere(request: Request, change: SchemaChange) -> Request:
    return roots(request, lambda root: nodes(root, change))


def nodes(schema: Json, change: SchemaChange) -> Json:
    """Applies `change` to every schema within this one, children first."""

    def visit(node: Json) -> Json:
        return change(children(node, visit))

    return visit(schema)


def children(
    schema: Json, change: SchemaChange, boolean: Callable[[bool], Any] = lambda it: it
) -> Json:
    def each(value: Any) -> Any:
        if isinstance(value, dict):
            return change(value)
        if isinstance(value, list):
            items = [each(item) for item in value]
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        return boolean(value) if isinstance(value, bool) else value

    changed = {}
    for key, value in schema.items():
        if key in HOLD_A_MAPPING and isinstance(value, dict):
            members = {name: new for name, old in value.items() if (new := each(old)) is not old}
            after = value | members if members else value
        elif key in _HOLD_ONE_OR_A_LIST:
            is_switch = key == "additionalProperties" and isinstance(value, bool)
            after = value if is_switch else each(value)
        else:
            continue
        if after is not value:
            changed[key] = after
    return schema | changed if changed else schema


def branches(schema: Json) -> list[Json]:
    found: list[Any] = next(
        (schema[key] for key in UNIONS if isinstance(schema.get(key), list)), []
    )
    return [branch for branch in found if isinstance(branch, dict)]


def resolve(reference: Any, root: Json) -> Json | None:
    if not (isinstance(reference, str) and reference.startswith("#/")):
        return None
    found: Any = root
    for step in reference[2:].split("/"):
        if isinstance(found, list) and step.isdecimal() and len(step) < 10:
            found = found[int(step)] if int(step) < len(found) else None
        else:
            found = found.get(step) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else None


def properties(schema: Json) -> Json:
    found = schema.get("properties")
    return found if isinstance(found, dict) else {}


def may_be_object(schema: Json) -> bool:
    kind = schema.get("type", "object")
    return "object" in (kind if isinstance(kind, list) else [kind])


def noted(schema: Json, note: str) -> Json:
    description = schema.get("description")
    return schema | {"description": f"{description} {note}" if description else note}


def into_description(schema: Json, *keys: str) -> Json:
    """Takes constraints out of the grammar, and leaves them for the model to read."""
    if not keys:
        return schema
    pairs = ((key, schema[key]) for key in keys)
    written = (f"{key}: {it if isinstance(it, str) else codec.dumps_text(it)}" for key, it in pairs)
    return noted(turns.without(schema, *keys), f"({', '.join(written)})")


def _at(holder: Json, path: tuple[str, ...], change: SchemaChange) -> Json:
    before = holder.get(path[0])
    if not isinstance(before, dict):
        return holder
    after = _at(before, path[1:], change) if path[1:] else change(before)
    return holder if after is before else holder | {path[0]: after}


class Position:
    """Finds the schemas that describe one position in a value, through references and unions.

    Each position is worked out once, so that many values cost little more than one.
    """

    def __init__(self, root: Json, schemas: list[Any], known: dict[Any, "Position"]) -> None:
        self._root = root
        self._known = known
        self._members: dict[str | None, Position] = {}
        self.schemas = _alternatives(schemas, root)

    @classmethod
    def of_arguments(cls, function: Json) -> "Position":
        root = function.get("parameters")
        return cls(root, [root], {}) if isinstance(root, dict) else cls({}, [], {})

    @cached_property
    def declared(self) -> dict[str, list[Json]]:
        """Maps the name of each property to the schemas that have it."""
        found: dict[str, list[Json]] = {}
        for schema in self.schemas:
            for name in properties(schema):
                found.setdefault(name, []).append(schema)
        return found

    @cached_property
    def items(self) -> "Position":
        return self._at([it.get(key) for it in self.schemas for key in ("items", "prefixItems")])

    def member(self, name: str) -> "Position":
        key = name if name in self.declared else None
        if key not in self._members:
            holders = [*self.declared.get(name, ()), *self._open_ended]
            self._members[key] = self._at(
                [properties(it).get(name) or it.get("additionalProperties") for it in holders]
            )
        return self._members[key]

    @cached_property
    def _open_ended(self) -> list[Json]:
        return [it for it in self.schemas if isinstance(it.get("additionalProperties"), dict)]

    def _at(self, schemas: list[Any]) -> "Position":
        key = frozenset(map(id, schemas))
        if key not in self._known:
            self._known[key] = Position(self._root, schemas, self._known)
        return self._known[key]


def _alternatives(schemas: list[Any], root: Json) -> list[Json]:
    found: dict[int, Json] = {}
    pending = list(schemas)
    while pending:
        schema = pending.pop()
        if isinstance(schema, list):
            pending += schema
        elif isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            target = resolve(schema.get("$ref"), root)
            pending += (target, branches(schema), schema.get("allOf"))
    return list(found.values())
