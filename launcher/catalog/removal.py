"""Decides which of a model's files may be deleted. It blocks, and keeps a file when in doubt."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from launcher.catalog.entries import Entry
from launcher.library.hub import cache, records
from launcher.llama import arguments
from launcher.process.command import script_text


@dataclass(frozen=True)
class FileFate:
    path: Path
    size: int
    why_kept: str  # If this is empty, the file is deleted.


def words_of(entry: Entry) -> list[str]:
    """Returns every word by which a model's command might name a file or a repository."""
    command = entry.spec.command
    texts = [*command.argv, *command.env, *map(script_text, command.argv[:1])]
    return [*command.argv, *arguments.words(texts)]


def plan(files: Iterable[Path], users: Mapping[str, Sequence[str]]) -> list[FileFate]:
    """`users` maps everything that may need a file to the words by which it would name it."""
    return [FileFate(it, it.stat().st_size, _why_kept(it, users)) for it in files if it.is_file()]


def carry_out(fates: Iterable[FileFate]) -> None:
    for fate in (it for it in fates if not it.why_kept):
        records.delete_own(fate.path.resolve())
        if repository := cache.repository_of(fate.path):
            cache.tidy(repository)


def _why_kept(path: Path, users: Mapping[str, Sequence[str]]) -> str:
    if cache.is_partial(path):
        return ""
    own_links, repository = records.own_links(path), cache.repository_of(path)
    if own_links is None or repository is None:
        return "the launcher did not download it"
    if set(cache.links_to(path, repository)) - set(own_links):
        return "another program's download shares it"
    for user, words in users.items():
        if any(_may_mean(word.rpartition("=")[2], path, repository) for word in words):
            return f"{user} uses it too"
    return ""


def _may_mean(word: str, path: Path, repository: Path) -> bool:
    if "/" not in word:
        return word == path.name
    if os.path.isfile(word):  # noqa: PTH113
        return any(it.exists() and it.samefile(path) for it in arguments.shards(Path(word)))
    # It may be a path inside a container, or the value of -hf.
    if any(it.name == path.name for it in arguments.shards(Path(word))):
        return True
    named = cache.repository_folder(repository.parent, word.partition(":")[0])
    return named.name.lower() == repository.name.lower()
