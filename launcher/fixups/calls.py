"""These fixups repair the tool calls and results in a conversation's history.

Most templates print no ids, so a result is tied to its call only by its position.
"""

import hashlib
import itertools
import re
from collections.abc import Iterator

from launcher.chat import codec, content, nesting, tools, turns
from launcher.chat.types import Json, Message, Request, ToolCall
from launcher.fixups.base import ModelTraits

_RAW_ARGUMENTS = "raw_arguments"
_NO_RESULT = "(no result)"
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")


def join_calls(request: Request, traits: ModelTraits) -> Request:
    """Joins a reply that the client split into turns, which parted its calls from their results."""

    def continues(first: Message, second: Message) -> bool:
        return bool(turns.calls(first)) and turns.role(first) == turns.role(second)

    return turns.with_messages(request, turns.merge_runs(request["messages"], continues))


def call_fields(request: Request, traits: ModelTraits) -> Request:
    """Fills in a call's `type`, name and id, and pairs unmatched calls and results in order."""
    numbers = itertools.count(1)
    request = turns.map_calls(request, _complete_call)
    known: set[str] = set()  # These are the ids of the calls so far.
    return turns.map_rounds(request, lambda turn, rest: _link_results(turn, rest, numbers, known))


def _complete_call(call: ToolCall) -> ToolCall:
    function = turns.function(call)
    if call.get("type") == "function" and isinstance(function.get("name"), str):
        return call
    flat = {key: call[key] for key in ("name", "arguments") if key in call}
    function = (
        flat | function | {"name": str(function.get("name") or flat.get("name") or "unknown")}
    )
    return turns.without(call, *flat) | {"type": "function", "function": function}


def _link_results(
    turn: Message, following: list[Message], numbers: Iterator[int], known: set[str]
) -> list[Message]:
    results, others = turns.pair_results(turn, following)
    known.update(str(call["id"]) for call in turns.calls(turn) if call.get("id"))
    # A late or repeated result has its own call, and must not be given to another.
    strays = (
        it for it in others if turns.role(it) == "tool" and str(it.get("tool_call_id")) not in known
    )
    calls, relinked = [], {}
    for call, matched in zip(turns.calls(turn), results, strict=True):
        result, number = matched or next(strays, {}), next(numbers)
        call_id = str(call.get("id") or result.get("tool_call_id") or f"call{number:05}")
        calls.append(call if call.get("id") == call_id else call | {"id": call_id})
        if result and result.get("tool_call_id") != call_id:
            relinked[id(result)] = result | {"tool_call_id": call_id}
    turn = turns.with_items(turn, "tool_calls", calls)
    return [turn, *(relinked.get(id(message), message) for message in following)]


def call_arguments(request: Request, traits: ModelTraits) -> Request:
    """Makes each call's arguments the text of a JSON object, or every later request would fail.

    Empty ones become `{}`, and those encoded twice are decoded. Anything else, such as arguments
    that were cut off, is kept whole under one key.
    """
    return turns.map_calls(request, _repair_arguments)


def _repair_arguments(call: ToolCall) -> ToolCall:
    value = turns.function(call).get("arguments")
    if isinstance(value, str) and codec.loads_object(value) is not None:
        return call
    while isinstance(value, str) and value.strip():
        try:
            value = nesting.loads(value)
        except ValueError:
            break
    if value is None or (isinstance(value, str) and not value.strip()):
        value = {}
    return turns.with_arguments(
        call, codec.dumps_text(value if isinstance(value, dict) else {_RAW_ARGUMENTS: value})
    )


def result_order(request: Request, traits: ModelTraits) -> Request:
    """Puts results straight after their calls, in the order of the calls."""

    def sort(turn: Message, following: list[Message]) -> list[Message]:
        results, others = turns.pair_results(turn, following)
        return [turn, *filter(None, results), *others]

    return turns.map_rounds(request, sort)


def missing_results(request: Request, traits: ModelTraits) -> Request:
    """Gives an unanswered call a result, or it would be refused or take the next call's."""

    def supply(turn: Message, following: list[Message]) -> list[Message]:
        results, others = turns.pair_results(turn, following)
        if all(results):
            return [turn, *following]
        supplied = (
            result or {"role": "tool", "tool_call_id": call.get("id"), "content": _NO_RESULT}
            for call, result in zip(turns.calls(turn), results, strict=True)
        )
        return [turn, *supplied, *others]

    return turns.map_rounds(request, supply)


def orphan_results(request: Request, traits: ModelTraits) -> Request:
    """Makes a user turn of a result whose call is gone, since templates refuse or drop it."""
    recast: list[Message] = []
    open_calls: set[str] = set()
    for message in request["messages"]:
        if turns.role(message) != "tool":
            open_calls = {str(call.get("id")) for call in turns.calls(message)}
        elif str(message.get("tool_call_id")) not in open_calls:
            said = content.labelled("tool result", content.of(message))
            message = turns.without(message, "tool_call_id") | {"role": "user"}
            message = content.replace(message, said)
            open_calls = set()
        recast.append(message)
    return turns.with_messages(request, recast)


def result_names(request: Request, traits: ModelTraits) -> Request:
    """Names the tool in each result, as some templates require."""

    def name(turn: Message, following: list[Message]) -> list[Message]:
        names = {
            str(call.get("id")): turns.function(call).get("name") for call in turns.calls(turn)
        }

        def named(message: Message) -> Message:
            tool = names.get(str(message.get("tool_call_id")))
            return message | {"name": tool} if tool and not message.get("name") else message

        return [turn, *map(named, following)]

    return turns.map_rounds(request, name)


def calls_as_text(request: Request, traits: ModelTraits) -> Request:
    """Writes calls and results in the form of `tools-as-text`, where they cannot be rendered."""

    def are_results(first: Message, second: Message) -> bool:
        return turns.role(first) == turns.role(second) == "tool"

    request = turns.map_messages(request, _as_text)
    together = turns.with_messages(request, turns.merge_runs(request["messages"], are_results))
    return turns.map_role(together, "tool", lambda message: message | {"role": "user"})


def _as_text(message: Message) -> Message:
    if turns.role(message) == "tool":
        wrapped = content.enclosed("<tool_response>\n", content.of(message), "\n</tool_response>")
        return content.replace(turns.without(message, "tool_call_id", "name"), wrapped)
    if not turns.calls(message):
        return message
    written = "\n".join(_call_text(turns.function(call)) for call in turns.calls(message))
    return content.append(turns.without(message, "tool_calls"), written)


def _call_text(function: Json) -> str:
    name = codec.dumps_text(function.get("name"))
    arguments = tools.arguments_text(function.get("arguments")) or "{}"
    return f'<tool_call>\n{{"name": {name}, "arguments": {arguments}}}\n</tool_call>'


def toolless_calls_as_text(request: Request, traits: ModelTraits) -> Request:
    """Writes calls as text while no tools are offered, since some templates then hide them."""
    return request if tools.offered(request) else calls_as_text(request, traits)


def one_call_per_turn(request: Request, traits: ModelTraits) -> Request:
    """Gives each call its own turn, since some templates print only the first or refuse more."""
    return turns.map_rounds(request, _split_calls)


def _split_calls(turn: Message, following: list[Message]) -> list[Message]:
    if len(turns.calls(turn)) == 1:
        return [turn, *following]
    results, others = turns.pair_results(turn, following)
    split: list[Message] = []
    for call, result in zip(turns.calls(turn), results, strict=True):
        speaker = {"role": "assistant", "content": ""} if split else turn
        split += filter(None, [speaker | {"tool_calls": [call]}, result])
    return split + others


def text_into_result(request: Request, traits: ModelTraits) -> Request:
    """Moves the text beside a call into the call's result, since some templates drop it."""
    return turns.map_rounds(request, _move_text_to_result)


def old_text_into_result(request: Request, traits: ModelTraits) -> Request:
    """Does the same for a template that drops that text only after the next plain answer.

    Such a template changes its own prompt at the same moment, so little more of the cache is lost.
    """
    messages = request["messages"]
    answers = (
        at
        for at, it in enumerate(messages)
        if turns.role(it) == "assistant" and not turns.calls(it)
    )
    end = max(answers, default=0)
    finished = turns.map_rounds({"messages": messages[:end]}, _move_text_to_result)["messages"]
    return turns.with_messages(request, finished + messages[end:])


def _move_text_to_result(turn: Message, following: list[Message]) -> list[Message]:
    said = content.of(turn)
    if content.is_empty(said) or not following or turns.role(following[0]) != "tool":
        return [turn, *following]
    result, *rest = following
    both = content.join(
        content.labelled("you said", said), content.labelled("result", content.of(result))
    )
    return [content.replace(turn, ""), content.replace(result, both), *rest]


def text_into_reasoning(request: Request, traits: ModelTraits) -> Request:
    """Appends the text beside a call to its reasoning, since gpt-oss has room for only one.

    `content` is removed altogether, because some templates take even an empty one for text.
    """
    return turns.map_messages(request, _move_text_to_reasoning)


def _move_text_to_reasoning(message: Message) -> Message:
    said = content.of(message)
    if not turns.calls(message) or content.is_empty(said) or not content.is_all_text(said):
        return message
    reasoning = content.paragraphs(turns.reasoning(message), content.text(said))
    return turns.without(message, "content") | {turns.REASONING: reasoning}


def short_call_ids(request: Request, traits: ModelTraits) -> Request:
    """Replaces each id with a hash, since Mistral's templates take only nine letters and digits."""
    request = turns.map_calls(request, lambda call: _shorten(call, "id"))
    return turns.map_role(request, "tool", lambda result: _shorten(result, "tool_call_id"))


def _shorten(holder: Json, key: str) -> Json:
    value = str(holder.get(key))
    if _SHORT_ID.fullmatch(value):
        return holder
    return holder | {key: hashlib.sha256(codec.dumps(value)).hexdigest()[:9]}
