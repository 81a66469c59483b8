"""Stage 8: asks a server for a reply, again if need be, and yields it as one series of events."""

import contextlib
import logging
from collections.abc import AsyncGenerator

from launcher.chat.events import ReplyEvent
from launcher.chat.types import Message
from launcher.errors import ApiError
from launcher.fixups import registry
from launcher.fixups.replies import salvage
from launcher.fixups.replies.registry import COLLIDING_NAMES
from launcher.proxy import planning, raw, retry
from launcher.proxy.attempt import Attempt
from launcher.proxy.client_stream import ClientStream
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.repair import fixups_for, notes_on, repair
from launcher.proxy.retry import Reason
from launcher.proxy.servers import Server
from launcher.proxy.stores import CallerStore

log = logging.getLogger(__name__)


async def generate(
    server: Server, outgoing: Outgoing, client: ClientStream, store: CallerStore
) -> AsyncGenerator[list[ReplyEvent], None]:
    tried: list[Reason] = []
    added_turns: list[Message] = []
    noted = [COLLIDING_NAMES] if outgoing.needs_raw else []
    refusal: ApiError | None = None  # The attempt tries a fixup that may cure this error.
    earlier: Attempt | None = None  # The client gets this reply if a later attempt fails.
    first = attempt = await _first_attempt(server, outgoing, client)

    while True:
        async with contextlib.aclosing(attempt.run()) as chunks:
            async for chunk in chunks:
                yield chunk
        outcome = attempt.outcome()
        if refusal and not outcome.failure and not attempt.outgoing.raw:
            _learn(server)
            refusal = None
        if (reason := retry.decide(outcome, tried)) is None:
            break
        tried.append(reason)
        match reason:
            case Reason.CROWDED:
                attempt = Attempt(server, attempt.outgoing, client, attempt, needs_all_room=True)
            case Reason.UNREAD:
                with contextlib.suppress(ApiError):  # The same attempt is then judged again.
                    asked = await raw.ask(server, outgoing, attempt.said())
                    earlier = attempt if earlier is None or not outcome.failure else earlier
                    attempt = Attempt(server, asked, client, attempt)
                    noted.append(salvage.NAME)
            case Reason.RAW_FAILED:
                attempt = Attempt(server, raw.unchecked(attempt.outgoing), client, attempt)
            case Reason.STREAM_FAILED:
                whole = outgoing.changing(salvage.NAME, {"stream": False})
                attempt = Attempt(server, whole, client, attempt)
                noted.append(salvage.NAME)
            case Reason.WRONG_FORMAT:
                try:
                    asked = await raw.ask(server, outgoing, outcome.reply, outcome.format)
                except ApiError:
                    asked = planning.with_format_for_tools(outgoing)
                attempt = Attempt(server, asked, client, attempt)
            case Reason.REFUSED_RESULT | Reason.WRONG_ANSWER:
                if reason is Reason.WRONG_ANSWER:
                    noted += [*attempt.report.applied, "retry"]
                    added_turns += outcome.corrections
                    if text := attempt.take_held_text():
                        yield text
                    earlier = attempt
                refusal = outcome.error if reason is Reason.REFUSED_RESULT else None
                fixups = fixups_for(server.config, server.llama, was_refused=refusal is not None)
                outgoing = repair(outgoing.prepared, server.llama, fixups, store, added_turns)
                client.record.notes |= notes_on(outgoing)
                attempt = await _first_attempt(server, outgoing, client)

    if failure := outcome.failure:
        if earlier is None or (attempt.outgoing.raw and attempt.has_said_more):
            raise refusal or failure
        attempt, outcome = earlier, earlier.outcome()
        if outcome.failure:
            raise refusal or outcome.failure
        log.warning("%s: the retry failed: %s", server.name, failure.code)
    if applied := [*noted, *attempt.report.applied]:
        client.record.notes["fixups"] += dict.fromkeys(applied)
        original = (attempt if attempt.outgoing.raw else first).original()
        client.record.note_repair(original, outcome.reply)
    if registry.RECALL in outgoing.fixups:
        await store.remember(outcome.reply, outgoing.prepared.translation.may_be_stored)
    for chunk in await attempt.take_ending():
        yield chunk


async def _first_attempt(server: Server, outgoing: Outgoing, client: ClientStream) -> Attempt:
    if outgoing.needs_raw:
        with contextlib.suppress(ApiError):  # The server will say what is wrong with the request.
            outgoing = await raw.ask(server, outgoing, {})
    return Attempt(server, outgoing, client)


def _learn(server: Server) -> None:
    assert server.llama
    log.info("%s: also needs %s", server.name, ", ".join(registry.AFTER_REFUSAL))
    server.llama.learned.update(registry.AFTER_REFUSAL)
