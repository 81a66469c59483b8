"""Measures each model's memory from its load to its exit, and builds the eviction policy.

Where the drivers say which process holds a GPU's memory, that is a model's share. Elsewhere, as in
a container, its share is what the pool lost while it loaded, which is reliable only while no other
model is loading or stopping. The rest of what is in use belongs to other programs.

The supervisor calls `prepare` before a load, and then `starting`, `loaded`, `stopping` and
`stopped`. Until a model has been measured, its size is a stored measurement or an estimate.
"""

import asyncio
import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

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

RELEASE_TIMEOUT = 10  # A driver frees memory some time after the process has exited.
_OPTIONAL_RELEASE_TIMEOUT = 2  # This is the wait for memory that the next model does not need.
_RELEASE_POLL = 0.05
_NOISE = 32 * MIB
_MOST_RESTARTS = 2
_ASSUMED_BYTES_PER_SECOND = 1 << 30
_OUT_OF_MEMORY = re.compile(
    r"out ?of ?(device|host)? ?memory|(failed|unable) to allocate|cannot allocate|bad_alloc"
    r"|MemoryError|(insufficient|not enough) memory|free memory on device",
    re.IGNORECASE,
)
_KILLED = re.compile(r"signal 9 |status 137\b")  # The kernel's OOM killer may have done this.
log = logging.getLogger(__name__)


@dataclass
class _Resident:
    before: Mapping[str, Pool] = field(default_factory=dict)
    key: str = ""  # This is its footprint's key. A reload may give its model another.
    began: float = 0
    in_transition: bool = True  # This is true while it loads or stops.
    overlapped: bool = False
    root_pid: int = 0  # This is set once it has loaded.
    first_ram: int = 0
    is_exact: bool = False  # The drivers give its own use of the GPUs.
    grown: int = 0  # Its RAM has changed by this much since the load.


class Shortage(NamedTuple):
    """Holds bytes of GPU memory, as llama-server's --fit has worked them out."""

    needed: int
    missing: int


class Planner:
    def __init__(self, pools: Pools, store: FootprintStore) -> None:
        self.inspector = pools.inspector
        self._pools = pools
        self._store = store
        self._lock = asyncio.Lock()
        self._keys: dict[str, str] = {}  # This and the next three are keyed by model.
        self._sizes: dict[str, Footprint] = {}
        self._peaks: dict[str, dict[str, int]] = {}  # A failed start showed these needs.
        self._alone: set[str] = set()  # These models evict all others at their next start.
        self._restarts: Counter[str] = Counter()
        self._unknown_pools_reported: set[str] = set()
        self._residents: dict[str, _Resident] = {}
        self._reading: Mapping[str, Pool] = {}
        self._used_by_others: dict[str, int] = {}  # Other programs hold this much of each pool.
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
        for name in (
            settings.limits.keys() - room.keys() - self._unknown_pools_reported if room else ()
        ):
            log.warning("memory.limits: there is no pool %s so far, only %s", name, ", ".join(room))
            self._unknown_pools_reported.add(name)
        pinned = {model for model, entry in catalog.entries.items() if entry.config.pinned}
        return MemoryPolicy(_in_mib(room), tenants, pinned)

    def size_of(self, model: str) -> Mapping[str, int]:
        size, resident = self._sizes.get(model), self._residents.get(model)
        amounts = Counter(size.amounts if size else {})
        amounts[HOST] += resident.grown if size and resident else 0
        return +amounts

    async def prepare(self, entry: Entry) -> None:
        """Updates the model's size and the pools' readings, before a request that may load it."""
        async with self._lock:
            key = await asyncio.to_thread(footprints.key_for, entry.spec.command)
            if self._keys.get(entry.id) != key:
                size = await asyncio.to_thread(self._look_up, entry, key)
                self._keys[entry.id] = key
                self._peaks.pop(entry.id, None)
                self._sizes.pop(entry.id, None)
                self._sizes |= {entry.id: size} if size else {}
            await self._refresh_readings()
            for model, resident in list(self._residents.items()):
                await self._remember_growth(model, resident)

    async def starting(self, model: str) -> None:
        """Returns once what other models have given up is really free."""
        if model in self._residents:  # It is started again, and its first server has just ended.
            self._last_exit = time.monotonic()
        resident = self._residents[model] = _Resident(key=self._keys.get(model, ""))
        self._mark_overlaps()
        resident.before = await self._wait_for_release(model)
        resident.began = time.monotonic()

    async def loaded(self, entry: Entry, root_pid: int, lacked: Shortage | None = None) -> None:
        resident = self._residents[entry.id]
        seconds, earlier = time.monotonic() - resident.began, self._sizes.get(entry.id)
        after, held, own = await asyncio.to_thread(self._measure, entry, root_pid)
        lost = {k: v.free - after[k].free for k, v in resident.before.items() if k in after}
        if own is None:
            # RAM is counted by process, unless a container or a GPU holds it.
            is_hidden = self._pools.has_unified_gpu or ports.delegates(entry.spec.command)
            lost[HOST] = lost[HOST] + held.mapped if is_hidden else 0
        else:
            lost, is_hidden = {k: v for k, v in lost.items() if k in self._pools.listed}, False
        is_unsure = resident.overlapped and (is_hidden or bool(lost.keys() - {HOST}))
        if is_unsure and earlier:
            lost = {
                k: v for k, v in earlier.amounts.items() if k in lost and (is_hidden or k != HOST)
            }
        amounts = Counter({pool: size for pool, size in lost.items() if size > _NOISE})
        amounts |= _in_all(held, own)
        growth = earlier.growth if earlier else 0
        size = self._sizes[entry.id] = Footprint(dict(amounts), seconds, growth)
        resident.in_transition, resident.root_pid = False, root_pid
        resident.first_ram, resident.is_exact = held.resident, own is not None
        self._alone.discard(entry.id)
        self._restarts.pop(entry.id, None)
        log.info("%s: takes %s", entry.id, _describe(amounts))
        if lacked:  # Its next load must get room for all of it, and not just for what it has now.
            whole = await asyncio.to_thread(self._spread, entry, lacked.needed, after)
            self._peaks[entry.id] = dict(whole)
            size = replace(size, amounts=dict(amounts | whole))
        if not is_unsure and (key := self._keys.get(entry.id)):
            await asyncio.to_thread(self._store.put, key, size)

    async def may_evict_for(self, entry: Entry, lacked: Shortage, catalog: Catalog) -> bool:
        """Tells whether a launch that lacked memory should make room and start again."""
        resident = self._residents[entry.id]
        used = await asyncio.to_thread(self._pools.used_by, entry.spec.command)
        free = {it: resident.before[it].free for it in used if it in resident.before}
        # A GPU that borrows RAM can run out of either.
        if self._pools.within_host & free.keys() and resident.before[HOST].free < sum(
            free.values()
        ):
            free = {HOST: resident.before[HOST].free}
        others = (it for it in self._residents if it != entry.id)
        movable = [
            it for it in others if not (it in catalog.entries and catalog.entries[it].config.pinned)
        ]
        held = {pool: sum(self.size_of(it).get(pool, 0) for it in movable) for pool in free}
        # A loss that cannot be avoided is still worth an eviction that would lessen it much.
        gain, got = sum(held.values()), lacked.needed - lacked.missing
        is_worthwhile = gain and (gain >= lacked.missing or gain >= got / 4)
        if (
            not is_worthwhile
            or entry.id not in self._sizes
            or self._restarts[entry.id] == _MOST_RESTARTS
        ):
            return False
        self._restarts[entry.id] += 1
        reserve = catalog.settings.router.settings.memory.reserve
        self._peaks[entry.id] = {
            pool: free[pool] - reserve + lacked.missing * held[pool] // gain for pool in free
        }
        return True

    async def has_room_by_now(self, entry: Entry, lacked: Shortage, margin: int) -> bool:
        """Tells whether a GPU's memory has come free during the load, as drivers free it late."""

        def spare() -> int:
            used, now = self._pools.used_by(entry.spec.command), self._pools.read()
            own = [it for it in used if it in now and it != HOST]
            is_shared = self._pools.within_host & {*own}
            free = sum(now[it].free - margin for it in own)
            return min(free, now[HOST].free - margin) if is_shared else free

        return await asyncio.to_thread(spare) >= lacked.missing

    async def free_beside(self, entry: Entry, root_pid: int) -> int:
        command = entry.spec.on_port(entry.port).command
        return await asyncio.to_thread(estimates.free_beside, command, self._pools, root_pid)

    def stopping(self, model: str) -> None:
        if resident := self._residents.get(model):
            resident.in_transition = True
            self._mark_overlaps()

    async def measure_before_stop(self, model: str) -> None:
        if (resident := self._residents.get(model)) and resident.root_pid:
            held = await asyncio.to_thread(ram.held_under, resident.root_pid)
            resident.grown = held.resident - resident.first_ram
            await self._remember_growth(model, resident)

    def stopped(self, model: str) -> None:
        if self._residents.pop(model, None):
            self._last_exit = time.monotonic()

    def may_retry_alone(self, model: str, last_output: Iterable[str], catalog: Catalog) -> bool:
        """Tells whether a failed start may have lacked memory. The retry then evicts all it may."""
        others = (catalog.entries.get(it) for it in self._residents if it != model)
        could_evict = any(not (entry and entry.config.pinned) for entry in others)
        size, resident = self._sizes.get(model), self._residents.get(model)
        lines = [line for text in last_output for line in text.splitlines() if "mlock" not in line]
        reported_oom = any(map(_OUT_OF_MEMORY.search, lines))
        is_likely = reported_oom or any(map(_KILLED.search, lines))
        if model in self._alone or not (size and resident and could_evict and is_likely):
            self._alone.discard(model)
            self._peaks.pop(model, None)
            return False
        self._alone.add(model)
        largest = max(size.amounts, key=size.amounts.__getitem__)
        if reported_oom and largest in resident.before:
            self._peaks[model] = {largest: resident.before[largest].free}
        return True

    def _needs(self, model: str) -> Counter[str]:
        """Returns a model's needs, including a peak during its load that no measurement shows."""
        resident = self._residents.get(model)
        is_loaded = resident and resident.root_pid and not resident.in_transition
        size, peak = self._sizes[model], None if is_loaded else self._peaks.get(model)
        return Counter(size.amounts) + Counter({HOST: size.growth}) | Counter(peak)

    def _look_up(self, entry: Entry, key: str) -> Footprint | None:
        command = entry.spec.on_port(entry.port).command
        try:
            if measured := self._store.get(key):
                return replace(measured, amounts=self._pools.updated(measured.amounts, command))
            amounts = estimates.estimate(command, self._pools)
        except OSError:
            return None
        if amounts is None:
            return None
        log.info("%s: should take %s", entry.id, _describe(amounts))
        return Footprint(amounts, sum(amounts.values()) / _ASSUMED_BYTES_PER_SECOND)

    def _measure(
        self, entry: Entry, root_pid: int
    ) -> tuple[dict[str, Pool], ram.Held, Counter[str] | None]:
        is_elsewhere = ports.delegates(entry.spec.command)
        after = self._pools.read()
        return (
            after,
            ram.held_under(root_pid),
            None if is_elsewhere else self._pools.held_under(root_pid),
        )

    def _spread(self, entry: Entry, size: int, room: Mapping[str, Pool]) -> Counter[str]:
        shares = self._pools.spread(size, entry.spec.command, room)
        return self._pools.with_host({k: v + estimates.DRIVER_OVERHEAD for k, v in shares.items()})

    async def _refresh_readings(self) -> None:
        """Learns what other programs hold, and how far the loaded models have grown."""
        residents, last_exit = dict(self._residents), self._last_exit
        was_in_transition = any(it.in_transition for it in residents.values())
        steady = [] if was_in_transition else [*residents.values()]
        self._reading, holdings, on_gpus = await asyncio.to_thread(
            lambda: (
                self._pools.read(),
                [ram.held_under(it.root_pid) for it in steady],
                [self._pools.held_under(it.root_pid) if it.is_exact else None for it in steady],
            )
        )
        in_transition = was_in_transition or any(
            it.in_transition for it in self._residents.values()
        )
        if in_transition or last_exit != self._last_exit:
            return
        ours: Counter[str] = Counter()
        for (model, resident), held, own in zip(residents.items(), holdings, on_gpus, strict=True):
            resident.grown = held.resident - resident.first_ram
            if size := self._sizes.get(model):
                # A GPU's buffers grow with the first long prompt.
                grown = Counter({k: v for k, v in (own or {}).items() if k != HOST})
                self._sizes[model] = replace(size, amounts=dict(Counter(size.amounts) | grown))
                ours.update(self.size_of(model))
                ours[HOST] -= held.mapped
        is_settling = time.monotonic() < last_exit + RELEASE_TIMEOUT
        for name, pool in self._reading.items():
            others = max(pool.total - pool.free - ours[name], 0)
            may_be_a_leftover = is_settling and name != HOST and name in self._used_by_others
            self._used_by_others[name] = (
                min(others, self._used_by_others[name]) if may_be_a_leftover else others
            )

    async def _remember_growth(self, model: str, resident: _Resident) -> None:
        """Stores how far a model has grown. llama-server fills gigabytes with old prompts."""
        size, is_current = self._sizes.get(model), resident.key == self._keys.get(model)
        if size and is_current and resident.grown > size.growth + _NOISE:
            self._sizes[model] = replace(size, growth=resident.grown)
            await asyncio.to_thread(self._store.note_growth, resident.key, resident.grown)

    async def _wait_for_release(self, model: str) -> Mapping[str, Pool]:
        needs = self._needs(model) if model in self._sizes and model not in self._alone else None
        while True:
            reading = await asyncio.to_thread(self._pools.read)
            waited = time.monotonic() - self._last_exit
            unreleased = self._unreleased_pools(model, reading) if waited < RELEASE_TIMEOUT else []
            # What is freed during the load would make the model look smaller than it is.
            would_mislead = any(pool != HOST for pool in unreleased)
            is_short = needs and any(reading[it].free < needs[it] for it in unreleased)
            if not (
                is_short or (would_mislead and (not needs or waited < _OPTIONAL_RELEASE_TIMEOUT))
            ):
                self._residents[model].overlapped |= would_mislead
                return reading
            await asyncio.sleep(_RELEASE_POLL)

    def _unreleased_pools(self, model: str, reading: Mapping[str, Pool]) -> list[str]:
        """Returns the pools in which a stopped model's memory has not been freed yet."""
        ours: Counter[str] = Counter()
        for other in self._residents.keys() & self._sizes.keys() - {model}:
            ours.update(self.size_of(other))
        return [
            name
            for name in reading.keys() & self._reading.keys()
            if reading[name].free < self._usable(name) - ours[name] - reading[name].total // 50
        ]

    def _usable(self, pool: str) -> int:
        return self._reading[pool].total - self._used_by_others.get(pool, 0)

    def _mark_overlaps(self) -> None:
        in_transition = [
            resident for resident in self._residents.values() if resident.in_transition
        ]
        for resident in in_transition if in_transition[1:] else ():
            resident.overlapped = True


def _in_all(held: ram.Held, on_gpus: Counter[str] | None) -> Counter[str]:
    return Counter({HOST: held.resident}) + (on_gpus or Counter())


def _in_mib(amounts: Mapping[str, int]) -> dict[str, int]:
    return {pool: -(-size // MIB) for pool, size in amounts.items()}


def _describe(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{size} MiB of {pool}" for pool, size in sorted(_in_mib(amounts).items()))
