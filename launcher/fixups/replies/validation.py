"""Holds a call's arguments against the client's schema, which may be written to take for ever.

So no regular expression is run, no `$ref` leads outside the schema, and there is a time limit.
What cannot be checked is not held against the model.
"""

import time
from collections.abc import Callable, Iterable
from typing import Any

from launcher.chat.types import Json

CPU_SECONDS = 0.25  # for all of one reply's calls
_MOST_COMPARED = 200  # items, since `uniqueItems` compares each with every other
_Keyword = Callable[[Any, Any, Any, Json], Iterable[Any]]
# Given a keyword's value, the instance and the schema: whether the keyword is passed over.
_PASSED_OVER: dict[str, Callable[[Any, Any, Json], bool]] = {
    **dict.fromkeys(("pattern", "patternProperties", "$dynamicRef"), lambda *_: True),
    **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems"), lambda *_: True),
    "additionalProperties": lambda value, instance, schema: "patternProperties" in schema,
    "uniqueItems": lambda value, it, schema: isinstance(it, list) and len(it) > _MOST_COMPARED,
    "$ref": lambda value, instance, schema: not value.startswith("#"),
}


class Validator:
    """For one reply."""

    def __init__(self) -> None:
        import jsonschema  # slow to import, and needed only where retries are on
        import referencing

        standard = jsonschema.Draft202012Validator
        keywords = {name: self._guarded(name, it) for name, it in standard.VALIDATORS.items()}
        self._kind = jsonschema.validators.extend(standard, keywords)  # type: ignore[no-untyped-call]
        self._registry: Any = referencing.Registry()  # an empty one fetches nothing
        self._deadline = time.thread_time() + CPU_SECONDS

    def breach(self, arguments: Any, schema: Any) -> str:
        try:
            self._check_time()
            validator = self._kind(_without_dialects(schema), registry=self._registry)
            error = next(validator.iter_errors(arguments), None)
        except Exception:  # the schema is broken or endless
            return ""
        return f"at {error.json_path}, {error.message[:300]}" if error else ""

    def _guarded(self, name: str, keyword: _Keyword) -> _Keyword:
        def check(validator: Any, value: Any, instance: Any, schema: Json) -> Iterable[Any]:
            self._check_time()
            if name in _PASSED_OVER and _PASSED_OVER[name](value, instance, schema):
                return ()
            return keyword(validator, value, instance, schema)

        return check

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise TimeoutError


def _without_dialects(value: Any) -> Any:
    """At a `$schema`, jsonschema would change to a validator of its own, with no guards."""
    if isinstance(value, list):
        return [_without_dialects(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _without_dialects(item)
        for key, item in value.items()
        if not (key == "$schema" and isinstance(item, str))
    }
