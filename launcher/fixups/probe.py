"""Finds which fixups a template and build need, by trying them. No name decides anything.

`run` is a generator, so that it does no I/O: it yields requests, and is sent their renderings.
A fixup is chosen only if a sample fails without it and passes with it, and at the end every
sample is checked against the chosen set as a whole.
"""

import functools
import hashlib
from collections.abc import Generator, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from typing import TypeVar

from launcher.chat import codec, turns
from launcher.chat.types import Request
from launcher.fixups import registry
from launcher.fixups.base import ModelTraits, repair
from launcher.fixups.controls import EFFORT, EFFORT_LEVELS
from launcher.fixups.replies import markup
from launcher.fixups.replies.markup import Markup
from launcher.fixups.sample import Remedy, Rendering, Sample, combine
from launcher.fixups.samples import STAGES

VERSION = 3  # Raise this when a fixup's behaviour changes. A changed sample is noticed anyway.
_SPLIT = 3

T = TypeVar("T")
Dialogue = Generator[list[Request], list[Rendering], T]
Trial = tuple[Sequence[Sample], Set[str]]


@dataclass(frozen=True)
class Finding:
    sample: str
    fault: str
    remedy: Remedy  # It is empty if none was found, or if another finding's remedy fixes this too.
    mended: bool  # The sample passes in the end. Stored verdicts and the API use this name.


@dataclass(frozen=True)
class Verdict:
    fixups: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    refused_efforts: tuple[str, ...] = ()
    excerpts: tuple[str, ...] = ()  # The template renders the markup's samples like this.

    @property
    def markup(self) -> Markup:
        return markup.learn(*self.excerpts)


@functools.cache
def fingerprint() -> str:
    samples = [(it.name, it.remedies, it.request, it.source) for stage in STAGES for it in stage]
    return hashlib.sha256(codec.dumps([VERSION, registry.NAMES, samples])).hexdigest()


def run(traits: ModelTraits) -> Dialogue[Verdict]:
    verdict = yield from _Probe(traits).run(STAGES)
    chain = registry.chain({*registry.RULES, *verdict.fixups})
    requests = [repair(it, chain, traits).request for it in markup.samples()]
    prompts = (it.prompt for it in (yield requests))
    verdict = replace(verdict, excerpts=tuple(map(markup.excerpt, requests, prompts)))
    return replace(verdict, refused_efforts=(yield from _refused_efforts(traits)))


def _refused_efforts(traits: ModelTraits) -> Dialogue[tuple[str, ...]]:
    if not (EFFORT in traits.template and "raise_exception" in traits.template):
        return ()
    question: Request = {"messages": [{"role": "user", "content": "Hello."}]}
    renderings = yield [
        turns.with_template_settings(question, {EFFORT: level}) for level in EFFORT_LEVELS
    ]
    return tuple(level for level, it in zip(EFFORT_LEVELS, renderings, strict=True) if it.refusal)


class _Probe:
    def __init__(self, traits: ModelTraits) -> None:
        self._traits = traits
        self._chosen = registry.RULES
        self._renderings: dict[bytes, Rendering] = {}
        self._first_faults: dict[Sample, str] = {}
        self._remedies: dict[Sample, Remedy] = {}

    def run(self, stages: Sequence[Sequence[Sample]]) -> Dialogue[Verdict]:
        everything = [sample for stage in stages for sample in stage]
        for stage in stages[:-1]:  # The last stage is judged together with all the others.
            yield from self._try_remedies((yield from self._judge(stage)))
        while True:
            before = self._chosen
            faults = yield from self._judge(everything)
            yield from self._try_remedies(faults)
            if self._chosen == before:
                break
        findings = (
            Finding(sample.name, fault, self._remedies.get(sample, ()), sample not in faults)
            for sample in everything
            if (fault := self._first_faults.get(sample))
        )
        return Verdict(
            tuple(it for it in registry.NAMES if it in self._chosen - registry.RULES),
            tuple(findings),
        )

    def _judge(self, samples: Sequence[Sample]) -> Dialogue[dict[Sample, str]]:
        """Returns the samples that fail under the chosen fixups. It splits a refused group."""
        faults: dict[Sample, str] = {}
        unfixed = [it for it in samples if it in self._first_faults and it not in self._remedies]
        groups = [[it] for it in unfixed] + _group(it for it in samples if it not in unfixed)
        while groups:
            renderings = yield from self._render([(group, self._chosen) for group in groups])
            undecided = []
            for group, rendering in zip(groups, renderings, strict=True):
                if rendering.refusal and len(group) > 1:
                    size = -(-len(group) // _SPLIT)
                    undecided += [group[at : at + size] for at in range(0, len(group), size)]
                else:
                    faults |= {it: fault for it in group if (fault := it.fault(rendering))}
            groups = undecided
        self._first_faults = faults | self._first_faults
        return {sample: faults[sample] for sample in samples if sample in faults}

    def _try_remedies(self, failing: Iterable[Sample]) -> Dialogue[None]:
        """Tries the first remedy of every sample at once, then the second of those left."""
        untried = {it: [r for r in it.remedies if not self._chosen >= set(r)] for it in failing}
        while attempts := [(it, left.pop(0)) for it, left in untried.items() if left]:
            trials = [([sample], self._chosen | set(remedy)) for sample, remedy in attempts]
            renderings = yield from self._render(trials)
            for (sample, remedy), rendering in zip(attempts, renderings, strict=True):
                if not sample.fault(rendering):
                    self._chosen |= set(remedy)
                    self._remedies[sample] = remedy
                    del untried[sample]

    def _render(self, trials: Sequence[Trial]) -> Dialogue[list[Rendering]]:
        requests = [
            repair(combine(it), registry.chain(names), self._traits).request for it, names in trials
        ]
        keys = [codec.dumps(request) for request in requests]
        new = {
            key: it for key, it in zip(keys, requests, strict=True) if key not in self._renderings
        }
        if new:
            self._renderings.update(zip(new, (yield list(new.values())), strict=True))
        return [self._renderings[key] for key in keys]


def _group(samples: Iterable[Sample]) -> list[list[Sample]]:
    """Groups schemas apart from turns, so that both render at once and there is less to split."""
    turns_group: list[Sample] = []
    schemas_group: list[Sample] = []
    apart = []
    for sample in samples:
        if (
            sample.alone
            or sample.often_refused
            or (sample.opening and any(other.opening for other in turns_group))
        ):
            apart.append([sample])
        else:
            (schemas_group if sample.tools else turns_group).append(sample)
    return [*filter(None, [turns_group, schemas_group]), *apart]
