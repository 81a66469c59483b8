"""Plays llama-server and the drivers of a machine from machines.py.

machine_standin.py ROOT (--list-devices | -m FILE --port N [--device NAME] [--takes MIB])
"""

import argparse
import json
import os
import runpy
import signal
import sys
from pathlib import Path

_FDINFO = {
    "amdgpu": "drm-memory-vram:\t{vram} KiB\ndrm-memory-gtt: \t{gtt} KiB\ndrm-memory-cpu: \t0 KiB",
    "xe": "drm-resident-system:\t0\ndrm-total-vram0:\t{vram} KiB\ndrm-resident-vram0:\t{vram} KiB",
    "i915": "drm-total-system0:\t{gtt} KiB\ndrm-resident-system0:\t{gtt} KiB",
}


def described(root):
    return json.loads((root / "machine.json").read_text())


def users(root):
    return [json.loads(it.read_text()) for it in root.glob("users/*.json")]


def publish(root):
    for address in described(root)["cards"]:
        for region in ("vram", "gtt"):
            used = sum(it[region] for it in users(root) if it["address"] == address)
            device = root / "sys/bus/pci/devices" / address
            _replace(device / f"mem_info_{region}_used", f"{used << 20}\n")


def take(root, pid, address, mib):
    card = described(root)["cards"][address]
    region, used = "gtt" if card.get("is_apu") else "vram", users(root)
    free = card.get(region, mib) - sum(it[region] for it in used if it["address"] == address)
    if mib > free:
        sys.exit("ggml_backend_alloc_buffer: out of memory")
    user = {"pid": pid, "address": address, "vram": 0, "gtt": 0, region: mib}
    for folder in ("fd", "fdinfo"):
        (root / f"proc/{pid}/{folder}").mkdir(parents=True)
    for descriptor in (5, 6):  # One is a duplicate of the other.
        is_nvidia = card["driver"] == "nvidia"
        (root / f"proc/{pid}/fd/{descriptor}").symlink_to(
            "/dev/nvidia0" if is_nvidia else "/dev/dri/renderD128"
        )
        sizes = _FDINFO.get(card["driver"], "").format(
            vram=user["vram"] << 10, gtt=user["gtt"] << 10
        )
        identity = f"drm-driver:\t{card['driver']}\ndrm-client-id:\t{pid}\ndrm-pdev:\t{address}"
        (root / f"proc/{pid}/fdinfo/{descriptor}").write_text(f"pos:\t0\n{identity}\n{sizes}\n")
    _replace(root / f"users/{pid}.json", json.dumps(user))
    publish(root)


def _replace(path, text):
    (part := path.with_suffix(f".{os.getpid()}")).write_text(text)
    part.replace(path)


def _devices(root):
    devices = described(root)["devices"]
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        cuda = [it for it in devices if it[0].startswith("CUDA")]
        by_word = {str(n): it for n, it in enumerate(cuda)} | {
            f"GPU-{it[3][5:7] * 4}": it for it in cuda
        }
        shown = [[f"CUDA{n}", *by_word[word][1:]] for n, word in enumerate(visible.split(","))]
        devices = shown + [it for it in devices if it not in cuda]
    return {name: rest for name, *rest in devices}


def _leave(root):
    (root / f"users/{os.getpid()}.json").unlink(missing_ok=True)
    for link in root.glob(f"proc/{os.getpid()}/fd/*"):
        link.unlink()
    publish(root)
    sys.exit()


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
    parser.add_argument("root", type=Path)
    parser.add_argument("--list-devices", action="store_true")
    for flag in ("--device", "--port", "-m", "--takes"):
        parser.add_argument(flag)
    options, _ = parser.parse_known_args()
    root, devices = options.root, _devices(options.root)
    named = options.device.split(",") if options.device else [*devices]
    if options.list_devices:
        with (root / "listings").open("a") as count:
            count.write(".")
        for name, (description, total, _) in devices.items():
            print(f"  {name}: {description} ({total} MiB, {total} MiB free)")
    elif options.takes:
        take(root, os.getpid(), devices[named[0]][2], int(options.takes))
        signal.signal(signal.SIGTERM, lambda *_: _leave(root))
        sys.argv[1:] = ["--port", options.port]
        runpy.run_path(str(Path(__file__).with_name("standin.py")))
    elif options.m:
        for name in named:
            address = (
                devices[name][2] if described(root).get("gives_addresses", True) else "unknown id"
            )
            print(
                f"using device {name} ({devices[name][0]}) ({address}) - 1 MiB free",
                file=sys.stderr,
            )
        sys.exit("key not found in model: llama.context_length")


if __name__ == "__main__":
    main()
