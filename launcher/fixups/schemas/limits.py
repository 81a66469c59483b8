"""Refuses a schema that would keep the launcher or llama-server busy for minutes, or crash either.

A few hundred bytes are enough for that, since llama-server writes a `$ref` under `allOf` out anew
each time, with no check for a cycle, and follows every path through nested unions.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from launcher.chat import nesting, tools, turns
from launcher.chat.types import Json, Request
from launcher.errors import ApiError
from launcher.fixups.base import ModelTraits
from launcher.fixups.schemas import walk

MOST_CONTAINERS = 100_000  # This counts the objects and lists in all of a request's schemas.
MOST_WORK = 30_000  # This limits a request's grammar. One plain schema counts as 1.
MOST_CHOICES = 20_000  # This limits the alternatives for one value.
LONGEST_CHAIN = 1000  # Each schema of a chain is inside, or referred to by, the one before.
DEEPEST_UNION = 100
_WORK_FOR_A_TOOL = 10
# llama-server's cost grows with these too. So many of each cost about as much as one schema.
_PAIRS_OF_OPTIONAL_PROPERTIES = 25
_CONTAINERS_COPIED_FOR_REFERENCES = 250
_REPETITIONS = 150
_REPEAT = re.compile(r"(\d{1,4}),?\}")
_RULES = "rules, once each `allOf` is written out"


def refusal(cause: str) -> ApiError:
    return ApiError(400, "schema_too_complex", f"a JSON schema is too complex: {cause}")


def schema_size(request: Request, traits: ModelTraits) -> Request:
    """Refuses schemas that are too deep or too large. The other schema fixups rely on this."""
    count = 0
    for root in walk.each_root(request):
        for depth, containers in enumerate(nesting.levels(root)):
            count += len(containers)
            if depth >= nesting.DEEPEST:
                raise refusal(f"it is nested more than {nesting.DEEPEST} levels deep")
            if count > MOST_CONTAINERS:
                raise refusal(
                    f"the request has over {MOST_CONTAINERS:,} objects and lists in schemas"
                )
    return request


def schema_expansion(request: Request, traits: ModelTraits) -> Request:
    """Refuses too large a grammar, unless removing Pydantic 1's `allOf` wrappers is enough."""
    try:
        _check_grammar(request)
    except ApiError:
        unwrapped = walk.everywhere(request, _unwrap)
        if unwrapped is request:
            raise
        _check_grammar(unwrapped)
        return unwrapped
    return request


def _unwrap(schema: Json) -> Json:
    match schema:
        case {"allOf": [{"$ref": _} as only]} if not schema.keys() & {"$ref", "properties"}:
            return {**only, **turns.without(schema, "allOf")}
    return schema


def _check_grammar(request: Request) -> None:
    work = _Work()
    work.add("tools", len(tools.offered(request)) * _WORK_FOR_A_TOOL)
    for root in walk.each_root(request):
        _Grammar(root, work).check()


class _Work:
    def __init__(self) -> None:
        self._total = 0
        self._by_cause: Counter[str] = Counter()

    def add(self, cause: str, amount: int) -> None:
        self._total += amount
        self._by_cause[cause] += amount
        if self._total > MOST_WORK:
            raise refusal(f"its grammar would have too many {self._by_cause.most_common(1)[0][0]}")


class _Grammar:
    """Goes through one schema as llama-server does when it makes a grammar of it."""

    def __init__(self, root: Json, work: _Work) -> None:
        self._root = root
        self._work = work
        self._followed: set[int] = set()
        # These are keyed by a schema's identity, since one may be reached many times.
        self._choices: dict[int, int] = {}
        self._optional: dict[int, int] = {}
        self._resolve = functools.cache(lambda reference: walk.resolve(reference, root))

    def check(self) -> None:
        containers = [container for level in nesting.levels(self._root) for container in level]
        references = {str(it["$ref"]) for it in containers if isinstance(it, dict) and "$ref" in it}
        copied = len(references) * len(containers)
        self._work.add("`$ref` targets", copied // _CONTAINERS_COPIED_FOR_REFERENCES)
        pending = [(self._root, 0)]
        while pending:
            schema, depth = pending.pop()
            if depth > LONGEST_CHAIN:
                raise _endless()
            if self._count_choices(schema, 0) > MOST_CHOICES:
                raise refusal(f"`anyOf`, `oneOf` and `enum` give over {MOST_CHOICES:,} choices")
            self._work.add("repetitions", _repetitions(schema) // _REPETITIONS)
            inner = self._inner(schema)
            self._work.add(_RULES, len(inner))
            pending += ((it, depth + 1) for it in reversed(inner) if isinstance(it, dict))

    def _inner(self, schema: Json) -> list[Any]:
        if (found := self._target(schema)) is not None:
            is_new = id(found) not in self._followed
            self._followed.add(id(found))
            return [found] if is_new else []
        if branches := walk.branches(schema):
            return branches
        members: list[Any] = []
        optional = 0
        for part in (schema, *self._parts(schema)):
            members += walk.properties(part).values()
            optional += self._count_optional(part)
            if len(members) > MOST_WORK:
                break  # The caller will refuse it.
        self._work.add("optional properties", optional**2 // _PAIRS_OF_OPTIONAL_PROPERTIES)
        kinds = _listed(schema.get("type"))
        times = 2 if "allOf" in schema and "object" in kinds and "string" in kinds else 1
        others = (schema.get(key) for key in ("items", "prefixItems", "additionalProperties"))
        return members * times + [it for other in others for it in _listed(other)]

    def _parts(self, schema: Json) -> Iterator[Json]:
        """Yields the schemas whose properties this one's `allOf` gathers."""
        listed = (it for it in _listed(schema.get("allOf")) if isinstance(it, dict))
        for part in (each for it in listed for each in walk.branches(it) or [it]):
            for _ in range(LONGEST_CHAIN):
                self._work.add(_RULES, 1)
                if (found := self._target(part)) is None:
                    break
                part = found
            else:
                raise _endless()
            yield part

    def _count_optional(self, schema: Json) -> int:
        if id(schema) not in self._optional:
            required = map(str, _listed(schema.get("required")))
            self._optional[id(schema)] = len(walk.properties(schema).keys() - required)
        return self._optional[id(schema)]

    def _count_choices(self, schema: Json, depth: int) -> int:
        if id(schema) not in self._choices:
            if depth > DEEPEST_UNION:
                raise refusal(f"over {DEEPEST_UNION} unions or `$ref`s lead straight to another")
            self._choices[id(schema)] = 1  # This ends a cycle, as llama-server does.
            found = self._target(schema)
            options = walk.branches(schema) if found is None else [found]
            count = sum(self._count_choices(option, depth + 1) for option in options)
            self._choices[id(schema)] = count or len(_listed(schema.get("enum"))) or 1
        return self._choices[id(schema)]

    def _target(self, schema: Json) -> Json | None:
        return self._resolve(str(schema["$ref"])) if "$ref" in schema else None


def _repetitions(schema: Json) -> int:
    """Counts the repetitions, each of which becomes a rule of its own."""
    bounds = (schema.get(key) for key in ("minLength", "maxLength", "minItems", "maxItems"))
    in_pattern = map(int, _REPEAT.findall(str(schema.get("pattern", ""))))
    return max((abs(it) for it in bounds if isinstance(it, int)), default=0) + sum(in_pattern)


def _endless() -> ApiError:
    return refusal(
        f"a `$ref` under `allOf` leads back to itself, or through {LONGEST_CHAIN:,} others"
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
