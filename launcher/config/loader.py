"""Loads a config, and gives every problem its file and line.

Each file is parsed into a tree of nodes that know their location. The trees are merged, macros are
expanded, and pydantic checks the types. The checks that span several keys come last. They report
only a key's path, which is looked up in the merged tree to find the line.
"""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from launcher.config import files, macros, missing_keys, parsing, review, unknown_keys
from launcher.config.environment import parse_with_environment
from launcher.config.limits import SizeBudget
from launcher.config.merge import as_whole_config, merge
from launcher.config.problems import Complaint, ConfigError, KeyPath, Problem, fail, first_few
from launcher.config.schema import Settings
from launcher.config.tree import Node

_MAPPING = "expected indented 'key: value' lines under it"
_MESSAGES = {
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
    lookalike_spaces: tuple[Problem, ...]

    def problem(self, key: KeyPath, text: str, is_host_specific: bool = False) -> Problem:
        return Problem(self.written.closest(key).location, key, text, is_host_specific)

    def error(self, key: KeyPath, text: str) -> ConfigError:
        return ConfigError(self.problem(key, text))

    def refuse(self, complaints: Iterable[Complaint]) -> None:
        """Raises ConfigError if there are any complaints."""
        if problems := first_few(self.problem(*complaint) for complaint in complaints):
            raise _with_likely_causes(problems, self.lookalike_spaces, self.written)

    def warnings(self) -> list[Problem]:
        reviewed = first_few(
            self.problem(*complaint) for complaint in review.warnings(self.settings)
        )
        return [*self.lookalike_spaces, *unknown_keys.ignored(self.written), *reviewed]

    def path(self, key: KeyPath, written: str) -> Path:
        """Resolves a path from the file that holds it, since a service has no useful cwd."""
        try:
            path = Path(written).expanduser()
        except RuntimeError:
            raise self.error(key, "no such home folder; write it out") from None
        return (self.written.closest(key).location.file.absolute().parent / path).absolute()


def load(source: files.Source, environ: Mapping[str, str]) -> Config:
    """Returns the validated config, or raises ConfigError."""
    texts, budget = source.texts(), SizeBudget()
    spaces = tuple(
        it for file, text in texts.items() for it in parsing.lookalike_spaces(text, file)
    )
    written = None
    try:
        parsed = (parse_with_environment(it, file, environ, budget) for file, it in texts.items())
        documents = [*map(as_whole_config, parsed)]
        written = merge(documents)
        settings, ports = _validated(written, budget)
    except ConfigError as error:
        raise _with_likely_causes(error.problems, spaces, written) from None
    config = Config(settings, ports, written, spaces)
    config.refuse(review.errors(settings, ports))
    if problems := first_few(missing_keys.errors(documents, written, settings)):
        raise ConfigError(*problems, *first_few(spaces))
    return config


def _validated(written: Node, budget: SizeBudget) -> tuple[Settings, dict[str, int]]:
    if not written.entries:
        raise fail(written.location, (), "is empty; add a 'models:' section")
    root, ports = macros.expand(written, {*Settings.known_keys(), *Settings.inert_keys}, budget)
    try:
        return Settings.model_validate(root.plain()), ports
    except ValidationError as error:
        details = error.errors(include_url=False, include_context=False, include_input=False)
        raise ConfigError(*first_few(_explain(each, root) for each in details)) from None


def _explain(error: ErrorDetails, root: Node) -> Problem:
    text = error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    node = root.closest(error["loc"])
    cause = f" ({node.emptied_by} is empty)" if node.emptied_by else ""
    return Problem(node.location, error["loc"], _MESSAGES.get(error["type"], text) + cause)


def _with_likely_causes(
    problems: Iterable[Problem], lookalike_spaces: Iterable[Problem], written: Node | None
) -> ConfigError:
    """Adds the warnings, because `Macros:` or `Proxy:` shows as an error somewhere else."""
    misspelt = unknown_keys.misspelt(written) if written else ()
    return ConfigError(*problems, *first_few(itertools.chain(lookalike_spaces, misspelt)))
