"""Runs the stages in order, and gives every problem its file and line."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from launcher.config import files, macros, missing_keys, parsing, review, unknown_keys
from launcher.config.environment import parse_with_environment
from launcher.config.limits import SizeBudget
from launcher.config.merge import as_whole_config, merge_files
from launcher.config.problems import Complaint, ConfigError, KeyPath, Problem, fail, first_few
from launcher.config.schema import Settings
from launcher.config.tree import Node

_MAPPING = "expected indented 'key: value' lines under it"
_MENDS = {
    "list_type": "expected a list; write [a, b], or one '- item' to a line",
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "missing": "is required",
    "too_short": "cannot be empty",
    "string_too_short": "cannot be empty",
    "string_pattern_mismatch": "holds a character that cannot be sent in a header",
}


@dataclass(frozen=True)
class Config:
    settings: Settings
    ports: Mapping[str, int]
    written: Node = field(repr=False)  # The files are merged, but macros are not expanded.
    false_spaces: tuple[Problem, ...]

    def problem(self, key: KeyPath, text: str, is_host_specific: bool = False) -> Problem:
        return Problem(self.written.closest(key).place, key, text, is_host_specific)

    def error(self, key: KeyPath, text: str) -> ConfigError:
        return ConfigError(self.problem(key, text))

    def refuse(self, findings: Iterable[Complaint]) -> None:
        """Raises ConfigError if there are any."""
        if problems := first_few(self.problem(*finding) for finding in findings):
            raise _with_likely_causes(problems, self.false_spaces, self.written)

    def warnings(self) -> list[Problem]:
        reviewed = first_few(self.problem(*finding) for finding in review.warnings(self.settings))
        return [*self.false_spaces, *unknown_keys.ignored(self.written), *reviewed]

    def path(self, key: KeyPath, written: str) -> Path:
        """A relative path starts from the file that holds it: a service has no useful cwd."""
        try:
            path = Path(written).expanduser()
        except RuntimeError:
            raise self.error(key, "no such home folder; write it out") from None
        return (self.written.closest(key).place.file.absolute().parent / path).absolute()


def load(source: files.Source, environ: Mapping[str, str]) -> Config:
    """Raises ConfigError."""
    texts, tally = source.texts(), SizeBudget()
    spaces = tuple(it for file, text in texts.items() for it in parsing.false_spaces(text, file))
    written = None
    try:
        parsed = (parse_with_environment(it, file, environ, tally) for file, it in texts.items())
        documents = [*map(as_whole_config, parsed)]
        written = merge_files(documents)
        settings, ports = _validated(written, tally)
    except ConfigError as error:
        raise _with_likely_causes(error.problems, spaces, written) from None
    config = Config(settings, ports, written, spaces)
    config.refuse(review.errors(settings, ports))
    if problems := first_few(missing_keys.errors(documents, written, settings)):
        raise ConfigError(*problems, *first_few(spaces))
    return config


def _validated(written: Node, tally: SizeBudget) -> tuple[Settings, dict[str, int]]:
    if not written.entries:
        raise fail(written.place, (), "is empty; add a 'models:' section")
    expanded = macros.expand(written, {*Settings.known_keys(), *Settings.inert_keys}, tally)
    try:
        return Settings.model_validate(expanded.root.plain()), expanded.ports
    except ValidationError as error:
        details = error.errors(include_url=False, include_context=False, include_input=False)
        raise ConfigError(*first_few(_explain(each, expanded.root) for each in details)) from None


def _explain(error: ErrorDetails, root: Node) -> Problem:
    text = error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    node = root.closest(error["loc"])
    cause = f" ({node.emptied_by} is empty)" if node.emptied_by else ""
    return Problem(node.place, error["loc"], _MENDS.get(error["type"], text) + cause)


def _with_likely_causes(
    problems: Iterable[Problem], false_spaces: Iterable[Problem], written: Node | None
) -> ConfigError:
    """Adds the warnings, because `Macros:` or `Proxy:` shows as an error somewhere else."""
    misspelt = unknown_keys.misspelt(written) if written else ()
    return ConfigError(*problems, *first_few(itertools.chain(false_spaces, misspelt)))
