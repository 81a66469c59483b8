"""Stage 6: waits for a target's server, and keeps it from being evicted while it is in use."""

import contextlib
import functools
from collections.abc import AsyncIterator

from launcher.errors import ApiError
from launcher.proxy import loading_state
from launcher.proxy.app_keys import SUPERVISOR
from launcher.proxy.client_stream import ClientStream
from launcher.proxy.endpoints import CHAT_COMPLETIONS, Wanted
from launcher.proxy.prepare import Prepared
from launcher.proxy.servers import LocalServer, PeerServer, Server
from launcher.routing.targets import Local, Remote, Target


def for_request(
    prepared: Prepared, client: ClientStream
) -> contextlib.AbstractAsyncContextManager[Server]:
    """Raises ApiError before any model is loaded, if the request could not be served."""
    supervisor, target, payload = client.request.app[SUPERVISOR], prepared.target, prepared.payload
    is_llama = isinstance(target, Local) and supervisor.is_llama(target.entry)
    translation = prepared.likely_translation(is_llama)
    client.expect(translation, prepared.streams)
    sends_loading_state = False
    if isinstance(target, Local) and prepared.streams and payload.path == CHAT_COMPLETIONS:
        own, settings = target.config.send_loading_state, supervisor.catalog.settings
        sends_loading_state = settings.send_loading_state if own is None else own
    generates = payload.endpoint.wanted is Wanted.ANSWER
    keep_alive = translation.keep_alive if translation else None
    return lease(target, client, generates, keep_alive, sends_loading_state)


@contextlib.asynccontextmanager
async def lease(
    target: Target,
    client: ClientStream,
    generates: bool,
    keep_alive: float | None = None,
    sends_loading_state: bool = False,
) -> AsyncIterator[Server]:
    if isinstance(target, Remote):
        yield PeerServer(target)
        return
    supervisor, record = client.request.app[SUPERVISOR], client.record
    async with contextlib.AsyncExitStack() as until_served:
        async with contextlib.AsyncExitStack() as until_loaded:
            if sends_loading_state and not supervisor.is_ready(target.id):
                place = functools.partial(supervisor.place_in_line, target.id)
                reporting = loading_state.reporting(client, target.id, place)
                await until_loaded.enter_async_context(reporting)
            record.begin_waiting()
            try:
                leased = supervisor.lease(target.id, generates, keep_alive)
                launch = await until_served.enter_async_context(leased)
            except ApiError:
                record.was_turned_away = True
                raise
            finally:
                record.end_waiting(*supervisor.timeline.last_load(target.id))
        yield LocalServer(launch, supervisor.current_entry(launch).config)
