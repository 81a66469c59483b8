"""The launcher under soak: its config, and what can be seen of it from outside."""

import contextlib
import re
import uuid

import psutil

from tests.support.harness import ROOT, Launcher, is_alive, standin
from tests.support.scripted_gguf import write_scripted_gguf

REAL, UNTOUCHED = "real", "plain"
MODELS = (REAL, UNTOUCHED, "one", "two")
REAL_REPLY = "I am the real one."
CLIENT_TIMEOUT = 3
_MARK = "SOAK_MARK"


class Rig:
    def __init__(self, folder, server):
        self.folder, self.server, self.mark = folder, server, uuid.uuid4().hex
        self.database = folder / "activity.sqlite"
        self.cache = folder / "cache"
        self.cache.mkdir()
        self.point_cache_at(self.cache)
        template = (ROOT / "tests/templates/tools.jinja").read_text()
        write_scripted_gguf(folder / "real.gguf", ["I am", " the real", " one."], template)

    def point_cache_at(self, target):
        (self.folder / "link").symlink_to(target)
        (self.folder / "link").replace(self.folder / "CACHE")

    def config(self, **revisions):
        """Two of the four fit at once. A model restarts when its revision changes."""
        models = {
            name: standin(name, "--chats", translate=name != UNTOUCHED) for name in MODELS[1:]
        }
        models[REAL] = {"model": "real.gguf", "flags": "--jinja -c 8192 -t 1 -np 2"}
        for name, model in models.items():
            model |= {"capacities": {"seats": 1}, "env": [f"REVISION={revisions.get(name, 0)}"]}
        return {
            "models": models,
            "routing": {
                "router": {"use": "capacity", "settings": {"capacity": {"pools": {"seats": 2}}}}
            },
            "backends": {"cpu": {"binary": self.server}},
            "backend": "cpu",
            "store": {"path": str(self.database)},
            "promptCache": {"minTokens": 64, "timeout": 2},
            "logLevel": "info",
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
