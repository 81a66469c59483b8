"""A model that reads page after page, until the agent has to compact. Its replies are scripted, but
each prompt is rendered and counted by a real llama-server, and refused as that server would.
"""

import contextlib
import json
import random
import re
import subprocess
import uuid
from dataclasses import dataclass

from demo.models import prepare
from tests.clients.script import FINAL, READERS, SHELLS, ScriptedModel
from tests.support import taps
from tests.support.harness import CHAT, Client, eventually, free_port

TASK = "Read every page, one after another."
# Each is one token. With its space it has under four characters, as a token of code does.
WORDS = "the red fox ran to an old oak by sea and sat on hill"
SUMMARY_TOKENS = 1500
ASKS_FOR_SUMMARY = re.compile("summar|compact", re.IGNORECASE)


@dataclass
class Step:
    kind: str  # This is "work", "summary", "overflow" or "title".
    tokens: int
    summary: int  # This is the number of the latest summary in the prompt, or 0.


def prose(tokens, seed):
    words = random.Random(seed).choices(WORDS.split(), k=tokens)
    return "\n".join(" ".join(words[at : at + 50]) for at in range(0, tokens, 50))


@contextlib.contextmanager
def counting(server, template):
    """Runs a server that has SmolLM2's tokenizer, since a scripted model's token is a byte."""
    client = Client(free_port())
    command = [server, "-m", prepare() / "smollm2-135m-q8_0.gguf", "--port", str(client.port)]
    command += ["--jinja", "--chat-template-file", template, "-c", "512", "-np", "1", "-t", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(client.is_up, within=60)
            yield client
        finally:
            process.kill()


def serving(counter, work, context, pages, page_tokens=2000):
    files = [work / f"page{number}.txt" for number in range(pages)]
    for number, file in enumerate(files):
        file.write_text(f"This is page {number}.\n{prose(page_tokens, number)}\n")
    return taps.serving(PageReader, counter.port, context=context, unread=files, steps=[])


def compactions(steps):
    """Counts the summaries with which the agent went back to work."""
    return len({step.summary for step in steps if step.kind == "work"} - {0})


class PageReader(ScriptedModel):
    def do_GET(self):  # noqa: N802
        real = self.server.behind.get(self.path)
        self.begin(real.status, "application/json")
        self.wfile.write(re.sub(r'(?<="n_ctx":)\d+', str(self.server.context), real.text).encode())

    def do_POST(self):  # noqa: N802
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != CHAT:
            self.forward(raw)
            return
        self.server.seen.append(request := json.loads(raw))
        prompt = self.server.behind.post("/apply-template", raw).json["prompt"]
        tokens = self.count(prompt)
        room = self.server.context - tokens
        kind = "overflow" if room <= 0 else self.kind_of(request)
        latest = max(map(int, re.findall(r"Summary number (\d+)", prompt)), default=0)
        self.server.steps.append(Step(kind, tokens, latest))
        if kind == "overflow":
            self.refuse(tokens)
            return
        message = self.reply(kind, request)
        length = self.count(message["content"] + json.dumps(message.get("tool_calls", "")))
        if length > (room := min(room, request.get("max_tokens") or room)):
            cut = message["content"][: len(message["content"]) * room // length]
            self.answer(request, {"role": "assistant", "content": cut}, (tokens, room), "length")
            return
        if "tool_calls" in message:
            self.server.unread.pop(0)
        self.answer(request, message, (tokens, length))

    def count(self, text):
        return len(self.server.behind.post("/tokenize", {"content": text}).json["tokens"])

    def refuse(self, tokens):
        limit = self.server.context
        words = f"request ({tokens} tokens) exceeds the available context size ({limit} tokens)"
        error = {"code": 400, "type": "exceed_context_size_error", "message": words}
        self.begin(400, "application/json")
        sizes = {"n_prompt_tokens": tokens, "n_ctx": limit}
        self.wfile.write(json.dumps({"error": error | sizes}).encode())

    def kind_of(self, request):
        last = json.dumps(request["messages"][-1])
        if not request.get("tools"):
            return "summary" if ASKS_FOR_SUMMARY.search(last) else "title"
        # Claude Code and Kimi Code keep their tools in the request for a summary.
        return "summary" if re.search("(create|write) a [^.]*summary", last, re.I) else "work"

    def reply(self, kind, request):
        if kind == "summary":
            number = sum(step.kind == "summary" for step in self.server.steps)
            text = f"Summary number {number}. {prose(SUMMARY_TOKENS, -number)}"
            if "<summary>" in json.dumps(request["messages"][-1]):
                text = f"<summary>{text}</summary>"
            return {"role": "assistant", "content": text}
        if kind == "title" or not self.server.unread:
            return {"role": "assistant", "content": "Pages" if kind == "title" else FINAL}
        functions = {it["function"]["name"]: it["function"] for it in request["tools"]}
        name, path = (
            next(it for it in (*READERS, *SHELLS) if it in functions),
            self.server.unread[0],
        )
        parameter = functions[name]["parameters"]["required"][0]
        arguments = json.dumps({parameter: f"cat {path}" if name in SHELLS else str(path)})
        function = {"name": name, "arguments": arguments}
        call = {"index": 0, "id": uuid.uuid4().hex, "type": "function", "function": function}
        return {"role": "assistant", "content": "On to the next page.", "tool_calls": [call]}
