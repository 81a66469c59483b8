"""Checks what the sender of a request may do. A reload checks the rights it has used again."""

import base64
import contextlib
from dataclasses import dataclass, field, replace

from launcher.catalog.keys import Key, Keyring
from launcher.errors import ApiError, forbidden
from launcher.routing.names import NameResolver, Route
from launcher.routing.targets import Local, Remote, Target


@dataclass(frozen=True)
class Rights:
    key: Key
    keyring: Keyring
    why_not_admin: str | None


@dataclass(eq=False)
class Caller:
    rights: Rights
    # This is the key as it was sent, even if none is required.
    presented: bytes = field(repr=False)
    _needs_admin: bool = False
    _needs_one_of: list[tuple[str, ...]] = field(default_factory=list)

    def check(self) -> None:
        """Raises ApiError unless the rights cover all that the request has relied on."""
        if self._needs_admin and self.rights.why_not_admin:
            raise forbidden(self.rights.why_not_admin)
        if not all(self.may_see(*names) for names in self._needs_one_of):
            raise forbidden("this key may not use that model")

    def may_see(self, *names: str) -> bool:
        """Tells whether the key's `models` has any of these names."""
        allowed = self.rights.key.models
        return allowed is None or not allowed.isdisjoint(names)

    def require_admin(self) -> None:
        self._needs_admin = True
        self.check()

    def require_target(self, target: Target) -> None:
        self._needs_one_of.append(_names_of(target))
        self.check()

    def resolve(self, names: NameResolver, asked: object, may_default: bool = True) -> Route:
        """Returns the targets that the key may use. A selector or pin grants all of its own."""
        try:
            route = names.resolve(asked, may_default)
        except ApiError as error:
            if self.rights.key.models is None:
                raise
            # The rest of the message suggests names that may not be for this key.
            raise ApiError(error.status, error.code, error.message.partition(";")[0]) from None
        pin = asked if isinstance(asked, str) and asked in names.pins else None
        grants = tuple(filter(None, (route.selector, pin)))
        targets = [it for it in route.targets if self.may_see(*grants, *_names_of(it))]
        if not targets:
            raise forbidden("this key may not use that model")
        self._needs_one_of += ((*grants, *_names_of(target)) for target in targets)
        return replace(route, targets=targets)

    def resolve_local(self, names: NameResolver, asked: str) -> Local:
        """Resolves a name for the routes that act on a local model. No default stands in."""
        for target in self.resolve(names, asked, may_default=False).targets:
            if isinstance(target, Local):
                return target
        raise ApiError(409, "conflict", f"{asked} is on a peer; ask that peer itself")


def secret_in(authorization: str) -> bytes:
    """Returns the Basic password or Bearer token in an Authorization header."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    is_bearer = scheme.lower() == "bearer"
    return credentials.strip().encode(errors="surrogateescape") if is_bearer else b""


def _names_of(target: Target) -> tuple[str, ...]:
    return (target.id, target.name) if isinstance(target, Remote) else (target.id,)
