"""Follows each launch through its load and its end, and makes a policy of what it has seen.

A GPU's driver does not say whose memory is whose, least of all in a container. So a model's share
is what the pool lost while it loaded, and the rest of what is in use belongs to other programs.
Both are worked out only while no other model is loading or leaving.
"""

import asyncio
import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from launcher.catalog.entries import Catalog, Entry
from launcher.host import ram
from launcher.host.ram import Pool
from launcher.memory import estimates, footprints
from launcher.memory.footprints import Footprint, FootprintStore
from launcher.memory.pools import HOST, Pools
from launcher.process import ports
from launcher.quantities import MIB
from launcher.scheduler.policies.capacity import Tenant
from launcher.scheduler.policies.memory import MemoryPolicy, eviction_cost

RELEASE_TIMEOUT = 10  # a driver frees memory some time after the process has gone
_WORTH_WAITING = 2  # for memory that the next model can do without
_RELEASE_POLL = 0.05
_NOISE = 32 * MIB
_ASSUMED_LOAD_SPEED = 1 << 30  # bytes a second
_OUT_OF_MEMORY = re.compile(
    r"out ?of ?(device|host)? ?memory|(failed|unable) to allocate|cannot allocate|bad_alloc"
    r"|MemoryError|(insufficient|not enough) memory|free memory on device",
    re.IGNORECASE,
)
_KILLED = re.compile(r"signal 9 |status 137\b")  # by the kernel, perhaps
log = logging.getLogger(__name__)


@dataclass
class _Resident:
    before: Mapping[str, Pool] = field(default_factory=dict)
    key: str = ""  # of its footprint; a reload may give its model another
    began: float = 0
    is_moving: bool = True  # loading or leaving
    was_disturbed: bool = False
    root_pid: int = 0  # once it is loaded
    first_ram: int = 0
    grown: int = 0  # by which its RAM has changed since


class Planner:
    def __init__(self, pools: Pools, store: FootprintStore) -> None:
        self._pools = pools
        self._store = store
        self._turn = asyncio.Lock()
        self._keys: dict[str, str] = {}  # by model, as is all below
        self._sizes: dict[str, Footprint] = {}
        self._peaks: dict[str, dict[str, int]] = {}  # what a failed start showed it to need
        self._alone: set[str] = set()  # for their next start
        self._misnamed: set[str] = set()
        self._residents: dict[str, _Resident] = {}
        self._reading: Mapping[str, Pool] = {}
        self._foreign: dict[str, int] = {}  # by pool: what other programs hold
        self._last_exit = float("-inf")

    def policy(self, catalog: Catalog, idle_for: Callable[[str], float | None]) -> MemoryPolicy:
        settings = catalog.settings.router.settings.memory
        room = {
            name: min(self._usable(name) - settings.reserve, settings.limits.get(name, pool.total))
            for name, pool in self._reading.items()
        }
        tenants = {
            model: Tenant(
                _in_mib(self._needs(model)), eviction_cost(size.load_seconds, idle_for(model))
            )
            for model, size in self._sizes.items()
            if model not in self._alone
        }
        for name in settings.limits.keys() - room.keys() - self._misnamed if room else ():
            log.warning("memory.limits: there is no pool %s so far, only %s", name, ", ".join(room))
            self._misnamed.add(name)
        pinned = {model for model, entry in catalog.entries.items() if entry.config.pinned}
        return MemoryPolicy(_in_mib(room), tenants, pinned)

    def size_of(self, model: str) -> Mapping[str, int]:
        size, resident = self._sizes.get(model), self._residents.get(model)
        amounts = Counter(size.amounts if size else {})
        amounts[HOST] += resident.grown if size and resident else 0
        return +amounts

    async def prepare(self, entry: Entry) -> None:
        """Before a request that may cause its load."""
        async with self._turn:
            key = await asyncio.to_thread(footprints.key_for, entry.spec.command)
            if self._keys.get(entry.id) != key:
                size = await asyncio.to_thread(self._look_up, entry, key)
                self._keys[entry.id] = key
                self._peaks.pop(entry.id, None)
                self._sizes.pop(entry.id, None)
                self._sizes |= {entry.id: size} if size else {}
            await self._survey()
            for model, resident in list(self._residents.items()):
                await self._remember_growth(model, resident)

    async def starting(self, model: str) -> None:
        """Returns once what other models have given up is really free."""
        resident = self._residents[model] = _Resident(key=self._keys.get(model, ""))
        self._note_movement()
        resident.before = await self._once_released(model)
        resident.began = time.monotonic()

    async def loaded(self, entry: Entry, root_pid: int) -> None:
        resident = self._residents[entry.id]
        seconds = time.monotonic() - resident.began
        after, held = await asyncio.to_thread(
            lambda: (self._pools.read(), ram.held_under(root_pid))
        )
        lost = {k: v.free - after[k].free for k, v in resident.before.items() if k in after}
        # RAM is counted by process, unless a container or a GPU holds it.
        is_hidden = self._pools.has_unified_gpu or ports.delegates(entry.spec.command)
        lost[HOST] = lost[HOST] + held.mapped if is_hidden else 0
        is_unsure = resident.was_disturbed and (is_hidden or len(after) > 1)
        earlier = self._sizes.get(entry.id)
        if is_unsure and earlier:
            lost = {**earlier.amounts, **({} if is_hidden else {HOST: 0})}
        amounts = Counter({pool: size for pool, size in lost.items() if size > _NOISE})
        amounts |= Counter({HOST: held.resident})
        growth = earlier.growth if earlier else 0
        size = self._sizes[entry.id] = Footprint(dict(amounts), seconds, growth)
        resident.is_moving, resident.root_pid, resident.first_ram = False, root_pid, held.resident
        self._alone.discard(entry.id)
        log.info("%s: takes %s", entry.id, _in_words(amounts))
        if not is_unsure and (key := self._keys.get(entry.id)):
            await asyncio.to_thread(self._store.put, key, size)

    def stopping(self, model: str) -> None:
        if resident := self._residents.get(model):
            resident.is_moving = True
            self._note_movement()

    async def take_a_last_look(self, model: str) -> None:
        if (resident := self._residents.get(model)) and resident.root_pid:
            held = await asyncio.to_thread(ram.held_under, resident.root_pid)
            resident.grown = held.resident - resident.first_ram
            await self._remember_growth(model, resident)

    def stopped(self, model: str) -> None:
        if self._residents.pop(model, None):
            self._last_exit = time.monotonic()

    def may_retry_alone(self, model: str, last_words: Iterable[str], catalog: Catalog) -> bool:
        """After a failed start. If so, it now evicts all that it may."""
        others = (catalog.entries.get(it) for it in self._residents if it != model)
        could_evict = any(not (entry and entry.config.pinned) for entry in others)
        size, resident = self._sizes.get(model), self._residents.get(model)
        lines = [line for text in last_words for line in text.splitlines() if "mlock" not in line]
        said_so = any(map(_OUT_OF_MEMORY.search, lines))
        is_likely = said_so or any(map(_KILLED.search, lines))
        if model in self._alone or not (size and resident and could_evict and is_likely):
            self._alone.discard(model)
            self._peaks.pop(model, None)
            return False
        self._alone.add(model)
        largest = max(size.amounts, key=size.amounts.__getitem__)
        if said_so and largest in resident.before:
            self._peaks[model] = {largest: resident.before[largest].free}
        return True

    def _needs(self, model: str) -> Counter[str]:
        """It may need more while it loads than it keeps, and no measurement would show that."""
        resident = self._residents.get(model)
        is_loaded = resident and resident.root_pid and not resident.is_moving
        size, peak = self._sizes[model], None if is_loaded else self._peaks.get(model)
        return Counter(size.amounts) + Counter({HOST: size.growth}) | Counter(peak)

    def _look_up(self, entry: Entry, key: str) -> Footprint | None:
        command = entry.spec.on_port(entry.port).command
        try:
            if measured := self._store.get(key):
                estimates.pools_of(command, self._pools)  # so that its devices are read from now on
                return measured
            amounts = estimates.estimate(command, self._pools)
        except OSError:
            return None
        if amounts is None:
            return None
        log.info("%s: should take %s", entry.id, _in_words(amounts))
        return Footprint(amounts, sum(amounts.values()) / _ASSUMED_LOAD_SPEED)

    async def _survey(self) -> None:
        """Learns what other programs hold, and how far the loaded models have grown."""
        residents, last_exit = dict(self._residents), self._last_exit
        was_moving = any(it.is_moving for it in residents.values())
        self._reading, holdings = await asyncio.to_thread(
            lambda: (
                self._pools.read(),
                [ram.held_under(it.root_pid) for it in residents.values() if not was_moving],
            )
        )
        is_moving = was_moving or any(it.is_moving for it in self._residents.values())
        if is_moving or last_exit != self._last_exit:
            return
        ours: Counter[str] = Counter()
        for (model, resident), held in zip(residents.items(), holdings, strict=True):
            resident.grown = held.resident - resident.first_ram
            if model in self._sizes:
                ours.update(self.size_of(model))
                ours[HOST] -= held.mapped
        is_settling = time.monotonic() < last_exit + RELEASE_TIMEOUT
        for name, pool in self._reading.items():
            foreign = max(pool.total - pool.free - ours[name], 0)
            may_be_a_leftover = is_settling and name != HOST and name in self._foreign
            self._foreign[name] = (
                min(foreign, self._foreign[name]) if may_be_a_leftover else foreign
            )

    async def _remember_growth(self, model: str, resident: _Resident) -> None:
        """llama-server, for one, fills gigabytes of RAM with old prompts."""
        size, is_current = self._sizes.get(model), resident.key == self._keys.get(model)
        if size and is_current and resident.grown > size.growth + _NOISE:
            self._sizes[model] = replace(size, growth=resident.grown)
            await asyncio.to_thread(self._store.note_growth, resident.key, resident.grown)

    async def _once_released(self, model: str) -> Mapping[str, Pool]:
        needs = self._needs(model) if model in self._sizes and model not in self._alone else None
        while True:
            reading = await asyncio.to_thread(self._pools.read)
            waited = time.monotonic() - self._last_exit
            owing = self._owing(model, reading) if waited < RELEASE_TIMEOUT else []
            # What is freed during the load would make the model look smaller than it is.
            would_mislead = any(pool != HOST for pool in owing)
            is_short = needs and any(reading[it].free < needs[it] for it in owing)
            if not (is_short or (would_mislead and (not needs or waited < _WORTH_WAITING))):
                self._residents[model].was_disturbed |= would_mislead
                return reading
            await asyncio.sleep(_RELEASE_POLL)

    def _owing(self, model: str, reading: Mapping[str, Pool]) -> list[str]:
        """The pools that have less free than they should, now that some model has left."""
        ours: Counter[str] = Counter()
        for other in self._residents.keys() & self._sizes.keys() - {model}:
            ours.update(self.size_of(other))
        return [
            name
            for name in reading.keys() & self._reading.keys()
            if reading[name].free < self._usable(name) - ours[name] - reading[name].total // 50
        ]

    def _usable(self, pool: str) -> int:
        return self._reading[pool].total - self._foreign.get(pool, 0)

    def _note_movement(self) -> None:
        moving = [resident for resident in self._residents.values() if resident.is_moving]
        for resident in moving if moving[1:] else ():
            resident.was_disturbed = True


def _in_mib(amounts: Mapping[str, int]) -> dict[str, int]:
    return {pool: -(-size // MIB) for pool, size in amounts.items()}


def _in_words(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{size} MiB of {pool}" for pool, size in sorted(_in_mib(amounts).items()))
