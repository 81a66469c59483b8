"""Evicts by llama-swap's groups. Models in no group share one that runs one at a time."""

from collections.abc import Mapping, Set
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class GroupRules:
    swap: bool = True  # Its members evict each other.
    exclusive: bool = True  # Its members evict other groups.
    persistent: bool = False  # Other groups cannot evict it.


_DEFAULT = GroupRules()


@dataclass(frozen=True)
class GroupPolicy:
    groups: Mapping[str, GroupRules]  # The key is the model.

    def __call__(self, wanted: str, resident: Set[str]) -> Set[str]:
        own = self.groups.get(wanted, _DEFAULT)

        def must_go(group: GroupRules) -> bool:
            return own.swap if group is own else own.exclusive and not group.persistent

        return {model for model in resident if must_go(self.groups.get(model, _DEFAULT))}
