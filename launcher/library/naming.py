"""Names the models that a scan has found, and gives each its projector.

Both are remembered, so that a file which appears later renames and changes no other model.
"""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from launcher.library.headers import GgufFile


class Label(NamedTuple):
    name: str
    projector: str


@dataclass(frozen=True)
class Found:
    file: GgufFile
    projector: Path | None


def name_models(files: Iterable[GgufFile], earlier: Mapping[str, Label]) -> dict[str, Found]:
    """`earlier` maps a model's path to what it was given before."""
    distinct: dict[str, GgufFile] = {}
    for file in sorted(files, key=lambda it: str(it.path) not in earlier):
        distinct.setdefault(os.path.realpath(file.path), file)
    models = [it for it in distinct.values() if it.kind != "projector"]
    projectors = [it for it in distinct.values() if it.kind == "projector"]
    paired, present = (
        _pair(models, projectors, earlier),
        {str(it.path): it.path for it in projectors},
    )
    named = {}
    for name, model in sorted(_names(models, earlier).items()):
        before = earlier.get(str(model.path), Label("", ""))
        named[name] = Found(model, present.get(before.projector) or paired.get(model.path))
    return named


def labels(named: Mapping[str, Found]) -> dict[str, Label]:
    return {str(it.file.path): Label(name, str(it.projector or "")) for name, it in named.items()}


def _names(models: Sequence[GgufFile], earlier: Mapping[str, Label]) -> dict[str, GgufFile]:
    """Names the models after their files, and after their folders too if names collide."""
    names = {earlier[str(it.path)].name: it for it in models if str(it.path) in earlier}
    counts = Counter(model.name for model in models)
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
    for model in (it for it in models if str(it.path) not in earlier):
        stem = model.name if counts[model.name] == 1 else f"{_publisher(model.path)}-{model.name}"
        name = stem = stem.replace("*", "_")  # A name with a star would match other names.
        while name in names:
            name = f"{stem}-{next(numbers[stem])}"
        names[name] = model
    return names


def _pair(
    models: Sequence[GgufFile], projectors: Sequence[GgufFile], earlier: Container[str]
) -> dict[Path, Path]:
    """Gives a model a nearby projector that has its name, or else one that fits no other model."""
    near = defaultdict(list)
    for model in (it for it in models if it.kind == "chat"):
        for folder in model.path.parents[:2]:
            near[folder].append(model)
    by_name: dict[Path, Path] = {}
    by_exclusion: dict[Path, Path] = {}
    for projector in projectors:
        fitting = [it for it in near[projector.path.parent] if _fits(projector, it)]
        for model in fitting:
            if model.family == projector.family:
                by_name.setdefault(model.path, projector.path)
        # Among many models, a new projector is more likely for one that has yet to arrive.
        if len({it.family for it in near[projector.path.parent]}) > 1:
            fitting = [] if any(str(it.path) in earlier for it in fitting) else fitting
        if len({model.family for model in fitting}) == 1:
            by_exclusion = dict.fromkeys((it.path for it in fitting), projector.path) | by_exclusion
    return by_exclusion | by_name


def _fits(projector: GgufFile, model: GgufFile) -> bool:
    if projector.family not in model.family and model.family not in projector.family:
        return False
    # A LLaVA projector does not report the model's width.
    if projector.family == model.family or projector.fields.get("clip.has_llava_projector"):
        return True
    return projector.number("vision.projection_dim") in (0, model.number("embedding_length"))


def _publisher(path: Path) -> str:
    """Returns the Hugging Face user that published a file, or else its folder's name."""
    repository = next((part for part in path.parts if part.startswith("models--")), None)
    return repository.split("--")[1] if repository else path.parent.name
