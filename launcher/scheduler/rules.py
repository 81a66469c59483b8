"""Holds all that the scheduler knows of the config."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from launcher.scheduler.eviction import Policy, one_at_a_time


@dataclass(frozen=True)
class ModelRules:
    revision: Hashable = None  # A launch of any other revision is out of date.
    ttl: float = 0  # With 0, the model is never unloaded.
    concurrency_limit: int = 0  # With 0, there is no limit.
    serialize: bool = False
    priority: int = 0


@dataclass(frozen=True)
class Rules:
    models: Mapping[str, ModelRules] = field(default_factory=dict)
    max_wait: float = 60
    max_queue: int = 1024
    policy: Policy = one_at_a_time
    linger: float = 0  # A model that was busy is kept this long for its next request.
    loaded_models_evict: bool = True  # If so, as under groups, every request asks the policy.
