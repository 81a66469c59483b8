"""Finds names that refer to nothing, and names that are ambiguous."""

from collections import Counter
from collections.abc import Collection, Iterator

from launcher.config.problems import Complaint, KeyPath, suggest
from launcher.config.schema import Settings

_PRIORITY = ("routing", "scheduler", "settings", "fifo", "priority")
_ON_STARTUP = ("hooks", "on_startup")


class _NoSuchModel(str):
    """Marks the text of a complaint that a file which appears later could settle."""


def errors(settings: Settings) -> Iterator[Complaint]:
    return (it for it in _all(settings) if not may_appear(it, settings))


def may_appear(complaint: Complaint, settings: Settings) -> bool:
    """Files under `modelDirs` come and go, and one that is away must not stop the others."""
    return bool(settings.model_dirs) and isinstance(complaint[1], _NoSuchModel)


def _all(settings: Settings) -> Iterator[Complaint]:
    yield from _aliases(settings)
    yield from _peers(settings)
    yield from _groups(settings)
    targets = _Targets(settings)
    yield from _selectors(settings, targets)
    for profile_id, profile in settings.profiles.items():
        for name, target in profile.pins.items():
            if target and target not in settings.selectors:
                yield from targets.check(("profiles", profile_id, "pins", name), target)
    if settings.default_model and settings.default_model not in settings.selectors:
        yield from targets.check(("defaultModel",), settings.default_model)
    yield from _keys(settings, targets)
    for name in settings.routing.scheduler.settings.fifo.priority:
        yield from unknown((*_PRIORITY, name), "model", name, settings.owners)
    if profile_id := settings.hooks.on_startup.profile:
        yield from unknown((*_ON_STARTUP, "profile"), "profile", profile_id, settings.profiles)


def warnings(settings: Settings) -> Iterator[Complaint]:
    if settings.model_dirs:
        yield from (it for it in _all(settings) if may_appear(it, settings))
    for index, name in enumerate(settings.hooks.on_startup.preload):
        yield from unknown((*_ON_STARTUP, "preload", index), "model", name, settings.owners)


def unknown(key: KeyPath, kind: str, name: str, known: Collection[str]) -> Iterator[Complaint]:
    if name not in known:
        text = f"no {kind} {name!r}; {suggest(name, known, f'name one of the {kind}s')}"
        yield key, _NoSuchModel(text) if kind.startswith("model") else text


class _Targets:
    """Knows the names that a pin or a selector may refer to."""

    def __init__(self, settings: Settings) -> None:
        pairs = {(name, model) for name, peer in settings.peers.items() for model in peer.models}
        self._hosts = Counter(model for _, model in pairs)
        unique = (model for model, hosts in self._hosts.items() if hosts == 1)
        self._known = {*settings.owners, *(f"{peer}/{model}" for peer, model in pairs), *unique}
        self._open_ended = tuple(f"{name}/" for name, it in settings.peers.items() if it.discover)

    def check(self, key: KeyPath, name: str) -> Iterator[Complaint]:
        if name in self._known:
            return
        if name in self._hosts:
            yield key, f"several peers have {name!r}; write PEER/{name}"
        elif not name.startswith(self._open_ended):
            yield from unknown(key, "model", name, self._known)


def _aliases(settings: Settings) -> Iterator[Complaint]:
    owners: dict[str, str] = {}
    for model_id, model in settings.models.items():
        key = ("models", model_id)
        locations: dict[str, KeyPath] = {}
        for name in (it for it in model.filters.set_params_by_id if it != model_id):
            locations[name] = (*key, "filters", "setParamsByID", name)
            if name in settings.models:
                yield locations[name], "is the id of another model; choose another name"
        locations |= {alias: (*key, "aliases", index) for index, alias in enumerate(model.aliases)}
        for alias, location in locations.items():
            if (owner := owners.setdefault(alias, model_id)) != model_id:
                yield location, f"{alias!r} is an alias of {owner} too; remove one"


def _pinned_names(settings: Settings) -> set[str]:
    return {name for profile in settings.profiles.values() for name in profile.pins}


def _peers(settings: Settings) -> Iterator[Complaint]:
    taken = {*settings.owners, *settings.selectors, *_pinned_names(settings)}
    for peer_id, peer in settings.peers.items():
        if not (peer.models or peer.discover):
            yield ("peers", peer_id), "needs 'models: [...]', or 'discover: true'"
        for index, model in enumerate(peer.models):
            if (name := f"{peer_id}/{model}") in taken:
                text = f"{name!r} is also a model, alias, selector or pin; rename one"
                yield ("peers", peer_id, "models", index), text


def _keys(settings: Settings, targets: _Targets) -> Iterator[Complaint]:
    pinned = _pinned_names(settings)
    for index, key in enumerate(settings.api_keys):
        if bool(key.key) == bool(key.key_file):
            yield ("apiKeys", index), "needs either 'key' or 'keyFile'"
        if key.admin and key.models is not None:
            yield (
                ("apiKeys", index),
                "an admin reads every model's requests; remove 'admin' or 'models'",
            )
        # A misspelt limit must not be ignored. The word is not quoted, as it may be the key.
        for name in key.model_extra or ():
            hint = suggest(name, key.known_keys(), f"it takes {', '.join(key.known_keys())}")
            yield ("apiKeys", index), f"has an unknown field; {hint}"
        for name in key.models or ():
            if name not in settings.selectors and name not in pinned:
                yield from targets.check(("apiKeys", index, "models"), name)


def _groups(settings: Settings) -> Iterator[Complaint]:
    group_of: dict[str, str] = {}
    groups = settings.router.settings.groups if settings.router.use == "group" else {}
    for group_id, group in groups.items():
        for index, member in enumerate(group.members):
            key: KeyPath = (*settings.router_key, "groups", group_id, "members", index)
            if member in group_of:
                yield key, f"{member!r} is already in the group {group_of[member]}; remove one"
            yield from unknown(key, "model id", member, settings.models)
            group_of[member] = group_id


def _selectors(settings: Settings, targets: _Targets) -> Iterator[Complaint]:
    for selector_id, selector in settings.selectors.items():
        if selector_id in settings.owners:
            yield ("selectors", selector_id), "is also a model's id or alias; rename one"
        seen = set()
        for index, name in enumerate(selector.targets):
            key, model = ("selectors", selector_id, "targets", index), settings.owners.get(name)
            if name in settings.selectors:
                yield key, f"{name!r} is a selector; list its targets instead"
            elif faults := list(targets.check(key, name)):
                yield from faults
            elif selector.strategy == "warm" and model is None:
                yield key, "'warm' takes only models of this machine; use 'pin' or 'spillover'"
            elif selector.strategy == "spillover" and (model or name) in seen:
                yield key, f"{name!r} is the same model as an earlier target; remove it"
            seen.add(model or name)
