"""Changes which builds are there to be chosen: it admits, prefers and removes them."""

import shutil
from dataclasses import dataclass

from launcher.backends import builds, devices, records
from launcher.backends.builds import Build
from launcher.backends.records import Mark
from launcher.config.loader import Config


@dataclass(frozen=True)
class Admission:
    """Holds the records as they will be once a new build is in."""

    name: str
    mark: Mark
    choices: dict[str, str]

    def builds(self, config: Config | None) -> list[Build]:
        return builds.arranged(config, builds.marks() | {self.name: self.mark}, self.choices)

    def carry_out(self) -> None:
        records.write_mark(self.name, self.mark)
        records.write_choices(self.choices)


def admission(name: str, sha256: str, by_number: bool) -> Admission:
    """A new build takes over its kind, unless one with a higher number is there.

    An archive that was not asked for by its number takes over even then, since Lemonade's numbers
    cannot be compared with llama.cpp's.
    """
    kind, mark, choices = devices.kind_of(name), Mark(sha256=sha256), records.choices()
    others = {it: own for it, own in builds.marks().items() if devices.kind_of(it) == kind}
    sound = (builds.rank(it, own) for it, own in others.items() if not own.failure and it != name)
    top = max(sound, default=-1)
    if builds.rank(name, mark) <= top:
        if by_number or not sha256:
            return Admission(name, mark, choices)
        mark = Mark(sha256=sha256, rank=top + 1)
    kept = {key: it for key, it in choices.items() if key not in (kind, "auto")}
    # Whoever has led `auto` to this kind does not mean an upgrade to lead it away.
    follows = {"auto": name} if choices.get("auto") in others else {}
    return Admission(name, mark, kept | follows)


def prefer(name: str, kind: str | None) -> None:
    records.write_choices(records.choices() | dict.fromkeys(filter(None, (kind, "auto")), name))


def remove(name: str) -> None:
    """The mark goes first, so a removal that is cut short leaves nothing that would be used."""
    prefix = records.folder() / name
    if prefix.is_symlink():  # What the user has linked here is not ours to delete.
        prefix.unlink()
    else:
        (prefix / records.INSTALLED_MARK).unlink(missing_ok=True)
        shutil.rmtree(prefix)
    records.write_choices({key: it for key, it in records.choices().items() if it != name})
