"""A request in each dialect, and a strict reading of its reply. A malformed one raises."""

import json
from dataclasses import dataclass

from tests.support.conversations import answer, system, user

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
OLLAMA_CHAT, OLLAMA_GENERATE = "/api/chat", "/api/generate"
ROUTES = (CHAT, MESSAGES, RESPONSES, OLLAMA_CHAT, OLLAMA_GENERATE)
_OPENING_FIELDS = {MESSAGES: "system", RESPONSES: "instructions", OLLAMA_GENERATE: "system"}


@dataclass
class Reply:
    text: str = ""
    error: str = ""


def request(route, model, texts, streams, opening=""):
    """`texts` are the user's and the model's in turn, and `opening` is the system prompt."""
    turns, whole = [(user, answer)[at % 2](it) for at, it in enumerate(texts)], "\n".join(texts)
    own = {
        MESSAGES: {"messages": turns, "max_tokens": 100},
        # On a full disk, stored responses fill 64 MiB by design, which would hide a leak.
        RESPONSES: {"input": turns if texts[1:] else whole, "store": len(opening + whole) < 1000},
        OLLAMA_GENERATE: {"prompt": whole},
    }.get(route, {"messages": [system(opening), *turns] if opening else turns})
    if opening and route in _OPENING_FIELDS:
        own[_OPENING_FIELDS[route]] = opening
    return {"model": model, "stream": streams, **own}


def read(route, status, streams, body):
    if status != 200:
        return _error(route, json.loads(body))
    if route in (OLLAMA_CHAT, OLLAMA_GENERATE):
        *pieces, last = map(json.loads, body.splitlines())
        if "error" in last:
            return _error(route, last)
        assert last["done"]
        said = (
            it["message"]["content"] if "message" in it else it["response"]
            for it in [*pieces, last]
        )
        return Reply("".join(said))
    if not streams:
        return Reply(_whole(route, json.loads(body)))
    assert body.endswith("\n\n")
    lines = [line[6:] for line in body.splitlines() if line.startswith("data: ")]
    if route == CHAT:
        assert lines.pop() == "[DONE]"
    return _streamed(route, [*map(json.loads, lines)])


def _whole(route, reply):
    if route == CHAT:
        assert reply["choices"][0]["finish_reason"] == "stop"
        return reply["choices"][0]["message"]["content"]
    if route == MESSAGES:
        assert reply["stop_reason"] == "end_turn"
        return reply["content"][0]["text"]
    assert reply["status"] == "completed"
    return reply["output"][0]["content"][0]["text"]


def _streamed(route, events):
    last = events[-1]
    if route == RESPONSES and last["type"] == "response.failed":
        return _error(CHAT, last["response"])
    if last.get("error"):
        return _error(route, last)
    if route == CHAT:
        choices = [choice for event in events for choice in event["choices"]]
        assert choices[-1]["finish_reason"] == "stop"
        return Reply("".join(choice["delta"].get("content") or "" for choice in choices))
    if route == MESSAGES:
        assert last["type"] == "message_stop"
        deltas = (it["delta"] for it in events if it["type"] == "content_block_delta")
        return Reply("".join(delta["text"] for delta in deltas))
    assert last["type"] == "response.completed"
    return Reply("".join(it["delta"] for it in events if it["type"].endswith("output_text.delta")))


def _error(route, body):
    error = body["error"]
    if route == MESSAGES:
        assert (body["type"], bool(error["type"])) == ("error", True)
    message = error if route in (OLLAMA_CHAT, OLLAMA_GENERATE) else error["message"]
    assert message and isinstance(message, str)
    return Reply(error=message)
