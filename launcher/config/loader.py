"""Loads a config, and gives every problem its file and line.

Each file is parsed into a tree of nodes that know their location. The trees are merged, macros are
expanded, and pydantic checks the types. The checks that span several keys come last. They report
only a key's path, which is looked up in the merged tree to find the line.
"""

import itertools
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from launcher.config import files, macros, missing_keys, parsing, review, unknown_keys
from launcher.config.environment import parse_with_environment
from launcher.config.limits import SizeBudget
from launcher.config.merge import as_whole_config, merge
from launcher.config.problems import (
    Complaint,
    ConfigError,
    KeyPath,
    Location,
    Problem,
    fail,
    first_few,
)
from launcher.config.schema import Model, Settings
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
    lost_keys: tuple[Problem, ...] = ()  # These are reported last, as other errors may cause them.
    left_out: tuple[Problem, ...] = ()  # Each says why a model of the library is not served.
    without_library: "Config | None" = field(default=None, repr=False)

    @property
    def own(self) -> "Config":
        """Returns the part that the user has written."""
        return self.without_library or self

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
        left_out = (replace(it, text=f"{it.text}. It is not served") for it in self.left_out)
        return [*self.lookalike_spaces, *unknown_keys.ignored(self.written), *reviewed, *left_out]

    def place_of(self, model_id: str) -> Location:
        return self.written.closest(("models", model_id)).location

    def model_folders(self) -> list[Path]:
        return [self.path(("modelDirs", at), it) for at, it in enumerate(self.settings.model_dirs)]

    def path(self, key: KeyPath, written: str) -> Path:
        """Resolves a path from the file that holds it, since a service has no useful cwd."""
        try:
            path = Path(written).expanduser()
        except RuntimeError:
            raise self.error(key, "no such home folder; write it out") from None
        return (self.written.closest(key).location.file.absolute().parent / path).absolute()


def load(source: files.Source, environ: Mapping[str, str]) -> Config:
    """Returns the validated config, with no models but its own, or raises ConfigError."""
    return join(read(source, environ), {}, {})


def read(source: files.Source, environ: Mapping[str, str]) -> Config:
    """Reads the files. The checks that span several keys wait for `join`."""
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
    lost_keys = tuple(first_few(missing_keys.errors(documents, written, settings)))
    return Config(settings, ports, written, spaces, lost_keys)


def join(
    own: Config,
    defined: Mapping[str, Node],
    found: Mapping[str, Node],
    unreadable: Iterable[Problem] = (),
) -> Config:
    """Adds the library's models. One that is wrong, or clashes with the config, is left out."""
    models, nodes, left_out = dict(own.settings.models), {}, list(unreadable)
    taken, ports = names_in_use(own.settings), dict(own.ports)
    for name, node in (*defined.items(), *(it for it in found.items() if it[0] not in defined)):
        try:
            models[name] = _added_model(name, node, own.settings, taken)
        except ConfigError as error:
            left_out += error.problems if name in defined else ()
            continue
        nodes[name] = node
        taken |= {name, *models[name].other_names(name)}
        ports[name] = min(own.settings.start_port + len(ports), 65535)
    config = replace(own, left_out=tuple(left_out))
    if nodes:
        written = own.written.entries
        section = written.get("models", own.written.with_value({}))
        written = {**written, "models": section.with_value(section.entries | nodes)}
        config = replace(
            config,
            settings=own.settings.with_models(models),
            ports=ports,
            written=own.written.with_value(written),
        )
    config = replace(config, without_library=own)
    config.refuse(review.errors(config.settings, ports))
    if own.lost_keys:
        raise ConfigError(*own.lost_keys, *first_few(own.lookalike_spaces))
    return config


def names_in_use(settings: Settings) -> set[str]:
    remote = ((peer, model) for peer, it in settings.peers.items() for model in it.models)
    of_peers = (name for peer, model in remote for name in (model, f"{peer}/{model}"))
    return {*settings.owners, *settings.selectors, *of_peers}


def _added_model(name: str, node: Node, settings: Settings, taken: Set[str]) -> Model:
    key = ("models", name)
    root = node.with_value({"models": node.with_value({name: node})})
    try:
        model = Model.model_validate(node.plain())
    except ValidationError as error:
        raise ConfigError(_explain(error.errors()[0], root, key)) from None
    complaints = [*review.model_errors(name, model, settings)]
    for other in taken & {name, *model.other_names(name)}:
        complaints.append((key, f"the name {other!r} is already in use"))
    if complaints:
        raise fail(root.closest(complaints[0][0]).location, *complaints[0])
    pools = settings.router.use == "capacity" and settings.router.settings.capacity
    if pools and not model.capacities:  # Its size in the owner's units is not known.
        return model.model_copy(update={"capacities": pools.pools})
    return model


def _validated(written: Node, budget: SizeBudget) -> tuple[Settings, dict[str, int]]:
    if not written.entries:
        raise fail(written.location, (), "is empty; add a 'models:' section")
    root, ports = macros.expand(written, {*Settings.known_keys(), *Settings.inert_keys}, budget)
    try:
        return Settings.model_validate(root.plain()), ports
    except ValidationError as error:
        details = error.errors(include_url=False, include_context=False, include_input=False)
        raise ConfigError(*first_few(_explain(each, root) for each in details)) from None


def _explain(error: ErrorDetails, root: Node, under: KeyPath = ()) -> Problem:
    text = error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    node = root.closest(key := (*under, *error["loc"]))
    cause = f" ({node.emptied_by} is empty)" if node.emptied_by else ""
    return Problem(node.location, key, _MESSAGES.get(error["type"], text) + cause)


def _with_likely_causes(
    problems: Iterable[Problem], lookalike_spaces: Iterable[Problem], written: Node | None
) -> ConfigError:
    """Adds the warnings, because `Macros:` or `Proxy:` shows as an error somewhere else."""
    misspelt = unknown_keys.misspelt(written) if written else ()
    return ConfigError(*problems, *first_few(itertools.chain(lookalike_spaces, misspelt)))
