"""Lets the same code serve streamed and whole replies: a whole one is a stream of one chunk."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from launcher.chat import codec, content, turns
from launcher.chat.types import Chunk, Json, ToolCall
from launcher.errors import ApiError, bad_gateway

TEXTS = ("content", turns.REASONING)  # the fields of a delta that add up as text
_OTHER_SERVERS_TEXTS = ("refusal", "reasoning")
_LARGEST_FIGURE = 2**40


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


@dataclass(frozen=True)
class Usage:
    prompt: int = 0  # the cached tokens included
    cached: int = 0
    generated: int = 0  # the reasoning included
    reasoning: int = 0  # which llama-server does not count

    @classmethod
    def of(cls, chunk: Chunk) -> "Usage | None":
        """Older builds count cached tokens in `timings` only."""
        if not chunk.get("usage") and not chunk.get("timings"):
            return None

        def count(*paths: str) -> int:
            return int(next(filter(None, (figure(chunk, path) for path in paths)), 0))

        cached = count("usage.prompt_tokens_details.cached_tokens", "timings.cache_n")
        prompt = count("usage.prompt_tokens", "usage.input_tokens")
        return cls(
            max(prompt, cached) if prompt else cached + count("timings.prompt_n"),
            cached,
            count("usage.completion_tokens", "usage.output_tokens", "timings.predicted_n"),
            count("usage.completion_tokens_details.reasoning_tokens"),
        )


def figure(holder: Any, path: str) -> float:
    """The count or time at a dotted path. 0 if it is absent or absurd, which spoils no answer."""
    for key in path.split("."):
        holder = holder.get(key) if type(holder) is dict else None
    return holder if type(holder) in (int, float) and 0 < holder < _LARGEST_FIGURE else 0


def as_whole(chunk: Chunk) -> Json:
    """The inverse of `as_chunk`."""
    choices = []
    for choice in chunk["choices"]:
        message = {"role": "assistant", "content": ""} | (choice.get("delta") or {})
        if calls := turns.calls(message):
            message["tool_calls"] = [turns.without(call, "index") for call in calls]
        choices.append({**turns.without(choice, "delta"), "message": message})
    return {**chunk, "choices": choices}


def join_deltas(first: Json, second: Json) -> Json:
    if not second:
        return first
    both = {key for key in (*TEXTS, "tool_calls") if first.get(key)}
    return first | {key: first[key] + it if key in both else it for key, it in second.items()}


def begins_another_call(fragment: ToolCall, latest_id: str | None) -> bool:
    """Than the latest under its index. Some servers give every call the same index, or none."""
    is_new = fragment.get("id") not in (None, "", latest_id)
    return bool(is_new and latest_id and turns.function(fragment).get("name"))


class CallBuilder:
    """Puts the fragments of streamed calls together."""

    def __init__(self) -> None:
        self._calls: list[tuple[ToolCall, list[str]]] = []
        self._latest: dict[int, tuple[ToolCall, list[str]]] = {}

    def add(self, delta: Json) -> None:
        for fragment in turns.calls(delta):
            index = fragment.get("index", 0)
            latest = self._latest.get(index)
            if latest is None or begins_another_call(fragment, latest[0].get("id")):
                latest = self._latest[index] = ({"function": {}}, [])
                self._calls.append(latest)
            (call, pieces), function = latest, turns.function(fragment)
            for key, value in fragment.items():
                if key != "function" and value is not None and (value or key not in call):
                    call[key] = value
            call["function"].update({k: v for k, v in function.items() if v})
            pieces.append(arguments_text(function.get("arguments")))

    def calls(self) -> list[ToolCall]:
        calls = [
            turns.with_arguments(call, "".join(pieces))
            if call["function"]
            else turns.without(call, "function")
            for call, pieces in self._calls
        ]
        if len(self._latest) < len(calls):
            return [call | {"index": index} for index, call in enumerate(calls)]
        return calls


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


class Assembler:
    """Puts a stream of chunks together into a whole reply."""

    def __init__(self) -> None:
        self._fields: Json = {}
        self._choices: dict[int, list[Json]] = {}

    def add(self, chunk: Chunk) -> None:
        self._fields |= chunk
        for choice in chunk.get("choices") or []:
            self._choices.setdefault(choice.get("index", 0), []).append(choice)

    def reply(self) -> Json:
        return as_whole(self._fields | {"choices": [_joined(it) for it in self._choices.values()]})


def _joined(fragments: list[Json]) -> Json:
    if len(fragments) == 1:
        return fragments[0]
    deltas = [fragment.get("delta") or {} for fragment in fragments]
    delta = {key: value for each in deltas for key, value in each.items()}
    for key in (*TEXTS, *_OTHER_SERVERS_TEXTS):
        if text := "".join(it for each in deltas if type(it := each.get(key)) is str):
            delta[key] = text
    builder = CallBuilder()
    for each in deltas:
        builder.add(each)
    if calls := builder.calls():
        delta["tool_calls"] = calls
    choice = {key: value for each in fragments for key, value in each.items() if value is not None}
    return choice | {"delta": delta}


def is_single(request: Json) -> bool:
    """Whether it asks for one choice."""
    return (request.get("n_cmpl") or request.get("n") or 1) == 1


def map_deltas(chunk: Chunk, change: Callable[[Json], Json]) -> Chunk:
    choices = (it | {"delta": change(it.get("delta") or {})} for it in chunk.get("choices") or [])
    return turns.with_items(chunk, "choices", list(choices))
