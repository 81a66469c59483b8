"""Reads and edits the turns of a request.

An edit copies only the path that it changes, and returns its argument when it changes nothing.
That identity is how the proxy knows that it can forward the client's own bytes.
"""

import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from launcher.chat import content
from launcher.chat.types import Json, Message, Request, ToolCall

REASONING = "reasoning_content"
INSTRUCTING = ("system", "developer")


def role(message: Message) -> str:
    return str(message.get("role"))


def is_instruction(message: Message) -> bool:
    return message.get("role") in INSTRUCTING


def leading_instructions(messages: Sequence[Message]) -> int:
    """Counts the system and developer turns at the start."""
    return next((at for at, it in enumerate(messages) if not is_instruction(it)), len(messages))


def reasoning(message: Message) -> str:
    value = message.get(REASONING)
    return value if isinstance(value, str) else ""


def calls(message: Message) -> list[ToolCall]:
    value = message.get("tool_calls")
    return value if isinstance(value, list) else []


def is_prefill(message: Message) -> bool:
    """Tells whether this turn, if it came last, would be an answer for the model to continue."""
    return role(message) == "assistant" and not calls(message)


def prefill_start(messages: Sequence[Message]) -> int:
    """Returns the index of the prefill's first turn, or the number of turns if there is none."""
    return len(messages) - sum(1 for _ in itertools.takewhile(is_prefill, reversed(messages)))


def function(call: ToolCall) -> Json:
    return call.get("function") or {}


def with_arguments(call: ToolCall, arguments: str) -> ToolCall:
    if arguments == function(call).get("arguments"):
        return call
    return {**call, "function": {**function(call), "arguments": arguments}}


def without(mapping: Json, *keys: str) -> Json:
    if mapping.keys().isdisjoint(keys):
        return mapping
    unwanted = set(keys)
    return {key: value for key, value in mapping.items() if key not in unwanted}


def with_items(mapping: Json, key: str, items: Sequence[Any]) -> Json:
    before = mapping.get(key) or []
    if len(before) == len(items) and all(map(operator.is_, before, items)):
        return mapping
    return {**mapping, key: list(items)}


def with_messages(request: Request, messages: Sequence[Message]) -> Request:
    return with_items(request, "messages", messages)


def with_instruction(request: Request, text: str) -> Request:
    """Appends a paragraph to the system prompt, or makes it the system prompt if there is none."""
    messages = request["messages"]
    if is_instruction(messages[0]):
        return with_messages(request, [content.append(messages[0], text), *messages[1:]])
    return with_messages(request, [{"role": "system", "content": text}, *messages])


def template_settings(request: Request) -> Json:
    return request.get("chat_template_kwargs") or {}


def with_template_settings(request: Request, settings: Json) -> Request:
    merged = template_settings(request) | settings
    if merged == template_settings(request):
        return request
    return request | {"chat_template_kwargs": merged}


def map_messages(request: Request, change: Callable[[Message], Message]) -> Request:
    return with_messages(request, [change(message) for message in request["messages"]])


def map_role(request: Request, name: str, change: Callable[[Message], Message]) -> Request:
    return map_messages(request, lambda it: change(it) if it.get("role") == name else it)


def map_rounds(
    request: Request, change: Callable[[Message, list[Message]], list[Message]]
) -> Request:
    """Calls `change` on each turn that has calls, with all that follows until the next answer."""
    messages: list[Message] = request["messages"]
    starts = [at for at, message in enumerate(messages) if role(message) == "assistant"]
    changed = messages[: starts[0]] if starts else messages
    for start, end in itertools.pairwise([*starts, len(messages)]):
        turn, following = messages[start], messages[start + 1 : end]
        changed += change(turn, following) if calls(turn) else [turn, *following]
    return with_messages(request, changed)


def pair_results(
    turn: Message, following: list[Message]
) -> tuple[list[Message | None], list[Message]]:
    """Returns the result of each call, or None, and the messages that answer no call."""
    unanswered: dict[str, deque[int]] = defaultdict(deque)
    for index, call in enumerate(calls(turn)):
        unanswered[str(call.get("id"))].append(index)
    results: list[Message | None] = [None] * len(calls(turn))
    others = []
    for message in following:
        if role(message) == "tool" and (waiting := unanswered[str(message.get("tool_call_id"))]):
            results[waiting.popleft()] = message
        else:
            others.append(message)
    return results, others


def map_calls(request: Request, change: Callable[[ToolCall], ToolCall]) -> Request:
    def change_message(message: Message) -> Message:
        if not calls(message):
            return message
        return with_items(message, "tool_calls", [change(call) for call in calls(message)])

    return map_messages(request, change_message)


def merge(first: Message, *others: Message) -> Message:
    """Makes one turn with the content, reasoning and calls of all. Elsewhere the earliest wins."""
    if not others:
        return first
    merged, said = first.copy(), [content.of(first)]
    for other in others:
        merged |= {key: value for key, value in other.items() if merged.get(key) is None}
        later = content.of(other)
        if (speaker := other.get("name")) and speaker != merged.get("name"):
            later = content.labelled(str(speaker), later)
        said.append(later)
    if (joined := content.join(*said)) is not None:
        merged["content"] = joined
    if any(map(reasoning, others)):
        merged[REASONING] = content.paragraphs(*map(reasoning, (first, *others)))
    if any(map(calls, others)):
        merged["tool_calls"] = [call for it in (first, *others) for call in calls(it)]
    return merged


def absorb(turn: Message, others: Sequence[Message], label: str = "") -> Message:
    """Appends to `turn` what turns of another role said."""
    if not others:
        return turn
    said = (content.labelled(label, it) if label else it for it in map(content.of, others))
    absorbed = content.replace(turn, content.join(content.of(turn), *said))
    for other in others:
        absorbed |= {k: v for k, v in other.items() if k not in absorbed and k != "name"}
    return absorbed


def merge_all(messages: Sequence[Message]) -> list[Message]:
    """Returns a list of one merged turn, or an empty list if there were none."""
    return [merge(*messages)] if messages else []


def merge_runs(
    messages: Sequence[Message], belong_together: Callable[[Message, Message], bool]
) -> list[Message]:
    """Merges each run of turns. `belong_together` gets a run's first turn and a candidate."""
    merged: list[Message] = []
    followers: dict[int, list[Message]] = defaultdict(list)
    for message in messages:
        if merged and belong_together(merged[-1], message):
            followers[len(merged) - 1].append(message)
        else:
            merged.append(message)
    for at, others in followers.items():
        merged[at] = merge(merged[at], *others)
    return merged
