"""Tries a route's targets in order, until one answers or no other should be asked."""

import contextlib
import logging
from collections.abc import Iterator

from launcher.activity import quotes
from launcher.errors import ApiError, StoppedError, is_the_servers_fault
from launcher.proxy.app_keys import NAMES, SUPERVISOR
from launcher.proxy.client_stream import ClientStream
from launcher.proxy.servers import UndeliveredError
from launcher.routing.names import Route
from launcher.routing.targets import Remote, Target
from launcher.scheduler.states import LOADING, SERVING

log = logging.getLogger(__name__)


class Failover:
    """Yields targets. Serve each inside `attempt`, which absorbs an error worth a retry."""

    def __init__(self, route: Route, client: ClientStream) -> None:
        self._selector = route.selector
        self._left = list(route.targets)
        self._client = client
        self._restarted: set[str] = set()

    def __iter__(self) -> Iterator[Target]:
        while self._left:
            yield self._left.pop(0)

    @contextlib.contextmanager
    def attempt(self, target: Target) -> Iterator[None]:
        client, notes = self._client, self._client.record.notes
        client.record.model, client.has_fallback = target.id, bool(self._left)
        notes["selector"] = [self._selector] if self._selector else []
        try:
            with client.request.app[NAMES].balancer.holding(self._selector, target):
                yield
            self._left = []
        except ApiError as error:
            if client.has_replied:
                raise
            if isinstance(error, UndeliveredError) and target.id not in self._restarted:
                self._restarted.add(target.id)
                self._left.insert(0, target)
                return
            self._left = self._fallbacks(target, error)
            if not self._left:
                raise
            said = error.message.partition("\n")[0][:200]
            cause = said[: quotes.start(said, [client.record.request_body], error.is_a_servers)]
            log.warning("%s: trying the next target: %s", self._selector, cause)
            client.start_over()
            notes.setdefault("failover", []).append(target.id)

    def _fallbacks(self, failed: Target, error: ApiError) -> list[Target]:
        supervisor = self._client.request.app[SUPERVISOR]
        if self._client.has_begun or not is_the_servers_fault(error.status):
            return []
        if isinstance(error, StoppedError):
            return [it for it in self._left if isinstance(it, Remote)]
        if supervisor.states().get(failed.id) in (*LOADING, *SERVING):
            # The model is only full, or the request is at fault. Neither is worth a swap.
            return [
                it
                for it in self._left
                if isinstance(it, Remote) or not supervisor.would_evict(it.id)
            ]
        return self._left
