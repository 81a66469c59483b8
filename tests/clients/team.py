"""Stands in front of the launcher, and has Claude Code share some reading among sub-agents.

Each request goes through the launcher to a real llama-server. Only the reply is replaced with the
script's, since no small model could drive Claude Code.
"""

import json
import re
import threading
import uuid

from tests.support.taps import Tap

READERS, STEPS = 4, 4
FINAL = "Every reader has reported."
_BRIEF = re.compile(r"You are reader (\d)")
_LONGEST_WAIT = 150


class Team:
    """Calls `swap` before each step of the main agent, and every other step of the sub-agents.

    There the sub-agents wait for each other. In between they run freely, so that a new request may
    meet one that is under way.
    """

    def __init__(self, folder, swap):
        self.folder, self.swap = folder, swap
        self.together = threading.Barrier(READERS, swap, _LONGEST_WAIT)
        self.failures = []
        for reader in range(READERS + 1):
            for step in range(STEPS):
                self.page(reader, step).write_text(f"Page {step} of reader {reader}. " * 60)

    def page(self, reader, step):
        return self.folder / f"page-{reader}-{step}.txt"

    def reply_to(self, request):
        """Returns the reply's blocks, once the request may be sent."""
        step = sum(turn["role"] == "assistant" for turn in request["messages"])
        if brief := _BRIEF.search(json.dumps(request["messages"][0])):
            if step % 2 == 0:
                self.together.wait()
            reader = int(brief[1])
            return [self._read(reader, step) if step < STEPS else _text(report_of(reader))]
        self.swap()
        if step == 0:
            return [self._read(READERS, step)]
        return [*map(_delegation, range(READERS))] if step == 1 else [_text(FINAL)]

    def _read(self, reader, step):
        return _call(f"read{reader}{step}", "Read", file_path=str(self.page(reader, step)))


def report_of(reader):
    return f"Reader {reader} has finished."


def _delegation(reader):
    brief = f"You are reader {reader}. Read your pages in order, and then report."
    return _call(
        f"agent{reader}", "Agent", description="Read pages", prompt=brief, run_in_background=False
    )


def _call(call_id, name, **arguments):
    block = {"type": "tool_use", "id": f"toolu_{call_id}", "name": name, "input": {}}
    return block, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}


def _text(words):
    return {"type": "text", "text": ""}, {"type": "text_delta", "text": words}


class Prompter(Tap):
    def do_POST(self):  # noqa: N802
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.partition("?")[0] != "/v1/messages":
            self.forward(raw)
            return
        team, request = self.server.team, json.loads(raw)
        self.server.seen.append(request)
        blocks = team.reply_to(request)
        real = self.server.behind.post(self.path, raw, dict(self.headers))
        if real.status != 200 or real.events[-1]["type"] != "message_stop":
            # It is kept from Claude Code, whose retries would fall out of step with the script.
            team.failures.append((real.status, real.text[-300:]))
        self.begin(200, "text/event-stream")
        for event in _events(request["model"], blocks):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


def _events(model, blocks):
    usage = {"input_tokens": 100, "output_tokens": 10}
    message = {"id": uuid.uuid4().hex, "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if blocks[-1][0]["type"] == "tool_use" else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}
