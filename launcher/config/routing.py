"""Defines the keys that say which models may run together, and which model a name selects."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from launcher.config.fields import Count, Integer, Metadata, Size, String, Switch
from launcher.config.limits import MAX_TARGETS
from launcher.config.section import Section


class Group(Section):
    swap: Switch = True
    exclusive: Switch = True
    persistent: Switch = False
    members: list[String] = []


class Matrix(Section):
    vars: dict[str, String] = {}
    evict_costs: Annotated[dict[str, Count], Field(alias="evict_costs")] = {}
    sets: Annotated[dict[str, String], Field(min_length=1)]


class Capacity(Section):
    pools: Annotated[dict[str, Count], Field(min_length=1)]


class MemorySettings(Section):
    reserve: Size = 1 << 30  # llama-server offloads fewer layers to keep this much free.
    limits: dict[str, Size] = {}


class RouterSettings(Section):
    groups: dict[str, Group] = {}
    matrix: Matrix | None = None
    capacity: Capacity | None = None
    memory: MemorySettings = MemorySettings()


class Router(Section):
    use: Literal["group", "matrix", "capacity", "memory"] = "group"
    settings: RouterSettings = RouterSettings()


class Fifo(Section):
    priority: dict[str, Integer] = {}


class QueueSettings(Section):
    fifo: Fifo = Fifo()


class SchedulerConfig(Section):
    use: Literal["fifo"] = "fifo"
    settings: QueueSettings = QueueSettings()


class Routing(Section):
    router: Router = Router()
    scheduler: SchedulerConfig = SchedulerConfig()


class Profile(Section):
    description: String = ""
    pins: Annotated[dict[str, String], Field(min_length=1)]  # An empty target disables the name.


def _not_the_old_form(given: Any) -> Any:
    if isinstance(given, list):
        raise ValueError("a list of models is the old form; use 'groups', or give it 'pins'")
    return given


Profiles = dict[str, Annotated[Profile, BeforeValidator(_not_the_old_form)]]


class SelectorSettings(Section):
    spillover: Count = 1


class Selector(Section):
    strategy: Literal["pin", "warm", "spillover"]
    targets: Annotated[list[String], Field(min_length=1, max_length=MAX_TARGETS)]
    settings: SelectorSettings = SelectorSettings()
    name: String = ""
    description: String = ""
    unlisted: Switch = False
    metadata: Metadata = {}
