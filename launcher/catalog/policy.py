"""Turns the config's groups, matrix or pools into the scheduler's eviction policy."""

import itertools
import re
from collections.abc import Iterator, Mapping

from launcher.config import references, routing
from launcher.config.limits import MAX_MATRIX_NAMES
from launcher.config.loader import Config
from launcher.config.problems import Complaint, KeyPath, suggest
from launcher.config.schema import Settings
from launcher.scheduler.eviction import Policy, one_at_a_time
from launcher.scheduler.policies import expressions
from launcher.scheduler.policies.capacity import CapacityPolicy, Tenant
from launcher.scheduler.policies.expressions import CycleError, Expression, ExpressionError
from launcher.scheduler.policies.groups import GroupPolicy, GroupRules
from launcher.scheduler.policies.matrix import MatrixPolicy

_VAR = re.compile(r"[A-Za-z0-9._-]{1,32}")


def build(config: Config) -> Policy:
    """Returns the eviction policy, or raises ConfigError."""
    settings, router = config.settings, config.settings.router
    policy: Policy = one_at_a_time
    if router.use == "matrix" and router.settings.matrix:
        policy = _matrix(config, router.settings.matrix)
    elif router.use == "capacity" and router.settings.capacity:
        tenants = {k: Tenant(v.capacities, v.evict_cost) for k, v in settings.models.items()}
        policy = CapacityPolicy(router.settings.capacity.pools, tenants)
    elif router.use == "memory":
        return policy  # The supervisor replaces this once it has measurements.
    elif router.settings.groups:
        group_of: dict[str, GroupRules] = {}
        for it in router.settings.groups.values():
            group_of |= dict.fromkeys(it.members, GroupRules(it.swap, it.exclusive, it.persistent))
        policy = GroupPolicy(group_of)
    config.refuse(_conflicting_targets(settings, policy))
    return policy


def _matrix(config: Config, matrix: routing.Matrix) -> MatrixPolicy:
    key = (*config.settings.router_key, "matrix")
    ids = {model: model for model in config.settings.models} | matrix.vars
    sets: dict[str, Expression] = {}
    config.refuse(_too_many_names(key, matrix))
    settings = config.settings
    bad_names = _bad_names(key, matrix, settings)
    bad_names = (it for it in bad_names if not references.may_appear(it, settings))
    parsed = _parse(key, matrix, ids, sets, knows_all=not settings.model_dirs)
    config.refuse(itertools.chain(bad_names, parsed))
    try:
        sets = expressions.in_solving_order(sets)
    except CycleError as cycle:
        text = "refers to itself, directly or through other sets"
        raise config.error((*key, "sets", cycle.name), text) from None
    return MatrixPolicy(sets, {ids.get(k, k): cost for k, cost in matrix.evict_costs.items()})


def _too_many_names(key: KeyPath, matrix: routing.Matrix) -> Iterator[Complaint]:
    names = 0
    for name, text in matrix.sets.items():
        names += expressions.count_names(text)
        if names > MAX_MATRIX_NAMES:
            yield (*key, "sets", name), f"takes the sets past {MAX_MATRIX_NAMES:,} names in all"
            return


def _parse(
    key: KeyPath,
    matrix: routing.Matrix,
    ids: Mapping[str, str],
    into: dict[str, Expression],
    knows_all: bool,
) -> Iterator[Complaint]:
    def model_named(name: str) -> str:
        if name not in ids and knows_all:
            hint = suggest(name, ids, "add it to 'vars'")
            raise ExpressionError(f"{name!r} is neither a var nor a model id; {hint}")
        return ids.get(name, name)

    for name, text in matrix.sets.items():
        try:
            into[name] = expressions.parse(text, model_named)
        except ExpressionError as error:
            yield (*key, "sets", name), str(error)
            continue
        for other in expressions.references(into[name]):
            yield from references.unknown((*key, "sets", name), "set", other, matrix.sets)


def _bad_names(key: KeyPath, matrix: routing.Matrix, settings: Settings) -> Iterator[Complaint]:
    for name, model in matrix.vars.items():
        if not _VAR.fullmatch(name):
            yield (*key, "vars", name), "a name is up to 32 letters, digits, '.', '_' and '-'"
        yield from references.unknown((*key, "vars", name), "model id", model, settings.models)
    for name in matrix.evict_costs.keys() - matrix.vars.keys():
        yield from references.unknown(
            (*key, "evict_costs", name), "model id", name, settings.models
        )


def _conflicting_targets(settings: Settings, policy: Policy) -> Iterator[Complaint]:
    """Finds spillover targets that evict each other, and so would only swap back and forth."""
    for name, selector in settings.selectors.items():
        local = {settings.owners[it] for it in selector.targets if it in settings.owners}
        if selector.strategy == "spillover" and any(policy(it, local - {it}) for it in local):
            text = "cannot all be loaded at once; put them in one 'swap: false' group or matrix set"
            yield ("selectors", name, "targets"), text
