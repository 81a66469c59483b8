"""Reads the memory and the disk for the dashboard, at a cost that more viewers do not raise."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from launcher.catalog import preflight
from launcher.catalog.entries import Entry, LaunchSpec
from launcher.host import gpus, ram
from launcher.host.ram import Pool
from launcher.memory.pools import HOST, Pools
from launcher.process import ports
from launcher.prompt_cache.archive import Archive
from launcher.scheduler.states import SERVING
from launcher.supervisor.supervisor import Supervisor

FRESH_FOR = 2
ASK_BUILDS_EVERY = 60
_REST_PER_SECOND_OF_WORK = 20


class Share(NamedTuple):
    """Says who holds how many bytes of one pool."""

    name: str
    label: str
    total: int
    by_model: Mapping[str, int]
    by_others: int
    is_within_host: bool


@dataclass(frozen=True)
class Findings:
    shares: Sequence[Share] = ()
    obstacles: Mapping[str, str] = field(default_factory=dict)
    prompt_bytes: Mapping[str, int] = field(default_factory=dict)


class _Resident(NamedTuple):
    model: str
    pid: int
    spec: LaunchSpec
    is_ready: bool


class Survey:
    def __init__(self, supervisor: Supervisor, pools: Pools, prompts: Archive) -> None:
        self._supervisor = supervisor
        self._pools = pools
        self._prompts = prompts
        self._lock = asyncio.Lock()
        self._findings = Findings()
        self._entries: object = None  # The findings are for these entries and residents.
        self._residents: list[_Resident] = []
        self._fresh_until = 0.0
        self._from_builds: dict[str, Pool] = {}
        self._builds_asked: tuple[list[_Resident], float] = [], 0

    async def latest(self) -> Findings:
        async with self._lock:
            entries, began = self._supervisor.catalog.entries, time.monotonic()
            residents = [
                _Resident(it.entry.id, it.root_pid, it.entry.spec, state in SERVING)
                for it, state in self._supervisor.running()
                if it.root_pid
            ]
            is_same = entries is self._entries and residents == self._residents
            if not is_same or began > self._fresh_until:
                measured = {it.model: self._supervisor.measured(it.model) for it in residents}
                self._findings = await asyncio.to_thread(self._read, entries, residents, measured)
                rest = (time.monotonic() - began) * _REST_PER_SECOND_OF_WORK
                self._entries, self._residents = entries, residents
                self._fresh_until = time.monotonic() + min(max(FRESH_FOR, rest), 10)
            return self._findings

    def _read(
        self,
        entries: Mapping[str, Entry],
        residents: list[_Resident],
        measured: Mapping[str, Mapping[str, int]],
    ) -> Findings:
        return Findings(
            self._shares(residents, measured),
            {model: cause for model, it in entries.items() if (cause := preflight.obstacle(it))},
            {model: sum(it.size for it in self._prompts.files.of(model)) for model in entries},
        )

    def _shares(
        self, residents: list[_Resident], measured: Mapping[str, Mapping[str, int]]
    ) -> list[Share]:
        pools, held, mapped = self._read_pools(residents), {}, 0
        for model, pid, spec, _ in residents:
            own = None if ports.delegates(spec.command) else self._pools.held_under(pid)
            in_ram = ram.held_under(pid)
            held[model] = Counter({HOST: in_ram.resident}) + (own or Counter())
            # Where no driver says, the memory router may have seen the free memory drop.
            unread = (it for it in measured[model] if own is None or it in self._pools.listed)
            held[model] |= Counter({pool: measured[model][pool] for pool in unread})
            mapped += in_ram.mapped
        labels = {HOST: "RAM"} | {f"gpu{it.id}": it.name for it in gpus.read()}
        shares = []
        for name, pool in pools.items():
            ours = {model: sizes[name] for model, sizes in held.items() if sizes[name]}
            # The kernel counts the weights that a model has mapped as free.
            used = pool.total - pool.free + (mapped if name == HOST else 0)
            others = max(min(used, pool.total) - sum(ours.values()), 0)
            is_within = name in self._pools.within_host
            shares.append(Share(name, labels.get(name, name), pool.total, ours, others, is_within))
        return shares

    def _read_pools(self, residents: list[_Resident]) -> dict[str, Pool]:
        """Asking a build starts a process that takes GPU memory, so it never happens in a load."""
        asked_for, asked_at = self._builds_asked
        is_due = residents != asked_for or time.monotonic() > asked_at + ASK_BUILDS_EVERY
        if not (is_due and all(it.is_ready for it in residents)):
            return self._pools.read(asks_builds=False) | self._from_builds
        for resident in residents:
            self._pools.of_devices(resident.spec.command)  # This finds the cards with no driver.
        pools = self._pools.read()
        self._from_builds = {name: it for name, it in pools.items() if name in self._pools.listed}
        self._builds_asked = residents, time.monotonic()
        return pools
