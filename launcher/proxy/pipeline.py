"""The way of an inference request.

The server's middleware has admitted the request and read its body, which is stage 1. Whatever can
refuse a request comes before the lease, so that a bad one evicts no model.
"""

from aiohttp import web

from launcher.proxy import leases, payloads, relay, tracking
from launcher.proxy.adapt import Replay, adapt
from launcher.proxy.app_keys import CALLER, NAMES, STORES, SUPERVISOR
from launcher.proxy.client_stream import ClientStream
from launcher.proxy.endpoints import Wanted
from launcher.proxy.failover import Failover
from launcher.proxy.generate import generate
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.prepare import Prepared, prepare
from launcher.proxy.rendering import count_tokens, render
from launcher.proxy.repair import fixups_for, notes_on, repair
from launcher.proxy.servers import Server
from launcher.proxy.stores import CallerStore
from launcher.routing.targets import Local


async def handle(request: web.Request) -> web.StreamResponse:
    app, caller = request.app, request[CALLER]
    store = CallerStore(app[STORES], caller.presented)

    payload = payloads.parse(request)  # 2. Parse.
    route = caller.resolve(app[NAMES], payload.model)  # 3. Resolve.
    async with tracking.recorded(request, route, payload.fields) as client:  # 10. Record.
        tracking.check_limits(client)
        stored = await store.fetch(payload.references())  # 4. Fetch.
        for target in (failover := Failover(route, client)):
            with failover.attempt(target):
                prepared = prepare(payload, target, stored, caller.rights)  # 5. Prepare.
                if prepared.only_loads:
                    await _load(prepared, client)
                    break
                async with leases.for_request(prepared, client) as server:  # 6. Lease.
                    fixups = fixups_for(server.config, server.llama)
                    adapted = await adapt(prepared, server, fixups, store)  # 7. Adapt and repair.
                    outgoing = repair(adapted, server.llama, fixups, store)
                    await _answer(server, outgoing, client, store)  # 8 and 9.
    return client.response


async def _answer(
    server: Server, outgoing: Outgoing, client: ClientStream, store: CallerStore
) -> None:
    """Relays the server's own bytes, or generates reply events and encodes them."""
    endpoint = outgoing.prepared.payload.endpoint
    client.expect(outgoing.translation, outgoing.prepared.streams)
    client.record.notes |= notes_on(outgoing)
    client.record.replay = Replay.of(outgoing, store)
    if outgoing.translation is None:
        await relay.forward(server, outgoing, client)
    elif endpoint.wanted is Wanted.TOKEN_COUNT:
        kind = {"object": endpoint.reply_object} if endpoint.reply_object else {}
        client.respond_with({**kind, "input_tokens": await count_tokens(server, outgoing.request)})
    elif endpoint.wanted is Wanted.PROMPT:
        client.respond_with({"prompt": await render(server, outgoing.request)})
    else:
        await client.deliver(generate(server, outgoing, client, store), store.keep)


async def _load(prepared: Prepared, client: ClientStream) -> None:
    """Answers an Ollama request that only loads its model, or unloads it."""
    supervisor, target = client.request.app[SUPERVISOR], prepared.target
    translation = prepared.translation
    if isinstance(target, Local) and (
        translation.keep_alive != 0 or supervisor.is_ready(target.id)
    ):
        await supervisor.load(target.id, translation.keep_alive)
    client.respond_with(translation.encoder.whole([]))
