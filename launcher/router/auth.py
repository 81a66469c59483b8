"""Decides who is asking and what they may do, and decides it again after each reload."""

import asyncio
import base64
import contextlib
import hmac
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from aiohttp import web

from launcher.catalog import keys
from launcher.catalog.entries import Catalog
from launcher.catalog.keys import Key
from launcher.errors import ApiError
from launcher.router import browsers, interrupts
from launcher.router.naming import Names, Route
from launcher.router.targets import Local, Remote, Target

_ANYONE = Key("")  # The caller when there are no keys.
# A GET under these can load or unload a model.
_ACTING_PATHS = ("/upstream/", "/comfyui", "/props", "/api/probe/", "/sdapi/", "/v1/audio/")


@dataclass(eq=False)
class Caller:
    """Holds a request's key, and the rights that the request has relied on so far."""

    request: web.Request
    catalog: Catalog
    key: Key = _ANYONE
    _needs_admin: bool = False
    _needs_one_of: list[tuple[str, ...]] = field(default_factory=list)

    def check(self) -> None:
        """Raises ApiError unless the catalog admits this request."""
        self.key = _identify(self.request, self.catalog)
        if reason := self._why_not_admitted() or (self._needs_admin and self.why_not_admin()):
            raise _forbidden(reason)
        if not all(self.may_see(*names) for names in self._needs_one_of):
            raise _forbidden("this key may not use that model")

    def may_see(self, *names: str) -> bool:
        """Tells whether the key's `models` has any of these names."""
        return self.key.models is None or not self.key.models.isdisjoint(names)

    def why_not_admin(self) -> str | None:
        request, security = self.request, self.catalog.settings.security
        if not self.key.is_admin:
            return "this needs a key with 'admin: true'"
        if self.key is _ANYONE and (reason := browsers.check_host(request, security)):
            return reason
        if self.key is _ANYONE or _is_basic(request):
            return browsers.check_same_origin(request, security, self._acts)
        return None

    def require_admin(self) -> None:
        self._needs_admin = True
        self.check()

    def require_target(self, target: Target) -> None:
        self._needs_one_of.append(_names_of(target))
        self.check()

    def route(self, names: Names, asked: object, may_default: bool = True) -> Route:
        """Resolves a name to the targets that the key may use, or a selector or pin grants it."""
        try:
            found = names.route(asked, may_default)
        except ApiError as error:
            if self.key.models is None:
                raise
            # The rest of the message suggests names that may not be for this key.
            raise ApiError(error.status, error.code, error.message.partition(";")[0]) from None
        pin = asked if isinstance(asked, str) and asked in names.pins else None
        grants = tuple(filter(None, (found.selector, pin)))
        targets = [it for it in found.targets if self.may_see(*grants, *_names_of(it))]
        if not targets:
            raise _forbidden("this key may not use that model")
        self._needs_one_of += ((*grants, *_names_of(target)) for target in targets)
        return replace(found, targets=targets)

    def local(self, names: Names, asked: str) -> Local:
        """Resolves a name for the routes that act on a local model. No default stands in."""
        for target in self.route(names, asked, may_default=False).targets:
            if isinstance(target, Local):
                return target
        raise ApiError(409, "conflict", f"{asked} is on a peer; ask that peer itself")

    @property
    def _acts(self) -> bool:
        return self.request.path == "/unload" or self.request.path.startswith(_ACTING_PATHS)

    def _why_not_admitted(self) -> str | None:
        request, security = self.request, self.catalog.settings.security
        if self.key is not _ANYONE and not _is_basic(request):
            return None
        if request.path.startswith("/ui"):  # These files are static, and any page may link to them.
            return None
        # A browser sends a password that it remembers along for any page, but only to its own host.
        is_own_page = not browsers.check_same_origin(request, security, self._acts)
        if self.key is not _ANYONE and is_own_page:
            return None
        return browsers.check_use(request, security, self._acts)


_CALLER = web.RequestKey("caller", Caller)


class Callers:
    """Tracks the requests that are being served, so that a reload can end those it shuts out."""

    def __init__(self) -> None:
        self._tasks: dict[Caller, asyncio.Task[object]] = {}

    @contextlib.contextmanager
    def admit(self, request: web.Request, catalog: Catalog) -> Iterator[Caller]:
        request[_CALLER] = admitted = Caller(request, catalog)
        task = asyncio.current_task()
        assert task
        self._tasks[admitted] = task
        try:
            admitted.check()
            with interrupts.as_errors():
                yield admitted
        finally:
            del self._tasks[admitted], request[_CALLER]

    def configure(self, catalog: Catalog) -> None:
        for admitted, task in self._tasks.items():
            if admitted.request.path == "/api/reload":  # It is owed the outcome of that reload.
                continue
            admitted.catalog = catalog
            try:
                admitted.check()
            except ApiError as refusal:
                interrupts.interrupt(task, refusal)


def caller(request: web.Request) -> Caller:
    return request[_CALLER]


def presented_key(request: web.Request) -> bytes:
    """Returns the first of a Basic password, a Bearer token and `x-api-key`, as llama-swap does."""
    in_header = request.headers.get("x-api-key", "").encode(errors="surrogateescape")
    return secret_in(request.headers.get("Authorization", "")) or in_header


def secret_in(authorization: str) -> bytes:
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    is_bearer = scheme.lower() == "bearer"
    return credentials.strip().encode(errors="surrogateescape") if is_bearer else b""


def _identify(request: web.Request, catalog: Catalog) -> Key:
    """Compares with every key, in constant time."""
    if not catalog.keyring.is_required:
        return _ANYONE
    offered = keys.digest(presented_key(request))
    matching = [key for key in catalog.keyring.keys if hmac.compare_digest(offered, key.digest)]
    if not matching:
        raise ApiError(401, "unauthorized", "unauthorized: invalid or missing API key")
    return matching[0]


def _is_basic(request: web.Request) -> bool:
    return request.headers.get("Authorization", "").lower().startswith("basic")


def _names_of(target: Target) -> tuple[str, ...]:
    return (target.id, target.name) if isinstance(target, Remote) else (target.id,)


def _forbidden(reason: str) -> ApiError:
    return ApiError(403, "forbidden", f"forbidden: {reason}")
