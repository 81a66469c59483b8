"""Decides who is asking and what they may do, and decides it again after each reload."""

import asyncio
import contextlib
import hmac
from collections.abc import Iterator

from aiohttp import web

from launcher.catalog import keys
from launcher.catalog.entries import Catalog
from launcher.catalog.keys import Key, Keyring
from launcher.errors import ApiError, forbidden
from launcher.proxy.app_keys import CALLER
from launcher.routing.callers import Caller, Rights, secret_in
from launcher.server import browsers, sign_ins
from launcher.system import interrupts

_ANYONE = Key("")  # This is every caller's key when there are none.
# A GET under these paths can load or unload a model.
_MAY_LOAD = ("/unload", "/upstream/", "/comfyui", "/props", "/api/probe/", "/sdapi/", "/v1/audio/")


class Authenticator:
    """Tracks the admitted requests, so that a reload can end those that it shuts out."""

    def __init__(self) -> None:
        self._admitted: dict[asyncio.Task[object], web.Request] = {}

    @contextlib.contextmanager
    def admit(self, request: web.Request, catalog: Catalog) -> Iterator[Caller]:
        key = presented_key(request, catalog.keyring)
        request[CALLER] = caller = Caller(rights(request, catalog), key)
        self._admitted[task := interrupts.current_task()] = request
        try:
            with interrupts.as_errors():
                yield caller
        finally:
            del self._admitted[task]

    def adopt(self, task: asyncio.Task[object], request: web.Request) -> None:
        """Ends work that outlives its request, as that request would have been ended."""
        self._admitted.setdefault(task, request)
        task.add_done_callback(lambda _: self._admitted.pop(task, None))

    def check_again(self, catalog: Catalog) -> None:
        for task, request in self._admitted.items():
            if request.path == "/api/reload":  # It is owed the outcome of this very reload.
                continue
            try:
                request[CALLER].rights = rights(request, catalog)
                request[CALLER].check()
            except ApiError as refusal:
                interrupts.interrupt(task, refusal)


def rights(request: web.Request, catalog: Catalog) -> Rights:
    """Raises ApiError for a caller who may do nothing."""
    key, security = _identify(request, catalog.keyring), catalog.settings.security
    why_not_admin = None if key.is_admin else "this needs a key with 'admin: true'"
    # A browser sends a password that it remembers along for any page, but only to its own host.
    if key is _ANYONE or request.headers.get("Authorization", "").lower().startswith("basic"):
        may_load = request.path.startswith(_MAY_LOAD)
        why_foreign = browsers.check_host(request, security) if key is _ANYONE else None
        why_foreign = why_foreign or browsers.check_same_origin(request, security, may_load)
        if why_foreign and (refusal := browsers.check_use(request, security, may_load)):
            raise forbidden(refusal)
        why_not_admin = why_not_admin or why_foreign
    return Rights(key, catalog.keyring, why_not_admin)


def _identify(request: web.Request, keyring: Keyring) -> Key:
    """Compares with every key, in constant time."""
    if not keyring.is_required:
        return _ANYONE
    offered = keys.digest(presented_key(request, keyring))
    matching = [key for key in keyring.keys if hmac.compare_digest(offered, key.digest)]
    if not matching:
        raise ApiError(401, "unauthorized", "unauthorized: invalid or missing API key")
    return matching[0]


def presented_key(request: web.Request, keyring: Keyring) -> bytes:
    """Returns the first of a Basic password, a Bearer token and `x-api-key`, as llama-swap does.

    The dashboard's sign-in comes before them, since a browser cannot be made to drop a password.
    """
    in_header = request.headers.get("x-api-key", "").encode(errors="surrogateescape")
    if sign_ins.is_signing_in(request):
        return in_header
    if keyring.is_required and (signed_in := sign_ins.key_in(request)) is not None:
        return signed_in
    return secret_in(request.headers.get("Authorization", "")) or in_header
