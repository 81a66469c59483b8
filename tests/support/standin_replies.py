"""What a stand-in says under `--chats`: words that tell which server answered which request."""

import json

FLOOD = "Say more than any socket holds."


def words_for(name, text):
    if text == FLOOD:
        return ["x" * 50_000] * 400
    return [name, " heard ", text[-20:], *[" and"] * 5, f" counted {len(text)}."]


def whole(name, request):
    message = {"role": "assistant", "content": "".join(_words(name, request))}
    return {"id": "1", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


def events(name, request):
    deltas = [{"content": word} for word in _words(name, request)]
    for delta in [*deltas, {}]:
        choice = {"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}
        yield f"data: {json.dumps({'id': '1', 'choices': [choice]})}\n\n".encode()
    yield b"data: [DONE]\n\n"


def _words(name, request):
    content = request["messages"][-1]["content"]
    return words_for(name, content if isinstance(content, str) else content[0]["text"])
