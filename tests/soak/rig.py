"""The launcher under soak: its config, and what can be seen of it from outside."""

import contextlib
import re
import uuid
from dataclasses import dataclass

import psutil

from tests.support.harness import ROOT, Launcher, is_alive, standin
from tests.support.scripted_gguf import write_scripted_gguf


@dataclass(frozen=True)
class RealModel:
    pieces: tuple
    shape: dict

    @property
    def reply(self):
        return "".join(self.pieces)


REAL = {
    name: RealModel(("I am", f" the {name}", " one."), shape)
    for name, shape in (
        ("real", {}),
        ("window", {"sliding_window": 128}),
        ("hybrid", {"hybrid": True}),
    )
}
UNTOUCHED = "plain"
STANDINS = (UNTOUCHED, "one", "two")
MODELS = (*REAL, *STANDINS)
MAX_SIZE = 8 << 20  # It holds a few dozen prompts, and the clients have a hundred.
CLIENT_TIMEOUT = 3
_MARK = "SOAK_MARK"


class Rig:
    def __init__(self, folder, server):
        self.folder, self.server, self.mark = folder, server, uuid.uuid4().hex
        self.database = folder / "activity.sqlite"
        self.cache = folder / "cache"
        self.cache.mkdir()
        self.prompts = self.cache / "llama-launcher/prompts"
        self.out_of_reach = set()  # The soak took these temporary files away with their folder.
        self.point_cache_at(self.cache)
        template = (ROOT / "tests/templates/tools.jinja").read_text()
        for name, model in REAL.items():
            write_scripted_gguf(folder / f"{name}.gguf", model.pieces, template, **model.shape)

    def point_cache_at(self, target):
        (self.folder / "link").symlink_to(target)
        (self.folder / "link").replace(self.folder / "CACHE")

    def config(self, **revisions):
        """Three of the six fit at once. A model restarts when its revision changes."""
        models = {name: standin(name, "--chats", translate=name != UNTOUCHED) for name in STANDINS}
        for name in REAL:
            # The default slots share a context that cannot hold four long prompts.
            slots = "-np 2" if revisions.get(name, 0) % 2 else ""
            # With no store to keep its slots apart, 9222 aborts by itself on a shared small window.
            slots = slots or ("--swa-full" if name == "window" else "")
            models[name] = {"model": f"{name}.gguf", "flags": f"--jinja -c 4096 -t 1 {slots}"}
        for name, model in models.items():
            model |= {"capacities": {"seats": 1}, "env": [f"REVISION={revisions.get(name, 0)}"]}
        return {
            "models": models,
            "routing": {
                "router": {"use": "capacity", "settings": {"capacity": {"pools": {"seats": 3}}}}
            },
            "backends": {"cpu": {"binary": self.server}},
            "backend": "cpu",
            "store": {"path": str(self.database)},
            "promptCache": {"minTokens": 64, "timeout": 2, "maxSize": MAX_SIZE},
            "logLevel": "info",
            "logToStdout": "both",  # An abort during a stop shows only in a server's output.
            "maxWait": 1,
            "linger": 0.05,
            "unloadTimeout": 1,
            "healthCheckTimeout": 15,
            "hangTimeout": 2,
            "clientTimeout": CLIENT_TIMEOUT,
        }

    def start(self, **options):
        env = {_MARK: self.mark}
        self.launcher = Launcher(self.folder, self.config(), env=env, piped=True, **options)
        self.process = psutil.Process(self.launcher.process.pid)
        return self.launcher

    def saved_prompts(self):
        return sorted(self.prompts.glob("v*/*/*.slot"))

    def stored_bytes(self):
        return self.launcher.get("/api/cache").json["bytes"]

    def temporary_files(self):
        return {*self.prompts.glob("exchange/*"), *self.prompts.glob("v*/*/*.part")}

    def marked_processes(self):
        """Every process that any of its launchers has started, whoever its parent now is."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == self.mark and is_alive(process.pid):
                    found.append(process)
        return found

    def holdings(self):
        """What the launcher has, which must be the same whenever it is at rest."""
        metrics = self.launcher.get("/metrics").text
        statuses = self.launcher.get("/api/status").json["models"]
        return {
            "requests": len(self.launcher.in_flight()),
            "leases": sum(it["running"] + it["waiting"] for it in statuses),
            "processes": len(self.marked_processes()),
            "tasks": int(float(re.search(r"^process_asyncio_tasks (.+)", metrics, re.M)[1])),
            "descriptors": int(float(re.search(r"^process_open_fds (.+)", metrics, re.M)[1])),
        }
