"""Which schemas describe each place in a value, through references and unions."""

from functools import cached_property
from typing import Any

from launcher.chat.types import Json
from launcher.fixups.schemas import walk


class Place:
    """Each is worked out once, so that many values cost little more than one."""

    def __init__(self, root: Json, schemas: list[Any], known: dict[Any, "Place"]) -> None:
        self._root = root
        self._known = known
        self._members: dict[str | None, Place] = {}
        self.schemas = _alternatives(schemas, root)

    @classmethod
    def of_arguments(cls, function: Json) -> "Place":
        root = function.get("parameters")
        return cls(root, [root], {}) if isinstance(root, dict) else cls({}, [], {})

    @cached_property
    def declared(self) -> dict[str, list[Json]]:
        """By the name of a property, the schemas that have it."""
        found: dict[str, list[Json]] = {}
        for schema in self.schemas:
            for name in walk.properties(schema):
                found.setdefault(name, []).append(schema)
        return found

    @cached_property
    def items(self) -> "Place":
        return self._at([it.get(key) for it in self.schemas for key in ("items", "prefixItems")])

    def member(self, name: str) -> "Place":
        key = name if name in self.declared else None
        if key not in self._members:
            holders = [*self.declared.get(name, ()), *self._open_ended]
            self._members[key] = self._at(
                [walk.properties(it).get(name) or it.get("additionalProperties") for it in holders]
            )
        return self._members[key]

    @cached_property
    def _open_ended(self) -> list[Json]:
        return [it for it in self.schemas if isinstance(it.get("additionalProperties"), dict)]

    def _at(self, schemas: list[Any]) -> "Place":
        key = frozenset(map(id, schemas))
        if key not in self._known:
            self._known[key] = Place(self._root, schemas, self._known)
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
            target = walk.resolve(schema.get("$ref"), root)
            pending += (target, walk.branches(schema), schema.get("allOf"))
    return list(found.values())
