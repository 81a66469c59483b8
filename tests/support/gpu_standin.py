"""A stand-in for llama-server on a GPU of 10,000 MiB, whose driver is slow to free memory.

gpu_standin.py FOLDER (--list-devices | --takes MIB [--peak MIB] --port N ...)

Each file in FOLDER is a user of the GPU, and holds the MiB that it has.
"""

import argparse
import runpy
import signal
import sys
import time
from pathlib import Path

TOTAL, FREED_AFTER = 10_000, 0.5
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("folder", type=Path)
parser.add_argument("--list-devices", action="store_true")
parser.add_argument("--takes", type=int)
parser.add_argument("--peak", type=int, default=0)
parser.add_argument("--port")
options, _ = parser.parse_known_args()


def is_held(user):
    return user.suffix != ".gone" or time.time() < user.stat().st_ctime + FREED_AFTER


free = TOTAL - sum(int(user.read_text()) for user in options.folder.iterdir() if is_held(user))
if options.list_devices:
    print(f"Available devices:\n  SYCL0: A card ({TOTAL} MiB, {free} MiB free)")
    sys.exit()
if max(options.takes, options.peak) > free:
    sys.exit("ggml_backend_alloc_buffer: out of memory")

own = options.folder / options.port
own.write_text(str(options.takes))
signal.signal(signal.SIGTERM, lambda *_: own.rename(f"{own}-{time.time()}.gone") and sys.exit())
sys.argv[1:] = ["--port", options.port]
runpy.run_path(str(Path(__file__).with_name("standin.py")))
