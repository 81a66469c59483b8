"""Chooses among a repository's files: one quantisation, with its shards and its projector."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from launcher.errors import ApiError
from launcher.library import file_names
from launcher.library.hub.references import Reference
from launcher.library.sizing import AGENT_CONTEXT, Room
from launcher.llama import arguments
from launcher.quantities import size_text

_USUAL_TAGS = ("Q4_K_M", "Q8_0")  # llama-server's -hf takes these, in this order.
_NO_LONGER_LOADS = re.compile(r"Q4_0_\d_\d")
_MOST_LISTED = 30


class RemoteFile(NamedTuple):
    name: str  # This is its path in the repository.
    size: int
    checksum: str  # This is a SHA-256, or for a small file git's SHA-1.


@dataclass(frozen=True)
class Variant:
    shards: tuple[RemoteFile, ...]
    projector: RemoteFile | None

    @property
    def name(self) -> str:
        return self.shards[0].name

    @property
    def files(self) -> list[RemoteFile]:
        return [*self.shards, *filter(None, [self.projector])]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def quantisation(self) -> str:
        return file_names.quantisation(self.name)

    @property
    def label(self) -> str:
        return f"{self.quantisation or self.name} ({size_text(self.size)})"


def variants(files: Iterable[RemoteFile], with_projector: bool) -> list[Variant]:
    ggufs = {it.name: it for it in sorted(files) if it.name.lower().endswith(".gguf")}
    projectors = [it for it in ggufs.values() if "mmproj" in file_names.stem(it.name).lower()]
    families = {file_names.family(it.name) for it in ggufs.values() if it not in projectors}
    found: dict[tuple[PurePosixPath, str], Variant] = {}
    for name, file in ggufs.items():
        is_helper = file in projectors or file_names.is_draft(name) or _is_importance_matrix(name)
        shards = [str(it) for it in arguments.shards(PurePosixPath(name))]
        if not is_helper and file_names.shard_number(name) == 1 and ggufs.keys() >= {*shards}:
            others = families - {file_names.family(name), ""}
            fitting = [it for it in projectors if file_names.family(it.name) not in others]
            projector = _projector_for(name, fitting) if with_projector else None
            # Some repositories hold one model both whole and in shards.
            key = PurePosixPath(name).parent, file_names.stem(name)
            found[key] = Variant(tuple(ggufs[it] for it in shards), projector)
    return [*found.values()]


def as_llama_server_would(offered: Sequence[Variant], reference: Reference) -> Variant:
    """Chooses for an `hf` key, which must keep meaning the file that llama-server's -hf takes."""
    if reference.tag:
        return _all_tagged(offered, reference)[0]
    return next((it for tag in _USUAL_TAGS for it in _tagged(offered, tag)), offered[0])


def named(offered: Sequence[Variant], reference: Reference) -> Variant:
    first, *others = matching = _of_one_model(_all_tagged(offered, reference), reference)
    if others:
        raise _ambiguous(reference, matching)
    return first


def best(
    offered: Sequence[Variant],
    reference: Reference,
    room: Room,
    context_bytes: Callable[[Variant], int],
) -> tuple[Variant, str]:
    """Returns the best that this machine can run with an agent's context, and the reason."""
    offered = sorted(_of_one_model(offered, reference), key=lambda it: -it.size)
    if len(offered) == 1:
        return offered[0], f"{offered[0].label} is the only one there"
    # More than 8 bits take twice the memory for no gain that shows.
    worthwhile = [it for it in offered if file_names.bits(it.name) <= 8] or offered
    worthwhile = [it for it in worthwhile if not _NO_LONGER_LOADS.fullmatch(it.quantisation)]
    worthwhile = worthwhile or offered
    context, memory = context_bytes(offered[-1]), "RAM" if room.is_shared else "GPU memory"
    budget = f"the {size_text(room.fast)} of {memory} that a model can have here"
    fitting = [it for it in worthwhile if room.fit(it.size + context) == "yes"]
    spilling = [it for it in worthwhile if room.fit(it.size + context) == "partly"]
    # Below 3 bits a model loses more than it does by having some layers on the CPU.
    if fitting and (file_names.bits(fitting[0].name) not in (1, 2) or not spilling):
        largest = "the largest" if fitting[0] is offered[0] else "the best"
        with_context = f"with a context of up to {AGENT_CONTEXT:,} tokens"
        return fitting[0], f"{fitting[0].label} is {largest} that fits in {budget}, {with_context}"
    if spilling:
        chosen = next((it for it in spilling if file_names.bits(it.name) <= 4), spilling[-1])
        return chosen, f"no good one fits in {budget}, so {chosen.label} runs partly on the CPU"
    smallest = offered[-1]
    raise ApiError(
        400,
        "too_large",
        f"nothing in {reference} fits this machine: {smallest.label} needs "
        f"{size_text(smallest.size + context)}, of {size_text(room.fast + room.spill)}. "
        f"To get it all the same, pull {pinned(offered, smallest, reference)}",
    )


def pinned(offered: Sequence[Variant], chosen: Variant, reference: Reference) -> Reference:
    """Returns a reference that means only this variant."""
    is_unique = chosen.quantisation and _tagged(offered, chosen.quantisation) == [chosen]
    return replace(reference, tag=chosen.quantisation if is_unique else chosen.name)


def _all_tagged(offered: Sequence[Variant], reference: Reference) -> list[Variant]:
    if matching := _tagged(offered, reference.tag):
        return matching
    there = _listed(dict.fromkeys(it.quantisation or it.name for it in offered))
    raise ApiError(404, "not_found", f"{reference.untagged()} has no {reference.tag}, only {there}")


def _tagged(offered: Sequence[Variant], tag: str) -> list[Variant]:
    tag = file_names.first_shard(tag).upper()
    tests: list[Callable[[Variant], object]] = [
        lambda it: it.name.upper() == tag,
        lambda it: tag in (it.quantisation, PurePosixPath(it.name).name.upper()),
        lambda it: re.search(rf"{re.escape(tag)}[./-]", it.name.upper()),
    ]
    return next(filter(None, ([*filter(test, offered)] for test in tests)), [])


def _of_one_model(offered: Sequence[Variant], reference: Reference) -> Sequence[Variant]:
    """Leaves out the strays beside the model that the repository is named after."""
    own = file_names.family(f"{reference.repository}.gguf")
    offered = [it for it in offered if file_names.family(it.name) == own] or offered
    if len({file_names.family(it.name) for it in offered}) > 1:
        raise _ambiguous(reference, offered)
    return offered


def _ambiguous(reference: Reference, offered: Sequence[Variant]) -> ApiError:
    example = replace(reference, tag=offered[0].name)
    listed = _listed(it.name for it in offered)
    message = f"{reference} could mean several models: {listed}. Name one, as in {example}"
    return ApiError(400, "ambiguous", message)


def _listed(names: Iterable[str]) -> str:
    shown = list(names)
    more = f" and {len(shown) - _MOST_LISTED} more" if shown[_MOST_LISTED:] else ""
    return ", ".join(shown[:_MOST_LISTED]) + more


def _is_importance_matrix(name: str) -> bool:
    return "imatrix" in file_names.stem(name).lower() and not file_names.quantisation(name)


def _projector_for(name: str, projectors: Sequence[RemoteFile]) -> RemoteFile | None:
    """Prefers one with the model's name, then the nearest, then the nearest in precision."""

    def distance(projector: RemoteFile) -> tuple[bool, int, int]:
        is_other = file_names.family(projector.name) != file_names.family(name)
        precision = abs(file_names.bits(projector.name) - file_names.bits(name))
        return is_other, -projector.name.count("/"), precision

    above = PurePosixPath(name).parents
    near = (it for it in projectors if PurePosixPath(it.name).parent in above)
    return min(near, key=distance, default=None)
