"""One generation. Its text goes to the client as it comes; its ending waits for a verdict."""

import contextlib
import re
from dataclasses import dataclass, field

from launcher.chat import content, replies, turns
from launcher.chat.assembly import Assembler
from launcher.chat.replies import TEXTS
from launcher.chat.types import Chunk, Json, Message
from launcher.errors import ApiError
from launcher.fixups.replies import held_calls
from launcher.fixups.reply import Report
from launcher.router.delivery import Delivery
from launcher.router.endpoints import CHAT_COMPLETIONS
from launcher.router.exchange import Exchange
from launcher.router.express import Express
from launcher.router.repairs import Repaired

# Later builds say only that the output did not match, with no text.
_PARSER_FAILED = re.compile(
    r"Failed to parse input at pos \d+(?:: (?P<text>.*))?|.{0,80}does not match the expected.*",
    re.DOTALL,
)


@dataclass
class Attempt:
    report: Report = field(default_factory=Report)
    reply: Assembler = field(default_factory=Assembler)  # after the fixups
    ending: list[Chunk] = field(default_factory=list)  # from the finish reason on
    delivered: dict[str, list[str]] = field(default_factory=lambda: {key: [] for key in TEXTS})
    parser_error: ApiError | None = None
    unparsed: str = ""  # the text that it carried

    @property
    def message(self) -> Message:
        message: Message = replies.first_choice(self.reply.reply()).get("message", {})
        return message

    @property
    def was_cut_off(self) -> bool:
        return replies.first_choice(self.reply.reply()).get("finish_reason") == "length"

    @property
    def is_silent(self) -> bool:
        message = self.message
        has_call = turns.calls(message) or "function_call" in message
        return not (has_call or content.text(content.of(message)).strip())


class _Echo:
    """Keeps from the client the text that a repeated generation only says again."""

    def __init__(self, earlier: Attempt | None) -> None:
        delivered = earlier.delivered if earlier else {}
        self._expected = {key: "".join(pieces) for key, pieces in delivered.items() if pieces}
        self._repeated = dict.fromkeys(TEXTS, 0)

    def filter(self, chunk: Chunk) -> Chunk:
        return replies.map_deltas(chunk, self._filter_delta) if self._expected else chunk

    def _filter_delta(self, delta: Json) -> Json:
        return replies.with_texts(delta, *(self._news(key, delta.get(key) or "") for key in TEXTS))

    def _news(self, key: str, text: str) -> str:
        expected, at = self._expected.get(key), self._repeated[key]
        if expected is None:
            return text
        if not expected.startswith(text[: len(expected) - at], at):
            del self._expected[key]  # it went another way, so all of it is news
            return content.PARAGRAPH + expected[:at] + text
        self._repeated[key] = min(at + len(text), len(expected))
        return text[len(expected) - at :]


async def run(
    exchange: Exchange, delivery: Delivery, repaired: Repaired, body: bytes, earlier: Attempt | None
) -> Attempt:
    """`earlier` is the attempt that this one repeats."""
    attempt, echo = Attempt(), _Echo(earlier)
    chain = repaired.reply_chain(attempt.report)
    is_single = replies.is_single(repaired.repair.request)
    express = Express(chain) if is_single and delivery.is_verbatim else None
    delivery.begin_attempt()

    def note(chunk: Chunk) -> Chunk | None:
        """Returns what may go out now."""
        chunk = chain.feed(chunk)
        attempt.reply.add(chunk)
        choice = replies.first_choice(chunk)
        if attempt.ending or (is_single and choice.get("finish_reason")):
            attempt.ending.append(echo.filter(chunk))
            return None
        for key in TEXTS:
            if text := (choice.get("delta") or {}).get(key):
                attempt.delivered[key].append(text)
        return echo.filter(chunk)

    async def take(chunk: Chunk) -> None:
        if express and (already_sent := express.catch_up()):
            note(already_sent)
        if (due := note(chunk)) is not None:
            await delivery.add(due)

    try:
        reply = exchange.chunks(CHAT_COMPLETIONS, body, express.takes if express else None)
        async with contextlib.aclosing(reply) as chunks:
            async for chunk in chunks:
                await take(chunk)
    except ApiError as error:
        failure = _PARSER_FAILED.fullmatch(error.message) if error.status == 500 else None
        if not (failure and is_single and repaired.names >= {held_calls.NAME, held_calls.SALVAGE}):
            raise
        attempt.parser_error, attempt.unparsed = error, failure["text"] or ""
        delta = {held_calls.UNPARSED: attempt.unparsed}
        await take({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]})
    return attempt
