"""llama-swap's groups. A model in no group is in a default one, which runs one model at a time."""

from collections.abc import Mapping, Set
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class GroupRules:
    swap: bool = True  # its members evict each other
    exclusive: bool = True  # its members evict other groups
    persistent: bool = False  # other groups cannot evict it


_DEFAULT = GroupRules()


@dataclass(frozen=True)
class GroupPolicy:
    homes: Mapping[str, GroupRules]  # by model

    def __call__(self, wanted: str, resident: Set[str]) -> Set[str]:
        own = self.homes.get(wanted, _DEFAULT)

        def must_go(home: GroupRules) -> bool:
            return own.swap if home is own else own.exclusive and not home.persistent

        return {model for model in resident if must_go(self.homes.get(model, _DEFAULT))}
