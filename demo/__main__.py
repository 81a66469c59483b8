"""Gets a llama-server and a small real model, then serves configs/demo.yaml."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from demo import models
from launcher.backends import builds

ROOT = Path(__file__).parents[1]
LAUNCHER = [sys.executable, "-m", "launcher"]


def find_or_install_server() -> None:
    if not builds.discover(None):
        os.environ["XDG_DATA_HOME"] = str(models.CACHE / "data")
    if not builds.discover(None):
        kind = "metal" if sys.platform == "darwin" and os.uname().machine == "arm64" else "cpu"
        environment = os.environ | {"XDG_CACHE_HOME": str(models.CACHE)}
        if subprocess.run([*LAUNCHER, "backend", "install", kind], env=environment).returncode:
            sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-listen", default="127.0.0.1:8080")
    address = parser.parse_args().listen
    find_or_install_server()
    models.prepare()

    question = {"role": "user", "content": "What is the capital of France?"}
    body = json.dumps({"model": "smol", "messages": [question]})
    print("\nTry this in another terminal, then again with smol-q8 to see a swap:\n")
    print(f"  curl http://{address}/v1/chat/completions -d '{body}'\n", flush=True)
    config = str(ROOT / "configs" / "demo.yaml")
    os.execv(sys.executable, [*LAUNCHER, "serve", "-config", config, "-listen", address])


main()
