"""Runs a real llama-server behind a tap that gives its `/slots` routes the fault in a file.

faulty_slots.py FAULT_FILE llama-server ARGUMENTS...
"""

import json
import os
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.support.harness import Client, eventually, free_port
from tests.support.taps import Tap

fault_file, *command = sys.argv[1:]


class Faulty(Tap):
    def forward(self, raw):
        action = self.path.partition("action=")[2]
        with Path(f"{fault_file}.calls").open("a") as calls:
            calls.write(action and f"{action}\n")
        match Path(fault_file).read_text().split():
            case [at, "hangs"] if at == action:
                threading.Event().wait()
            case [at, "dies"] if at == action:
                os._exit(1)
            case [at, "pretends"] if at == action:  # as when the disk fills, or the model is hybrid
                self.say(200, dict.fromkeys(("n_saved", "n_written", "n_restored"), 9999))
            case [at, status] if at == action:
                self.say(int(status), {"error": {"message": "not with multimodal"}})
            case _:
                super().forward(raw)

    def say(self, status, value):
        self.begin(status, "application/json")
        self.wfile.write(json.dumps(value).encode())


at = command.index("--port") + 1
port, command[at] = int(command[at]), str(behind := free_port() + 3)
subprocess.Popen(command)
eventually(Client(behind).is_up)
with ThreadingHTTPServer(("127.0.0.1", port), Faulty) as server:
    vars(server).update(seen=[], behind=Client(behind))
    server.serve_forever()
