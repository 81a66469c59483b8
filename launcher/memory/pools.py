"""Reads the pools of memory, and finds the one that each of llama-server's devices uses.

They are `host`, `gpu0` and so on for each card whose driver can be read, and llama-server's own
name for any other card. What a GPU takes of the host's RAM counts in `host`. If its driver sets a
limit to that, as amdgpu does, it counts in the GPU's own pool as well.
"""

from collections import Counter
from collections.abc import Mapping

from launcher.backends import cards, devices
from launcher.backends.cards import Match
from launcher.backends.inspector import Inspector
from launcher.host import gpu_usage, gpus, ram
from launcher.host.gpus import Gpu
from launcher.host.ram import Pool
from launcher.llama import arguments, detection
from launcher.llama.settings import ServerSettings
from launcher.process.command import Command
from launcher.quantities import MIB
from launcher.system import process_tree
from launcher.system.environment import environment_with

HOST = "host"
_Query = tuple[str, dict[str, str], tuple[str, ...]]  # These are the arguments of `devices.ask`.


class Pools:
    """Every method blocks."""

    def __init__(self, inspector: Inspector | None = None) -> None:
        self.inspector = inspector or Inspector()
        self.has_unified_gpu = False
        self.within_host: set[str] = set()
        self.listed: dict[str, _Query] = {}  # These pools can be read only by asking a build.
        self._sizes: dict[str, int] = {}  # Builds give these sizes where the driver does not.
        self._under_rocm: set[str] = set()

    def read(self, asks_builds: bool = True) -> dict[str, Pool]:
        pools = {HOST: ram.read()}
        for gpu in gpus.read():
            if gpu.is_unified:
                # The host does not count what the firmware has set aside.
                own, used = gpu.memory_total - gpu.borrowable, gpu.memory_used - gpu.borrowed
                pools[HOST] = Pool(pools[HOST].total + own, pools[HOST].free + own - used)
                self.has_unified_gpu = True
                self.within_host |= {_name(gpu)} - {HOST}
            if _name(gpu) != HOST and (pool := self._of_card(gpu)).total:
                pools[_name(gpu)] = pool
        for name, build in self.listed.copy().items() if asks_builds else ():
            for device in () if name in pools else devices.ask(*build).gpus:
                if self.listed.get(device.name) == build:
                    pools[device.name] = Pool(device.total_mib * MIB, device.free_mib * MIB)
        return pools

    def of_devices(self, command: Command) -> dict[str, str]:
        """Maps each of the build's GPUs to its pool, if the command runs llama-server directly."""
        matches = self._matches(command)
        first_names: dict[object, str] = {}
        return {
            it.device.name: self._pool_of(
                it, first_names.setdefault(identity, it.device.name), command
            )
            for it, identity in zip(matches, cards.identities(matches), strict=True)
        }

    def used_by(self, command: Command) -> list[str]:
        """Returns the pools in which the command will put its weights."""
        server = detection.invocation(command.argv)
        words = server.flags if server else arguments.words(command.argv)
        environment = environment_with([*command.env, *(server.variables if server else ())])
        settings = ServerSettings(arguments.in_effect(words, environment))
        if settings.keeps_to_the_cpu:
            return [HOST]
        if not (server and command.find(server.program)):
            present, there = gpus.read(), self.read(asks_builds=False)
            discrete = [it for it in present if not it.is_unified]
            return [_name(it) for it in discrete or present if _name(it) in there] or [HOST]
        matches, pool_of = self._matches(command), self.of_devices(command)
        by_name = {it.device.name.lower(): it for it in matches}
        chosen = settings.given_layers(cards.preferred(matches), by_name)
        pools = (pool_of[it.device.name] for it in chosen)
        return [*dict.fromkeys(pools)] or [HOST]

    def spread(self, size: int, command: Command, room: Mapping[str, Pool]) -> Counter[str]:
        """Shares some bytes out as llama-server does its layers, by the sizes of the cards."""
        used = self.used_by(command)
        totals = {it: room[it].total for it in used if it in room} or {HOST: 1}
        return Counter({it: size * total // sum(totals.values()) for it, total in totals.items()})

    def updated(self, stored: Mapping[str, int], command: Command) -> dict[str, int]:
        """Earlier releases stored some cards by a device's name, and an APU's share as RAM."""
        pool_of, used = self.of_devices(command), self.used_by(command)
        self.read(asks_builds=False)  # This finds the pools that lie within the host.
        amounts: Counter[str] = Counter()
        for name, size in stored.items():
            amounts |= Counter({pool_of.get(name, name): size})
        return dict.fromkeys(self.within_host & {*used}, amounts[HOST]) | amounts

    def with_host(self, amounts: Mapping[str, int]) -> Counter[str]:
        """Adds to `host` what is taken from a pool that lies within it."""
        shared = sum(size for pool, size in amounts.items() if pool in self.within_host)
        return Counter(amounts) + Counter({HOST: shared})

    def held_under(self, root_pid: int) -> Counter[str] | None:
        """Returns the GPU memory of a process's descendants, or None if no driver gives it."""
        usage = gpu_usage.of([it.pid for it in process_tree.descendants(root_pid)])
        if usage is None:
            return None
        amounts: Counter[str] = Counter()
        for gpu in gpus.read():
            amounts[_name(gpu)] += usage.on_the_card[gpu.address]
            amounts[_name(gpu) if gpu.is_unified else HOST] += usage.in_ram[gpu.address]
        return self.with_host(amounts)

    def _matches(self, command: Command) -> list[Match]:
        server = detection.invocation(command.argv)
        if not (server and (binary := command.find(server.program))):
            return []
        return self.inspector.matches(binary, (*command.env, *server.variables), server.subcommand)

    def _pool_of(self, match: Match, first_name: str, command: Command) -> str:
        device, card = match
        if card:
            self._sizes.setdefault(card.address, device.total_mib * MIB)
            self._under_rocm |= {card.address} if device.kind == "rocm" else set()
            return _name(card)
        if match.shares_ram:
            self.has_unified_gpu = True
            return HOST
        server = detection.invocation(command.argv)
        assert server
        query = command.find(server.program) or "", command.environment(), server.subcommand
        self.listed.setdefault(first_name, query)
        return first_name

    def _of_card(self, gpu: Gpu) -> Pool:
        total, used = gpu.memory_total or self._sizes.get(gpu.address, 0), gpu.memory_used
        if gpu.is_unified and gpu.address in self._under_rocm:
            # Vulkan takes from both of an APU's regions, but ROCm only from the larger.
            regions = (gpu.borrowable, gpu.borrowed), (total - gpu.borrowable, used - gpu.borrowed)
            total, used = max(regions)
        return Pool(total, total - used)


def _name(gpu: Gpu) -> str:
    return HOST if gpu.is_unified and not gpu.borrowable else f"gpu{gpu.id}"
