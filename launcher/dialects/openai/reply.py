"""Encodes reply events as chat completions, with every field that the server gave."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from launcher.chat import sse, turns
from launcher.chat.events import (
    CallArguments,
    CallStart,
    ChoiceEvent,
    ChoiceFields,
    Finish,
    Reasoning,
    ReplyEvent,
    ReplyFields,
    Text,
)
from launcher.chat.types import Json, Message
from launcher.dialects.base import Dialect, Encoder
from launcher.errors import ApiError

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(error: ApiError) -> Json:
    """Wraps OpenAI's error in llama-swap's envelope, which its users' scripts read."""
    default_type = "server_error" if error.status >= 500 else "invalid_request_error"
    detail = {
        "message": error.message,
        "type": _ERROR_TYPES.get(error.status, default_type),
        "param": error.param,
        "code": error.code,
    }
    return {"src": "llama-swap", "error": detail | error.details}


def stream_error(error: ApiError) -> bytes:
    return sse.frame(error_body(error)) + sse.DONE


DIALECT = Dialect(
    "openai",
    error_body,
    stream_error,
    # llama-server's own /completions ends with `stop`.
    re.compile(rb'data: ?\[DONE\]|"finish_reason" ?: ?"|"stop" ?: ?true|data: ?\{ ?"error"'),
    b": keep-alive\n\n",
)


class ChatEncoder(Encoder):
    """Writes one chunk for each list of events. Several attempts come out as one reply."""

    dialect = DIALECT

    def __init__(self) -> None:
        self._identity: Json = {}
        self._choices: defaultdict[int, _ChoiceWriter] = defaultdict(_ChoiceWriter)

    def feed(self, chunk: list[ReplyEvent]) -> bytes:
        return sse.frame(self._joined(chunk) | {"object": "chat.completion.chunk"})

    def finish(self) -> bytes:
        return sse.DONE

    def whole(self, events: list[ReplyEvent]) -> Json:
        reply = self._joined(events)
        was_streamed = sum(isinstance(event, ReplyFields) for event in events) > 1
        for choice in reply["choices"]:
            delta = choice.pop("delta")
            if was_streamed and delta.get("content") is None:  # That null only opens a stream.
                delta["content"] = ""
            choice["message"] = {"role": "assistant", "content": ""} | delta
            for call in turns.calls(delta):
                del call["index"]
        return reply | {"object": "chat.completion"}

    def _joined(self, events: list[ReplyEvent]) -> Json:
        fields: Json = {}
        by_choice: defaultdict[int, list[ChoiceEvent | ChoiceFields]] = defaultdict(list)
        for event in events:
            if isinstance(event, ReplyFields):
                fields |= event.fields
            elif isinstance(event, ChoiceEvent | ChoiceFields):
                by_choice[event.choice].append(event)
        if not self._identity:
            self._identity = {
                key: fields[key] for key in ("id", "created", "model") if key in fields
            }
        choices = [self._choices[index].write(index, it) for index, it in sorted(by_choice.items())]
        return {"choices": choices, **fields, **self._identity}


@dataclass
class _ChoiceWriter:
    has_role: bool = False
    calls: list[CallStart] = field(default_factory=list)

    def write(self, index: int, events: list[ChoiceEvent | ChoiceFields]) -> Json:
        choice: Json = {"finish_reason": None, "index": index}
        delta: Json = {}
        texts: defaultdict[str, list[str]] = defaultdict(list)
        arguments: defaultdict[int, list[str]] = defaultdict(list)  # These are by the call's index.
        announced = len(self.calls)
        for event in events:
            match event:
                case ChoiceFields():
                    choice |= event.fields
                    delta |= event.delta
                    for key in ("refusal", "reasoning"):  # Other servers stream these texts too.
                        if isinstance(piece := event.delta.get(key), str):
                            texts[key].append(piece)
                case Text(text):
                    texts["content"].append(text)
                case Reasoning(text):
                    texts[turns.REASONING].append(text)
                case CallStart():
                    arguments[len(self.calls)] = []
                    self.calls.append(event)
                case CallArguments(text=text):
                    arguments[len(self.calls) - 1].append(text)
                case Finish(reason):
                    is_legacy = reason == "tool_calls" and self._is_legacy
                    choice["finish_reason"] = "function_call" if is_legacy else reason
        if self.has_role:  # OpenAI's SDK would join two roles into one word.
            delta.pop("role", None)
        self.has_role |= "role" in delta
        delta |= {key: "".join(pieces) for key, pieces in texts.items()}
        calls = [self._call(at, "".join(it), at >= announced) for at, it in arguments.items()]
        if calls and self._is_legacy:
            delta["function_call"] = calls[0]["function"]
        elif calls:
            delta["tool_calls"] = calls
        return choice | {"delta": delta}

    @property
    def _is_legacy(self) -> bool:
        return bool(self.calls) and self.calls[0].kind == "legacy"

    def _call(self, index: int, arguments: str, is_new: bool) -> Json:
        start = self.calls[index]
        kind, key = ("custom", "input") if start.kind == "custom" else ("function", "arguments")
        if not is_new:
            return {"index": index, kind: {key: arguments}}
        body = {"name": start.name, key: arguments}
        return {"index": index, "id": start.id, "type": kind, kind: body, **start.extra}


def as_message(events: list[ReplyEvent]) -> Message:
    """Returns the first choice as the turn that a chat client would send back."""
    choices = ChatEncoder().whole(events)["choices"]
    return choices[0]["message"] if choices else {}
