"""Who is asking, and what they may do."""

import base64
import hmac
from collections.abc import Sequence
from dataclasses import replace

from aiohttp import web

from launcher.catalog import keys
from launcher.catalog.keys import Key
from launcher.config.schema import Security
from launcher.errors import ApiError
from launcher.router import browsers
from launcher.router.naming import Names, Route
from launcher.router.targets import Local, Remote, Target

_ANYONE = Key("")  # when there are no keys
_CALLER = web.RequestKey("caller", Key)


def admit(request: web.Request, known: Sequence[Key]) -> None:
    """Compares with every key, in constant time."""
    if not known:
        return
    offered = keys.digest(presented_key(request))
    matching = [key for key in known if hmac.compare_digest(offered, key.digest)]
    if not matching:
        raise ApiError(401, "unauthorized", "unauthorized: invalid or missing API key")
    request[_CALLER] = matching[0]


def caller(request: web.Request) -> Key:
    key: Key = request.get(_CALLER, _ANYONE)
    return key


def presented_key(request: web.Request) -> bytes:
    """The first of a Basic password, a Bearer token and `x-api-key`, as in llama-swap."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    key = b""
    if scheme.lower() == "bearer":
        key = _as_bytes(credentials.strip())
    elif scheme.lower() == "basic":
        try:
            key = base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            key = b""
    return key or _as_bytes(request.headers.get("x-api-key", ""))


def why_not_admin(request: web.Request, security: Security) -> str | None:
    key = caller(request)
    if not key.is_admin:
        return "this needs a key with 'admin: true'"
    if key is _ANYONE:
        return browsers.strange_host(request, security) or browsers.other_page(request, security)
    # A browser that has been given a password sends it along for any page.
    is_basic = request.headers.get("Authorization", "").lower().startswith("basic")
    return browsers.other_page(request, security) if is_basic else None


def require_admin(request: web.Request, security: Security) -> None:
    if reason := why_not_admin(request, security):
        raise _forbidden(reason)


def may_see(request: web.Request, *names: str) -> bool:
    """Whether the key's `models` has any of these."""
    allowed = caller(request).models
    return allowed is None or not allowed.isdisjoint(names)


def require_target(request: web.Request, target: Target) -> None:
    if not _may_use(request, target):
        raise _forbidden("this key may not use that model")


def route(request: web.Request, names: Names, asked: object, may_default: bool = True) -> Route:
    """Only the targets that the key may use. A selector or pin in its list grants all of theirs."""
    if caller(request).models is None:
        return names.route(asked, may_default)
    try:
        found = names.route(asked, may_default)
    except ApiError as error:  # whose message suggests names that may not be for this key
        raise ApiError(error.status, error.code, error.message.partition(";")[0]) from None
    is_pin = asked in names.pins if isinstance(asked, str) else False
    if may_see(request, found.selector or "") or (is_pin and may_see(request, str(asked))):
        return found
    if targets := [target for target in found.targets if _may_use(request, target)]:
        return replace(found, targets=targets)
    raise _forbidden("this key may not use that model")


def local(request: web.Request, names: Names, asked: str) -> Local:
    """For the routes that act on a model of this box. No default stands in."""
    for target in route(request, names, asked, may_default=False).targets:
        if isinstance(target, Local):
            return target
    raise ApiError(409, "conflict", f"{asked} is on a peer; ask that peer itself")


def _may_use(request: web.Request, target: Target) -> bool:
    if isinstance(target, Remote):
        return may_see(request, target.id, target.name)
    return may_see(request, target.id)


def _forbidden(reason: str) -> ApiError:
    return ApiError(403, "forbidden", f"forbidden: {reason}")


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
