"""A stand-in for a model's server, for faults and load. It is not recognised as llama-server.

A request steers it: `chunks`, `pause` and `work` (seconds of CPU) shape the reply, `size` pads each
chunk, and `die_after` kills the server in the middle of one. The header `X-Script` gives a stream
to replay instead, in pieces of `X-Piece` bytes, and with `X-Dies` the server dies at its end. The
fields of `reply` are added to a whole reply. Under `--chats`, it answers with proper chat
completions instead.
"""

import argparse
import json
import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import standin_replies

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--name", default="standin")
parser.add_argument("--slow-start", type=float, default=0)
parser.add_argument("--ignore-term", action="store_true")
parser.add_argument("--close-delimited", action="store_true")
parser.add_argument("--chats", action="store_true")
parser.add_argument("--one-at-a-time", action="store_true")
parser.add_argument("--endless", action="store_true", help="every reply, and every event")
parser.add_argument("--api-key")
parser.add_argument("--status", type=int, default=200, help="of every answer to a POST")
parser.add_argument("--holds", type=int, default=0, help="MiB of RAM")
parser.add_argument("--imitates-props", action="store_true", help="but has no /apply-template")
parser.add_argument("--never-streams", action="store_true")
parser.add_argument("--content-type", default="application/json", help="of every whole answer")
parser.add_argument("--health-pause", type=float, default=0)
parser.add_argument("--redirects", type=int, default=0, help="how many health checks, at first")
parser.add_argument("--grows", type=int, default=0, help="by MiB, at its first request")
options = parser.parse_args()
counts = {"active": 0, "peak": 0, "cancelled": 0, "written": 0, "checks": 0}
ballast = b"x" * (options.holds << 20)
growth = []
lock = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.path == "/props" and options.imitates_props:
            self.answer({"chat_template": "{{ messages }}", "total_slots": 1})
        elif self.path == "/health":
            counts["checks"] += 1
            time.sleep(options.health_pause)
            self.answer(self.identity(), 302 if counts["checks"] <= options.redirects else 200)
        else:
            self.answer(self.identity() | counts, 404 if self.path == "/props" else 200)

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(raw) if raw.startswith(b"{") else {}
        with lock:
            growth[:] = growth or [b"x" * (options.grows << 20)]
            counts["active"] += 1
            counts["peak"] = max(counts["peak"], counts["active"])
        try:
            if options.status != 200:
                self.answer({"error": {"message": f"{options.name} says no"}}, options.status)
            elif options.imitates_props and self.path == "/apply-template":
                self.answer({}, 404)
            elif options.endless:
                self.go_on("text/event-stream" if body.get("stream") else "application/json")
            elif body.get("stream") and not options.never_streams:
                self.stream(body)
            elif options.chats:
                self.answer(standin_replies.whole(options.name, body))
            else:
                busy_until = time.monotonic() + body.get("work", 0)
                while time.monotonic() < busy_until:
                    pass
                time.sleep(body.get("pause", 0))
                if "die_after" in body:
                    os._exit(3)
                self.answer(
                    self.identity() | {"raw": raw.decode("latin-1")} | body.get("reply", {})
                )
        except OSError:
            counts["cancelled"] += 1
        finally:
            with lock:
                counts["active"] -= 1

    def identity(self):
        return {
            "name": options.name,
            "pid": os.getpid(),
            "method": self.command,
            "path": self.path,
            "headers": dict(self.headers),
            "env": {k: v for k, v in os.environ.items() if k in ("GREETING", "NOTIFY_SOCKET")},
        }

    def answer(self, value, status=200):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", options.content_type)
        if status == 302:
            self.send_header("Location", "/loading")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Access-Control-Allow-Origin", "the server's own")
        self.send_header("Set-Cookie", "session=private")
        self.end_headers()
        self.wfile.write(data)

    def stream(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        if not options.close_delimited:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if script := self.headers.get("X-Script"):
            self.replay(json.loads(script).encode(), int(self.headers["X-Piece"]))
            return
        if options.chats:
            for event in standin_replies.events(options.name, body):
                self.send_piece(event)
                time.sleep(0.003)
            self.send_piece(b"")
            return
        for index in range(body.get("chunks", 3)):
            text = options.name + " " * body.get("size", 0)
            event = f"data: {json.dumps({'choices': [{'delta': {'content': text}}]})}\n\n".encode()
            if index == body.get("die_after"):
                self.send_piece(event[:20])
                print("fatal error: out of cheese", flush=True)
                os._exit(3)
            self.send_piece(event)
            counts["written"] += 1
            time.sleep(body.get("pause", 0))
        self.send_piece(b"data: [DONE]\n\n")
        self.send_piece(b"")
        self.close_connection = True

    def go_on(self, content_type):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        while True:
            self.wfile.write(b"x" * (1 << 20))

    def replay(self, script, size):
        for start in range(0, len(script), size):
            self.send_piece(script[start : start + size])
            time.sleep(0.001)
        if "X-Dies" in self.headers:
            os._exit(3)
        self.send_piece(b"")

    def send_piece(self, data):
        self.wfile.write(data if options.close_delimited else b"%x\r\n%s\r\n" % (len(data), data))


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def process_request(self, *connection):
        serve = self.process_request_thread if options.one_at_a_time else super().process_request
        serve(*connection)

    def handle_error(self, *_):
        pass  # a launcher that hangs up is no fault here


print("started with", *sys.argv[1:], flush=True)
if options.ignore_term:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
time.sleep(options.slow_start)
Server(("127.0.0.1", options.port), Handler).serve_forever()
