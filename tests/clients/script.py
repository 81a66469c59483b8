"""Stands behind the launcher. It has the real llama-server render what the launcher sent, and then
answers from a script, since no small model could drive these agents.
"""

import json

from tests.support.harness import CHAT
from tests.support.taps import Tap

THOUGHT, WORDS, FINAL = "I had better look first.", "Opening the notes now.", "The loop is closed."
EDITED = "This line was edited."
READERS = ("Read", "read", "ReadFile")
SHELLS = ("exec_command", "shell_command")


class ScriptedModel(Tap):
    def do_POST(self):  # noqa: N802
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != CHAT:
            self.forward(raw)
            return
        rendered = self.server.behind.post("/apply-template", raw)
        self.server.seen.append(rendered)
        request = json.loads(raw)
        self.answer(request, self.script(request, rendered.text))

    def answer(self, request, message, tokens=(100, 10), reason=None):
        reason = reason or ("tool_calls" if "tool_calls" in message else "stop")
        asked, said = tokens
        usage = {"prompt_tokens": asked, "completion_tokens": said, "total_tokens": asked + said}
        reply = {"id": "chatcmpl-1", "created": 1, "model": "m", "usage": usage}
        if not request.get("stream"):
            self.begin(200, "application/json")
            choice = {"index": 0, "message": message, "finish_reason": reason}
            self.wfile.write(json.dumps(reply | {"choices": [choice]}).encode())
            return
        self.begin(200, "text/event-stream")
        deltas = [({key: value}, None) for key, value in message.items()] + [({}, reason)]
        for delta, finish in deltas:
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            self.wfile.write(f"data: {json.dumps(reply | {'choices': choices})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def script(self, request, prompt):
        functions = {it["function"]["name"]: it["function"] for it in request.get("tools", [])}
        name = next((it for it in (*READERS, *SHELLS) if it in functions), None)
        if not functions and "entire content" in prompt:  # aider asks for whole files
            return {"role": "assistant", "content": f"{FINAL}\n\nnotes.txt\n```\n{EDITED}\n```\n"}
        if name is None or any(turn["role"] == "tool" for turn in request["messages"]):
            return {"role": "assistant", "content": FINAL}
        path = str(self.server.notes)
        arguments = {
            functions[name]["parameters"]["required"][0]: f"cat {path}" if name in SHELLS else path
        }
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {
            "index": 0,
            "id": "Zq3mW8kTn5RbV1xYc7LdH2pFs9GjA4eU",
            "type": "function",
            "function": function,
        }
        return {
            "role": "assistant",
            "reasoning_content": THOUGHT,
            "content": WORDS,
            "tool_calls": [call],
        }
