"""A stand-in for servers that draw, speak and rank, and for a chat whose pace a test sets.

Each answer is made from its request, so a test can tell that the request arrived whole. A chat
repeats its last message a line at a time, and waits at a line "[wait]" until a POST to /go-on.
It dies at "[die]", and ends its stream with no finish at "[vanish]".
"""

import base64
import io
import json
import os
import sys
import threading
import wave
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

VOICES = {"ada": 1, "bob": 2}  # Each speaks for this many seconds.
go_on = threading.Semaphore(0)


def drawing(width, height):
    Image.new("RGB", (int(width), int(height)), "teal").save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def silence(seconds):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(32_000 * seconds))
    return file.getvalue()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.answer({"voices": [*VOICES]}, 404 if self.path == "/props" else 200)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        match self.path:
            case "/go-on":
                go_on.release()
                self.answer({})
            case "/v1/chat/completions":
                self.repeat(body["messages"][-1]["content"])
            case "/v1/images/generations":
                self.answer({"data": [{"b64_json": drawing(*body["size"].split("x"))}]})
            case "/sdapi/v1/txt2img":
                self.answer({"images": [drawing(body["width"], body["steps"])]})
            case "/v1/audio/speech" if body.get("voice") in VOICES:
                self.begin(200, "audio/wav")
                self.wfile.write(silence(VOICES[body["voice"]]))
            case "/v1/audio/speech":
                self.answer({"error": {"message": "no such voice"}}, 400)
            case "/v1/rerank":
                scores = enumerate(it.count(body["query"]) for it in body["documents"])
                self.answer(
                    {"results": [{"index": at, "relevance_score": it} for at, it in scores]}
                )

    def repeat(self, text):
        self.begin(200, "text/event-stream")
        for line in text.splitlines(keepends=True):
            match line.strip():
                case "[wait]":
                    go_on.acquire()
                case "[die]":
                    os._exit(3)
                case "[vanish]":
                    return
                case _:
                    self.send_choice({"delta": {"content": line}})
        self.send_choice({"delta": {}, "finish_reason": "stop"})
        self.wfile.write(b"data: [DONE]\n\n")

    def send_choice(self, choice):
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

    def answer(self, value, status=200):
        self.begin(status, "application/json")
        self.wfile.write(json.dumps(value).encode())

    def begin(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()


def entry(**keys):
    return {"cmd": f"{sys.executable} {__file__} ${{PORT}}", **keys}


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
