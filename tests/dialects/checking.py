"""Puts a server's reply through an encoder, and holds the result to the official SDKs' types."""

import json

import anthropic
import ollama
import openai
from pydantic import TypeAdapter

from launcher.chat import sse
from tests.dialects.samples import FUNCTION, translate
from tests.support.harness import HELLO
from tests.support.replies import Passage

MESSAGES, RESPONSES, OLLAMA = "/v1/messages", "/v1/responses", "/api/chat"
_TOOLS = [FUNCTION, {"type": "custom", "name": "patch"}]
_REQUESTS = {
    MESSAGES: {"messages": HELLO},
    RESPONSES: {"input": "Hello", "tools": _TOOLS},
    OLLAMA: {"messages": HELLO},
    "/api/generate": {"prompt": "Hello"},
}
TRANSLATED = list(_REQUESTS)
_WHOLE = {
    MESSAGES: anthropic.types.Message,
    RESPONSES: openai.types.responses.Response,
    OLLAMA: ollama.ChatResponse,
    "/api/generate": ollama.GenerateResponse,
}
_EVENTS = {
    MESSAGES: TypeAdapter(anthropic.types.RawMessageStreamEvent | anthropic.types.ErrorResponse),
    RESPONSES: TypeAdapter(openai.types.responses.ResponseStreamEvent),
}


def encoder(route):
    return translate(route, {"model": "m", **_REQUESTS[route]}).encoder


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def fragment(arguments, name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def events(route, data):
    if route not in _EVENTS:
        lines = [json.loads(line) for line in data.splitlines()]
        for line in lines:
            _WHOLE[route].model_validate(line, strict=True)
        return lines
    found = []
    for name, text in sse.parse(data):
        found.append(json.loads(text))
        assert _EVENTS[route].validate_python(found[-1], strict=True).type == name
    return found


def streamed(route, chunks):
    lines = encoder(route)
    data = b"".join(map(lines.feed, Passage().run(chunks)))
    return events(route, data + lines.finish())


def whole(route, chunks):
    answer = encoder(route).whole(Passage().events(chunks))
    _WHOLE[route].model_validate(answer, strict=True)
    return answer


def heard(route, chunks, stream):
    """What a client makes of the reply: (reasoning, text, [(name, arguments)], why it ended)."""
    found = streamed(route, chunks) if stream else [whole(route, chunks)]
    return {MESSAGES: _of_messages, RESPONSES: _of_responses, OLLAMA: _of_ollama}[route](found)


def _of_messages(found):
    blocks, last = found[0].get("content", []), found[0]
    for event in found[1:]:
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            key = list(event["delta"])[-1]
            blocks[-1][key] = blocks[-1].get(key, "") + event["delta"][key]
        elif event["type"] == "message_delta":
            last = event["delta"]
    calls = [
        (it["name"], json.loads(it.get("partial_json", "null")) or it["input"])
        for it in blocks
        if it["type"] == "tool_use"
    ]
    return _joined(blocks, "thinking"), _joined(blocks, "text"), calls, last["stop_reason"]


def _of_responses(found):
    response = found[-1].get("response", found[-1])
    output = response["output"]
    if len(found) > 1:
        assert [it["item"] for it in found if it["type"].endswith("output_item.done")] == output
    thought, said = (
        _joined([it["content"][0] for it in output if it["type"] == kind], "text")
        for kind in ("reasoning", "message")
    )
    calls = [(it["name"], json.loads(it["arguments"])) for it in output if "arguments" in it]
    return thought, said, calls, (response["incomplete_details"] or {}).get("reason")


def _of_ollama(found):
    messages = [line["message"] for line in found]
    functions = [call["function"] for it in messages for call in it.get("tool_calls", [])]
    calls = [(it["name"], it["arguments"]) for it in functions]
    texts = _joined(messages, "thinking"), _joined(messages, "content")
    return *texts, calls, found[-1]["done_reason"]


def _joined(holders, key):
    return "".join(it.get(key, "") for it in holders)
