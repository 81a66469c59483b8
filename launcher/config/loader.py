"""Runs the stages in order, and gives every problem its file and line."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from launcher.config import files, macros, review
from launcher.config.environment import parse_with_environment
from launcher.config.merge import merge_files
from launcher.config.problems import ConfigError, KeyPath, Problem, fail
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
    root: Node = field(repr=False)

    def problem(self, key: KeyPath, text: str, is_of_the_box: bool = False) -> Problem:
        return Problem(self.root.closest(key).place, key, text, is_of_the_box)

    def warnings(self) -> list[Problem]:
        return [self.problem(*finding) for finding in review.warnings(self.settings)]

    def path(self, key: KeyPath, written: str) -> Path:
        """A relative path starts from the file that holds it: a service has no useful cwd."""
        try:
            path = Path(written).expanduser()
        except RuntimeError:
            raise ConfigError(self.problem(key, "no such home folder; write it out")) from None
        return (self.root.closest(key).place.file.absolute().parent / path).absolute()


def load(source: files.Source, environ: Mapping[str, str]) -> Config:
    """Raises ConfigError."""
    documents = [parse_with_environment(files.read(path), path, environ) for path in source.paths()]
    merged = merge_files(documents)
    if not merged.entries:
        raise fail(merged.place, (), "is empty; add a 'models:' section")
    expanded = macros.expand(merged, {*Settings.known_keys(), *Settings.inert_keys})
    try:
        settings = Settings.model_validate(expanded.root.plain())
    except ValidationError as error:
        raise ConfigError(*(_explain(each, expanded.root) for each in error.errors())) from None

    config = Config(settings, expanded.ports, expanded.root)
    findings = list(review.errors(settings))
    if max(expanded.ports.values(), default=0) > 65535:
        findings.append((("startPort",), "leaves too few ports for the models; lower it"))
    if findings:
        raise ConfigError(*(config.problem(*finding) for finding in findings))
    return config


def _explain(error: ErrorDetails, root: Node) -> Problem:
    text = error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    return Problem(root.closest(error["loc"]).place, error["loc"], _MENDS.get(error["type"], text))
