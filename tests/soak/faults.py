"""What goes wrong during the soak. Every kind comes once in each round, in a seeded order."""

import contextlib
import itertools
import os
import sqlite3
import threading
import time
from collections import Counter
from pathlib import Path
from random import Random

import psutil

from tests.soak.rig import MODELS, UNTOUCHED
from tests.support.conversations import user
from tests.support.standin_replies import FLOOD

_REPLACED_WITHIN = 60


class Faults:
    def __init__(self, rig, random):
        self.counts = Counter()
        self.problems = []
        self.store_sizes = []  # One is taken after each fault.
        self._rig, self._random = rig, random
        self._order = Random(random.random())  # the other's draws depend on what is running
        self._revisions = {}
        self._done = threading.Event()
        self._round = []

    def run(self):
        """Until `stop`, but it ends the round that it is in."""
        while self._round or not self._done.is_set():
            self._round = self._round or self._order.sample(KINDS, len(KINDS))
            fault = self._round.pop()
            self._pause(0.3, 1.5)
            with contextlib.suppress(psutil.NoSuchProcess, _NoVictimError):
                fault(self)
                self.counts[fault.__name__] += 1
            self.store_sizes.append(self._rig.stored_bytes())
        self._done.clear()

    def stop(self):
        self._done.set()

    def kill_a_server(self):
        self._server().kill()

    def kill_a_keeper(self):
        self._server(its_keeper=True).kill()

    def freeze_a_server(self):
        self._server().suspend()
        self._pause(4, 5)  # so that no other fault ends it before the launcher does

    def freeze_a_server_in_mid_reply(self):
        """Any other frozen server may be swapped out, and so prove nothing about hangTimeout."""
        link = self._rig.launcher.begin_chat(UNTOUCHED, messages=[user(FLOOD)], stream=True)
        with contextlib.closing(link):
            lines = link.getresponse()
            if not any(b'"content"' in line for line in lines):
                raise _NoVictimError
            for process in self._rig.process.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    if UNTOUCHED in process.cmdline():
                        process.suspend()
            deadline = time.monotonic() + _REPLACED_WITHIN  # its pings would go on for ever
            in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, lines)
            if not any(b"stopped answering" in line for line in in_time):
                self.problems.append("a frozen server's reply was not ended for that reason")

    def freeze_a_server_briefly(self):
        server = self._server()
        server.suspend()
        self._pause(0.1, 1)
        server.resume()

    def unload_a_model(self):
        model = self._random.choice(MODELS)
        assert self._rig.launcher.post(f"/api/models/unload/{model}").status == 200

    def reload_a_good_config(self):
        self._revisions[self._random.choice(MODELS)] = self._random.getrandbits(32)
        assert self._reload(self._rig.config(**self._revisions)) == 200

    def reload_a_bad_config(self):
        assert self._reload(self._random.choice(["models: {a: [", "maxWait: soon"])) == 400

    def take_the_cache_away(self):
        """A file takes the folder's place, since root would ignore any permissions."""
        self._rig.point_cache_at(self._rig.folder / "real.gguf")
        self._pause(1, 3)
        self._rig.out_of_reach |= self._rig.temporary_files()
        self._rig.point_cache_at(self._rig.cache)

    def spoil_saved_prompts(self):
        """A third of them, or their labels, are deleted, cut short or changed in one bit."""
        if not (files := self._rig.saved_prompts()):
            raise _NoVictimError
        for file in self._random.sample(files, len(files) // 3 + 1):
            victim = self._random.choice([file, file, file.with_suffix(".label")])
            with contextlib.suppress(FileNotFoundError):
                self._random.choice([_delete, _cut_short, _flip_a_bit])(victim, self._random)

    def lock_the_database(self):
        with contextlib.closing(sqlite3.connect(self._rig.database, timeout=30)) as db:
            db.execute("BEGIN EXCLUSIVE")
            self._pause(2.5, 3.5)

    def fill_the_disk(self):
        """Every write to a file fails, as it does for the servers that start meanwhile."""
        process = self._rig.process
        limits, before = process.rlimit(psutil.RLIMIT_FSIZE), _empty_openmp_files()
        process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
        self._pause(1, 2)
        for each in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.rlimit(psutil.RLIMIT_FSIZE, limits)
        self._pause(0.2, 0.3)
        for file in _empty_openmp_files() - before:
            file.unlink(missing_ok=True)

    def _reload(self, config):
        self._rig.launcher.write_config(config)
        return self._rig.launcher.post("/api/reload").status

    def _server(self, its_keeper=False):
        pairs = [
            (it, keeper) for keeper in self._rig.process.children() for it in keeper.children()
        ]
        if not pairs:
            raise _NoVictimError
        return self._random.choice(pairs)[its_keeper]

    def _pause(self, least, most):
        time.sleep(self._random.uniform(least, most))


def _delete(file, random):
    file.unlink()


def _cut_short(file, random):
    os.truncate(file, random.randint(0, file.stat().st_size // 2))


def _flip_a_bit(file, random):
    with file.open("r+b") as opened:
        if data := bytearray(opened.read()):
            data[random.randrange(len(data))] ^= 1
            opened.seek(0)
            opened.write(data)


def _empty_openmp_files():
    """A server that cannot write leaves one, and a later one with its pid dies of SIGBUS."""
    found = set()
    for file in Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_*_{os.getuid()}"):
        with contextlib.suppress(FileNotFoundError):
            found |= set() if file.stat().st_size else {file}
    return found


class _NoVictimError(Exception):
    pass


KINDS = (
    *(Faults.kill_a_server, Faults.kill_a_keeper, Faults.unload_a_model),
    *(Faults.freeze_a_server, Faults.freeze_a_server_briefly, Faults.freeze_a_server_in_mid_reply),
    *(Faults.reload_a_good_config, Faults.reload_a_bad_config, Faults.spoil_saved_prompts),
    *(Faults.take_the_cache_away, Faults.lock_the_database, Faults.fill_the_disk),
)
