"""Runs the two costly phases quickly, with the same result as applying each of their fixups.

An agent sends the same tools, and nearly the same turns, with every request. Both fast paths try
their fixups on a small excerpt of the request, and then use only those that changed it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from launcher.chat import codec, content, tools, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import AppliedFixup, Fixup, ModelTraits, Repair, apply_each

_SCHEMA_FIELDS = ("tools", "response_format", "json_schema", *tools.CHOICE_FIELDS)
_CACHE_ENTRIES = 8
_LARGEST_CACHED = 1 << 20
_PLAIN = frozenset({"role", "content"})
_FIELDS = {
    **dict.fromkeys(("system", "developer", "user"), _PLAIN),
    "assistant": _PLAIN | {"tool_calls", turns.REASONING},
    "tool": _PLAIN | {"tool_call_id", "name"},
}


def skip_regular_turns(request: Request, fixups: Sequence[Fixup], traits: ModelTraits) -> Repair:
    """Skips regular turns, except for the system prompts, which these fixups may still change."""
    if are_regular(request["messages"]):
        instructions = [*filter(turns.is_instruction, request["messages"])]
        trial = apply_each(request | {"messages": instructions}, fixups, traits)
        needed = {*trial.applied, *trial.failed}
        fixups = [fixup for fixup in fixups if fixup.name in needed]
    return apply_each(request, fixups, traits)


def cache_schemas(request: Request, fixups: Sequence[Fixup], traits: ModelTraits) -> Repair:
    """Remembers what these fixups made of the most recent sets of schemas."""
    schemas = {field: request[field] for field in _SCHEMA_FIELDS if field in request}
    if not schemas:
        return Repair(request)
    cache, text = traits.schema_cache, codec.dumps(schemas)
    key = (text, *(fixup.name for fixup in fixups))
    if (replays := cache.pop(key, None)) is None:
        trial = apply_each(schemas | {"messages": []}, fixups, traits)
        if trial.failed:
            return apply_each(request, fixups, traits)
        replays = [_replay(step) for step in trial.steps]
    if len(text) <= _LARGEST_CACHED:
        cache[key] = replays
    if len(cache) > _CACHE_ENTRIES:
        del cache[next(iter(cache))]
    replayed = apply_each(request, replays, traits)
    return apply_each(request, fixups, traits) if replayed.failed else replayed


def _replay(step: AppliedFixup) -> Fixup:
    """Returns a fixup that repeats the step without walking the schemas."""
    if step.fixup.undo:  # It renames a property in earlier calls too, so it has to run.
        return step.fixup
    removed = step.before.keys() - step.after.keys()
    changed = {key: it for key, it in step.after.items() if it is not step.before.get(key)}
    return replace(step.fixup, apply=lambda request, _: turns.without(request, *removed) | changed)


def are_regular(messages: list[Message]) -> bool:
    """Checks for only text and the usual fields, and whole calls with their results in order."""
    try:
        awaited: list[str] = []  # The id of the next result is last.
        for message in messages:
            role, said = message["role"], message.get("content")
            if not message.keys() <= _FIELDS[role]:
                return False
            if role == "tool":
                if message["tool_call_id"] != awaited.pop() or message.get("name", "") is None:
                    return False
            elif awaited or type(message.get(turns.REASONING, "")) is not str:
                return False
            if "tool_calls" in message and not (awaited := _ids(message["tool_calls"])):
                return False
            is_text = type(said) is str or (type(said) is list and all(map(content.is_text, said)))
            if not (is_text or (said is None and "tool_calls" in message)):
                return False
        return not awaited
    except (LookupError, TypeError):
        return False


def _ids(calls: Any) -> list[str]:
    """Returns the ids in reverse order, or none unless every call is whole."""
    ids = []
    for call in reversed(calls) if type(calls) is list else ():
        function, call_id = call["function"], call["id"]
        is_named = call_id and type(call_id) is type(function["name"]) is str
        if not (is_named and call["type"] == "function"):
            return []
        arguments = function["arguments"]
        if type(arguments) is not str or codec.loads_object(arguments) is None:
            return []
        ids.append(call_id)
    return ids
