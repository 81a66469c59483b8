"""Turns the name that a client asked for into the targets to try, in order.

llama-swap's rules come first: the profile's pin, a selector, an id or alias, `PEER/MODEL`, and a
bare name that one peer has. Only then are `:latest`, wildcards and `defaultModel` tried.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from launcher.catalog.entries import LATEST, no_router, unknown_model
from launcher.errors import ApiError
from launcher.routing.peers.directory import PeerDirectory
from launcher.routing.selectors import Balancer
from launcher.routing.targets import Local, Remote, Target
from launcher.supervisor.supervisor import Supervisor
from launcher.system.publisher import Publisher


@dataclass(frozen=True)
class Route:
    targets: list[Target]
    selector: str | None = None


class NameResolver:
    def __init__(self, supervisor: Supervisor, peers: PeerDirectory) -> None:
        self.profile: str | None = None
        self.profile_changes: Publisher[str | None] = Publisher()
        self.balancer = Balancer(supervisor)
        self._supervisor = supervisor
        self._peers = peers

    def activate(self, profile: str | None) -> None:
        self.profile = profile
        self.profile_changes.publish(profile)

    @property
    def pins(self) -> Mapping[str, str]:
        profile = self._supervisor.catalog.settings.profiles.get(self.profile or "")
        return profile.pins if profile else {}

    def resolve(self, asked: object, may_default: bool = True) -> Route:
        """Resolves a request's `model`. `defaultModel` stands in if it is absent or unknown."""
        name = asked if isinstance(asked, str) else ""
        default = self._supervisor.catalog.settings.default_model
        if route := self._find(name):
            return route
        stands_in = may_default and default and not self._peers.find(name)
        if stands_in and (route := self._find(default)):
            return route
        if not name:
            message = "no model id could be identified; set 'model' to a name from /v1/models"
            raise ApiError(404, "not_found", message, param="model")
        raise self._unknown(name)

    def exactly(self, name: str) -> Target | None:
        """Resolves for /upstream, which knows pins but no selectors, wildcards or default."""
        return self._target(self.pins.get(name, name), may_guess=name in self.pins)

    def targets_of(self, selector: str) -> list[Target]:
        names = self._supervisor.catalog.settings.selectors[selector].targets
        return [_renamed(target) for name in names if (target := self._target(name))]

    def _find(self, name: str) -> Route | None:
        catalog = self._supervisor.catalog
        if route := self._pinned(name):
            return route
        if name.endswith(LATEST) and (route := self._pinned(name.removesuffix(LATEST))):
            return route
        known = catalog.match_name(name)
        return self._pinned(known) if known else None

    def _pinned(self, name: str) -> Route | None:
        pin = self.pins.get(name)
        if pin is None:
            return self._unpinned(name)
        if not pin:
            raise no_router(name, f"the profile {self.profile} disables it")
        route = self._unpinned(pin)
        return route and replace(route, targets=[*map(_renamed, route.targets)])

    def _unpinned(self, name: str) -> Route | None:
        selector = self._supervisor.catalog.settings.selectors.get(name)
        if selector is None:
            target = self._target(name)
            return Route([target]) if target else None
        targets = self.targets_of(name)
        return Route(self.balancer.order(name, selector, targets), name) if targets else None

    def _target(self, name: str, may_guess: bool = True) -> Target | None:
        if entry := self._supervisor.catalog.names.get(name):
            return Local(entry, name)
        hosts = self._peers.find(name)
        if may_guess and not hosts and not name.endswith(LATEST):
            hosts = self._peers.guess(name)
        return Remote(*hosts[0], name) if len(hosts) == 1 else None

    def _unknown(self, name: str) -> ApiError:
        catalog = self._supervisor.catalog
        if hosts := self._peers.find(name):
            spelled = " or ".join(f"{peer.id}/{model}" for peer, model in hosts)
            return no_router(name, f"several peers have it: use {spelled}")
        others: Iterable[str] = (
            *(name for name, it in catalog.settings.selectors.items() if not it.unlisted),
            *(f"{peer.id}/{model}" for peer, model in self._peers.models()),
        )
        return unknown_model(name, [*catalog.listed_names(), *others])


def _renamed(target: Target) -> Target:
    return replace(target, is_renamed=True) if isinstance(target, Local) else target
