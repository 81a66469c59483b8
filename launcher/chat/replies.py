"""Lets the same code serve streamed and whole replies: a whole one is a stream of one chunk."""

from collections.abc import Callable, Iterable
from typing import Any

from launcher.chat import codec, content, turns
from launcher.chat.types import Chunk, Json, ToolCall
from launcher.errors import ApiError, bad_gateway

TEXTS = ("content", turns.REASONING)  # the fields of a delta that add up as text


def well_formed(chunk: Chunk) -> Chunk:
    """A server's chunk, with the types that all later code counts on. Raises a 502 if it cannot."""
    choices = chunk.get("choices")
    if type(choices) is list and len(choices) == 1 and _is_only_text(choices[0]):
        return chunk
    choices = [_well_formed_choice(choice) for choice in _objects(chunk, "choices")]
    return turns.with_items(chunk, "choices", choices)


def _is_only_text(choice: Any) -> bool:
    """A quick test, which nearly every chunk passes."""
    return (
        type(choice) is dict
        and type(delta := choice.get("delta")) is dict
        and len(delta) == 1
        and type(delta.get("content") or delta.get(turns.REASONING)) is str
        and type(choice.get("index", 0)) is int
        and choice.get("finish_reason") is None
    )


def _well_formed_choice(choice: Json) -> Json:
    _field(choice, "finish_reason", str)
    if _field(choice, "index", int) is None:
        choice = turns.without(choice, "index")
    delta = before = _field(choice, "delta", dict) or {}
    _field(delta, turns.REASONING, str)
    if type(delta.get("content")) is list:
        delta = _with_parts_joined(delta)
    _field(delta, "content", str)
    calls = [_well_formed_call(call) for call in _objects(delta, "tool_calls")]
    delta = turns.with_items(delta, "tool_calls", calls)
    return choice if delta is before else choice | {"delta": delta}


def _with_parts_joined(delta: Json) -> Json:
    """Some servers give content as parts, and reasoning as parts inside one of them."""
    said, thought = [], [turns.reasoning(delta)]
    for part in _objects(delta, "content"):
        if content.is_text(part):
            said.append(part["text"])
        elif part.get("type") == "thinking":
            inner = content.parts(content.coerce(part.get("thinking")))
            thought += (it["text"] for it in inner if content.is_text(it))
        else:
            said.append(codec.dumps_text(part))
    return with_texts(turns.without(delta, "content"), "".join(said), "".join(thought))


def _well_formed_call(call: ToolCall) -> ToolCall:
    _field(_field(call, "function", dict) or {}, "name", str)
    if type(call.get("id")) is int:
        call = call | {"id": str(call["id"])}
    _field(call, "id", str)
    return turns.without(call, "index") if _field(call, "index", int) is None else call


def _objects(holder: Json, key: str) -> list[Json]:
    items: list[Json] = _field(holder, key, list) or []
    if any(type(item) is not dict for item in items):
        raise malformed(key)
    return items


def _field(holder: Json, key: str, kind: type) -> Any:
    value = holder.get(key)
    if value is not None and type(value) is not kind:
        raise malformed(key)
    return value


def malformed(field: str) -> ApiError:
    return bad_gateway(f"the server's reply has a malformed '{field}'")


def withheld(names: Iterable[object]) -> str:
    """What the client reads in place of calls that are not whole."""
    return f"[an unfinished call to {', '.join(str(it or 'a tool') for it in names)} was withheld]"


def as_chunk(reply: Json) -> Chunk:
    choices = []
    for choice in _objects(reply, "choices"):
        delta = dict(_field(choice, "message", dict) or {})
        if calls := _objects(delta, "tool_calls"):
            delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
        choices.append(_well_formed_choice({**turns.without(choice, "message"), "delta": delta}))
    return {**reply, "choices": choices}


def first_choice(chunk: Chunk) -> Json:
    choice: Json = next(iter(chunk.get("choices") or []), {})
    return choice


def texts(delta: Json) -> tuple[str, str]:
    """What it says and what it thinks, under llama-server's names or another server's."""
    said = delta.get("content") or delta.get("refusal")
    thought = delta.get(turns.REASONING) or delta.get("reasoning")
    return said if type(said) is str else "", thought if type(thought) is str else ""


def join_deltas(first: Json, second: Json) -> Json:
    if not second:
        return first
    both = {key for key in (*TEXTS, "tool_calls") if first.get(key)}
    return first | {key: first[key] + it if key in both else it for key, it in second.items()}


def arguments_text(arguments: object) -> str:
    """Some builds give arguments as an object."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else codec.dumps_text(arguments)


def with_texts(delta: Json, said: str, thought: str) -> Json:
    """`delta` itself if those are its content and reasoning already."""
    for key, text in (("content", said), (turns.REASONING, thought)):
        if text != (delta.get(key) or ""):
            delta = delta | {key: text} if text else turns.without(delta, key)
    return delta


def is_single(request: Json) -> bool:
    """Whether it asks for one choice."""
    return (request.get("n_cmpl") or request.get("n") or 1) == 1


def map_deltas(chunk: Chunk, change: Callable[[Json], Json]) -> Chunk:
    choices = (it | {"delta": change(it.get("delta") or {})} for it in chunk.get("choices") or [])
    return turns.with_items(chunk, "choices", list(choices))
