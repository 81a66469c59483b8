"""Installing from outside the checkout, and a `cmd` that downloads its own weights."""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import hub as stand_in
from tests.support import taps
from tests.support.harness import ROOT, Client, eventually, finish, free_port, run


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_into_a_clean_venv_and_serves_a_pulled_model(
    tmp_path, scripted, server, source
):
    def do(*command):
        options = {"capture_output": True, "text": True, "input": ""}
        done = subprocess.run(command, cwd=tmp_path, env=env, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        do(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    do(sys.executable, "-m", "venv", "--without-pip", "venv")
    do(sys.executable, "-m", "pip", "--python", "venv", "install", "--no-compile", requirement)

    env |= {f"XDG_{kind}_HOME": str(tmp_path) for kind in ("CONFIG", "CACHE", "DATA", "STATE")}
    env["PATH"] = f"{Path(server).parent}:{env['PATH']}"
    program, client = tmp_path / "venv/bin/llama-launcher", Client(free_port())
    serve = [program, "serve", "-listen", f"127.0.0.1:{client.port}"]
    with stand_in.serving() as hub:
        weights = Path(scripted("Installed.")).read_bytes()
        hub.repositories["org/m-GGUF"] = stand_in.Repository({"m-Q8_0.gguf": weights})
        env |= hub.env | {"HF_HOME": str(tmp_path / "hf"), "LLAMA_LAUNCHER_URL": client.url}
        with subprocess.Popen(serve, cwd=tmp_path, env=env) as process:
            try:
                eventually(client.is_up)
                do(program, "pull", "org/m-GGUF")
                assert do(program, "run", "m", "Hello") == "Installed.\n"
                assert "llamaswap_memory_total_bytes" in client.get("/metrics").text
            finally:
                process.terminate()
    do(program, "init", tmp_path)
    started = f"ExecStart={program} serve -config {tmp_path}/llama-launcher/config.yaml\n"
    assert started in do(program, "service", "print")
    do(tmp_path / "venv/bin/python", "-c", "import launcher.backends.install")


class Hub(taps.Tap):
    """Enough of Hugging Face for llama-server. It sends the file in 20 pieces, a second apart."""

    def forward(self, raw):
        data, name = self.server.weights, "m-Q4_K_M.gguf"
        stored = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}
        described = {
            "/refs": {"branches": [{"name": "main", "targetCommit": "a" * 40}]},
            "/tree/": [{"type": "file", "path": name, "size": len(data), "lfs": stored}],
            "/manifests/": {"ggufFile": {"rfilename": name}},
        }
        answers = {part: json.dumps(it).encode() for part, it in described.items()} | {name: data}
        body = next((answer for part, answer in answers.items() if part in self.path), b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        size = len(data) // 20 + 1
        for start in range(0, len(body) * (self.command == "GET"), size):
            self.wfile.write(body[start : start + size])
            time.sleep(body is data and self.server.pause(start))


@pytest.fixture
def downloading(launch, scripted, tmp_path):
    def start(binary, hub):
        hub.weights = Path(scripted("Downloaded.")).read_bytes()
        env = [
            f"MODEL_ENDPOINT={hub.url}/",
            f"HF_ENDPOINT={hub.url}/",
            f"LLAMA_CACHE={tmp_path}/hf",
        ]
        command = f"{binary} -hf org/repo --jinja -c 512 --port ${{PORT}}"
        return launch({"healthCheckTimeout": 15, "models": {"a": {"cmd": command, "env": env}}})

    return start


def test_a_download_shows_its_progress_and_outlasts_the_health_time_out(downloading, each_server):
    with taps.serving(Hub, 0, pause=lambda _: 1) as hub:
        launcher = downloading(each_server, hub)
        waiting = launcher.begin_chat("a")
        eventually(lambda: "downloading, 0." in run("ps", "-url", launcher.url).stdout)
        assert finish(waiting.getresponse()).said[1] == "Downloaded."
    assert "MB/s" in launcher.log


def test_a_download_that_has_stalled_does_not(downloading, server):
    with taps.serving(Hub, 0, pause=lambda start: 30 if start else 1) as hub:
        assert "health check timed out" in downloading(server, hub).chat("a").error
