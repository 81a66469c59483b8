"""Says what is wrong with a finished reply, in words that the model can act on."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from launcher.chat import codec, content, tools, turns
from launcher.chat.types import Json, Message, Request, ToolCall

_NOT_RUN = "Not run, because another call was wrong. Make it again."
CPU_SECONDS = 0.25  # All of one reply's calls share this time.
_MOST_COMPARED = 200  # `uniqueItems` compares each item with every other.
_Keyword = Callable[[Any, Any, Any, Json], Iterable[Any]]
# Each takes a keyword's value, the instance and the schema, and says whether to skip the keyword.
_SKIPPED: dict[str, Callable[[Any, Any, Json], bool]] = {
    **dict.fromkeys(("pattern", "patternProperties", "$dynamicRef"), lambda *_: True),
    **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems"), lambda *_: True),
    "additionalProperties": lambda value, instance, schema: "patternProperties" in schema,
    "uniqueItems": lambda value, it, schema: isinstance(it, list) and len(it) > _MOST_COMPARED,
    "$ref": lambda value, instance, schema: not value.startswith("#"),
}


def corrections(request: Request, reply: Message) -> list[Message]:
    """Returns the turns to add before asking again, or none if the reply will do."""
    functions, calls = tools.functions(request), turns.calls(reply)
    if calls:
        validator = _Validator()
        faults = [_fault(call, functions, validator) for call in calls]
        if not any(faults):
            return []
        results = (
            {"role": "tool", "tool_call_id": call.get("id"), "content": fault or _NOT_RUN}
            for call, fault in zip(calls, faults, strict=True)
        )
        return [reply, *results]
    if "function_call" in reply:
        return []
    choice = request.get("tool_choice")
    is_named = isinstance(choice, dict) and choice.get("type") == "function"
    if functions and (choice == "required" or is_named):
        return [reply, {"role": "user", "content": "You must answer with a tool call."}]
    if not content.text(content.of(reply)).strip():
        return [reply, {"role": "user", "content": "You gave no answer. Give it now."}]
    return []


def breaks_schema(answer: str, schema: Json) -> bool:
    try:
        return bool(_Validator().violation(codec.loads(answer), schema))
    except ValueError:
        return True


def _fault(call: ToolCall, functions: dict[str, Json], validator: "_Validator") -> str:
    if call.get("type") != "function":
        return ""
    name = str(turns.function(call).get("name"))
    if name not in functions:
        return f"Error: there is no tool {name!r}. The tools are: {', '.join(functions)}."
    arguments = codec.loads_object(turns.function(call).get("arguments", ""))
    violation = validator.violation(arguments, functions[name].get("parameters") or {})
    return violation and f"Error: the arguments do not fit the schema of {name}: {violation}"


class _Validator:
    """Checks one reply's calls against schemas that may be written to take for ever.

    So no regular expression is run, no `$ref` leads outside the schema, and there is a time limit.
    What cannot be checked is not held against the model.
    """

    def __init__(self) -> None:
        import jsonschema  # It is slow to import, and only retries need it.
        import referencing

        standard = jsonschema.Draft202012Validator
        keywords = {name: self._guarded(name, it) for name, it in standard.VALIDATORS.items()}
        self._kind = jsonschema.validators.extend(standard, keywords)  # type: ignore[no-untyped-call]
        self._registry: Any = referencing.Registry()  # An empty registry fetches nothing.
        self._deadline = time.thread_time() + CPU_SECONDS

    def violation(self, arguments: Any, schema: Any) -> str:
        try:
            self._check_time()
            validator = self._kind(_without_dialects(schema), registry=self._registry)
            error = next(validator.iter_errors(arguments), None)
        except Exception:  # The schema is broken or endless.
            return ""
        return f"at {error.json_path}, {error.message[:300]}" if error else ""

    def _guarded(self, name: str, keyword: _Keyword) -> _Keyword:
        def check(validator: Any, value: Any, instance: Any, schema: Json) -> Iterable[Any]:
            self._check_time()
            if name in _SKIPPED and _SKIPPED[name](value, instance, schema):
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
