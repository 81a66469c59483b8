"""Checks each model's program, files, flags and memory for `doctor`."""

import contextlib
import resource
from collections.abc import Iterator

from launcher.catalog import flag_checks, preflight
from launcher.catalog.entries import Entry
from launcher.llama import arguments, gguf
from launcher.memory import estimates, footprints
from launcher.memory.footprints import FootprintStore
from launcher.memory.pools import HOST, Pools
from launcher.process.command import Command
from launcher.prompt_cache import tuning
from launcher.prompt_cache.tuning import FindingsStore
from launcher.quantities import GIB
from launcher.setup.diagnosis import Diagnosis


def of_model(entry: Entry, pools: Pools, measured: FootprintStore) -> Iterator[Diagnosis]:
    topic, command = f"model {entry.id}", entry.spec.on_port(entry.port).command
    if entry.unavailable:
        text, _, hint = entry.unavailable.partition(". ")
        yield Diagnosis("error", topic, text, hint or "See 'llama-launcher backend list'")
        return
    bad_flags = (Diagnosis("error", topic, *it) for it in flag_checks.of_entry(entry))
    unstartable = [*_of_files(entry, topic), *bad_flags]
    yield from unstartable
    if not unstartable:
        known = measured.get(footprints.key_for(entry.spec.command))
        amounts = (
            pools.updated(known.amounts, command) if known else estimates.estimate(command, pools)
        )
        yield from _of_memory(command, amounts or {}, pools, topic)


def of_prompt_cache(entry: Entry, known: FindingsStore) -> Iterator[Diagnosis]:
    """Reports what the model's last launch has shown, since only a running server can tell."""
    findings = known.get(footprints.key_for(entry.spec.command)) if entry.spec.slot_folder else None
    if findings and (loss := tuning.loss(findings)):
        text = f"every prompt is prefilled again after a swap: {loss[0]}"
        yield Diagnosis("warning", f"model {entry.id}", text, loss[1])


def _of_files(entry: Entry, topic: str) -> Iterator[Diagnosis]:
    for _, text in preflight.missing_files(entry):
        yield Diagnosis(
            "error", topic, text, "Fix the path or its permissions, or remove the model"
        )
    for path in filter(lambda it: it.is_file(), arguments.weights(entry.spec.command.argv)):
        try:
            # An unreadable file has been reported above.
            with contextlib.suppress(PermissionError):
                gguf.check_length(path)
        except (gguf.GgufError, OSError) as error:
            yield Diagnosis("error", topic, f"{path} {error}", "Download it again")


def _of_memory(
    command: Command, amounts: dict[str, int], pools: Pools, topic: str
) -> Iterator[Diagnosis]:
    totals = {name: pool.total for name, pool in pools.read().items()}
    too_small = [pool for pool, size in amounts.items() if size > totals.get(pool, size)]
    for pool in too_small:
        needed, there = amounts[pool] / GIB, totals[pool] / GIB
        text = f"needs about {needed:.1f} GiB of {pool}, which has {there:.1f}"
        hint = "Lower -c, quantise the cache with -ctk q8_0 -ctv q8_0, or take a smaller file"
        yield Diagnosis("warning", topic, text, hint)
    lockable = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if "mlock" in arguments.load_modes(command.argv) and 0 <= lockable < amounts.get(HOST, 0):
        hint = "Raise 'ulimit -l', as the system unit does with LimitMEMLOCK=infinity"
        yield Diagnosis("warning", topic, f"--mlock may lock only {lockable >> 20} MiB", hint)
    elif not too_small:
        sizes = ", ".join(
            f"{size / GIB:.1f} GiB of {pool}" for pool, size in sorted(amounts.items())
        )
        yield Diagnosis(
            "ok", topic, f"fits, in about {sizes}" if sizes else "its size is not known"
        )
