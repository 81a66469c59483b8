"""Stage 8: asks a server for a reply, again if need be, and yields it as one series of events."""

import contextlib
import logging
from collections.abc import AsyncGenerator

from launcher.chat import streaming
from launcher.chat.events import ReplyEvent
from launcher.chat.types import Message
from launcher.errors import ApiError
from launcher.fixups import registry
from launcher.fixups.replies import salvage
from launcher.proxy import retry
from launcher.proxy.attempt import Attempt
from launcher.proxy.client_stream import ClientStream
from launcher.proxy.outgoing import Outgoing
from launcher.proxy.repair import fixups_for, repair
from launcher.proxy.retry import Reason
from launcher.proxy.servers import Server
from launcher.proxy.stores import CallerStore

log = logging.getLogger(__name__)


async def generate(
    server: Server, outgoing: Outgoing, client: ClientStream, store: CallerStore
) -> AsyncGenerator[list[ReplyEvent], None]:
    attempt = Attempt(server, outgoing, client)
    tried: list[Reason] = []
    added_turns: list[Message] = []
    noted: list[str] = []
    refusal: ApiError | None = None  # The attempt tries a fixup that may cure this error.
    wrong_answer: Attempt | None = None

    while True:
        async with contextlib.aclosing(attempt.run()) as chunks:
            async for chunk in chunks:
                yield chunk
        outcome = attempt.outcome()
        if refusal and not outcome.failure:
            _learn(server)
            refusal = None
        if (reason := retry.decide(outcome, tried)) is None:
            break
        tried.append(reason)
        if reason is Reason.CROWDED:
            attempt = Attempt(server, attempt.outgoing, client, attempt, needs_all_room=True)
            continue
        if reason in retry.REGENERATIONS:
            noted.append(salvage.NAME)
            usage = {} if outgoing.prepared.streams else streaming.FIELDS
            changed = outgoing.changing(salvage.NAME, usage | retry.REGENERATIONS[reason])
            attempt = Attempt(server, changed, client, repeats=attempt)
            continue
        if reason is Reason.WRONG_ANSWER:
            noted += [*attempt.report.applied, "retry"]
            added_turns += outcome.corrections
            if text := attempt.take_held_text():
                yield text
            wrong_answer = attempt
        refusal = outcome.error if reason is Reason.REFUSED_RESULT else None
        fixups = fixups_for(server.config, server.llama, was_refused=refusal is not None)
        outgoing = repair(outgoing.prepared, server.llama, fixups, store, added_turns)
        client.record.notes |= outgoing.notes()
        attempt = Attempt(server, outgoing, client)

    if failure := outcome.failure:
        if wrong_answer is None:
            raise refusal or failure
        log.warning("%s: the retry failed: %s", server.name, failure.code)
        attempt, outcome = wrong_answer, wrong_answer.outcome()  # The client is owed that reply.
    client.record.notes["fixups"] += dict.fromkeys([*noted, *attempt.report.applied])
    if registry.RECALL in outgoing.fixups:
        store.remember(outcome.reply)
    for chunk in await attempt.take_ending():
        yield chunk


def _learn(server: Server) -> None:
    assert server.llama
    log.info("%s: also needs %s", server.name, ", ".join(registry.AFTER_REFUSAL))
    server.llama.learned.update(registry.AFTER_REFUSAL)
