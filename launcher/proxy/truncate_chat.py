"""Drops a conversation's oldest turns when it does not fit the context, as Ollama does.

Ollama drops as few as it can, so the prompt's start moves with every turn and no cache survives.
Here a cut falls only on marks that are half the history's room apart, measured from its start.
New turns do not move the marks, so the same one serves until the context is full again.
"""

import functools
import itertools
from collections.abc import Sequence, Set

from launcher.chat import codec, content, turns
from launcher.chat.types import Message, Request
from launcher.proxy import rendering
from launcher.proxy.prepare import Cut, Prepared
from launcher.proxy.repair import repair
from launcher.proxy.servers import Server
from launcher.proxy.stores import CallerStore

_IMAGE_TOKENS = 768  # Only the server knows, and Ollama assumes this.
_MOST_FOR_THE_REPLY = 1024
_TURN_MARKUP = 32
_LONGEST_PREAMBLE = 2048  # A template may add a system prompt of its own.


async def find_cut(
    server: Server, prepared: Prepared, fixups: Set[str], store: CallerStore
) -> Cut | None:
    """If nothing fits, all that may go is cut, and the server refuses what is still too long."""
    llama, request = server.llama, prepared.adapted_request
    assert llama
    messages: list[Message] = request["messages"]
    # Ollama shifts a full context and goes on, but llama-server would end the reply there.
    usual_room = llama.context - min(llama.context // 8, _MOST_FOR_THE_REPLY)
    limit = request.get("max_tokens")
    room = (
        max(usual_room, llama.context - limit) if type(limit) is int and limit > 0 else usual_room
    )
    starts = _starts(messages)
    if not starts or _most_tokens(request, llama.traits.template) <= room:
        return None

    async def count(cut: Cut | None) -> int:
        """A refused request counts as empty, since the refusal is reported when it is sent."""
        repaired = repair(prepared.adapted(prepared.conversions, cut), llama, fixups, store).request
        async with rendering.asking(server) as client:
            prompt = (await client.render(repaired)).prompt
            tokens = await client.tokenize(prompt)
        return len(tokens) + _IMAGE_TOKENS * sum(map(_images, repaired["messages"]))

    if await count(None) <= room:
        return None
    step = max((usual_room - await count(Cut(_without_history))) // 2, 1)
    marks = _marks(starts, await _lengths(server, messages, step), step)
    low, high = 0, len(marks) - 1
    while low < high:
        middle = (low + high) // 2
        if await count(_cut_at(messages, marks[middle])) <= room:
            high = middle
        else:
            low = middle + 1
    return _cut_at(messages, marks[low])


def _most_tokens(request: Request, template: str) -> int:
    """A token has at least one byte, and a template may indent the schemas."""
    settings = 3 * len(codec.dumps(turns.without(request, "messages")))
    said = sum(
        len(_written(it)) + _TURN_MARKUP + _IMAGE_TOKENS * _images(it) for it in request["messages"]
    )
    return settings + said + min(len(template), _LONGEST_PREAMBLE)


def _written(message: Message) -> bytes:
    return codec.dumps(content.replace(message, content.text(content.of(message))))


def _images(message: Message) -> int:
    return sum(not content.is_text(part) for part in content.parts(content.of(message)))


def _starts(messages: Sequence[Message]) -> list[int]:
    """Lists where the rest may begin: at a user's turn, or at a later step of a tool loop."""
    roles = [(at, turns.role(it)) for at, it in enumerate(messages) if not turns.is_instruction(it)]
    starts, results_follow = [], False
    for (at, role), (_, previous) in itertools.pairwise(reversed(roles)):
        if role in ("tool", "assistant"):
            results_follow = role == "tool"
        is_step = role == "assistant" and previous == "tool"
        if is_step or (role == "user" and not results_follow):
            starts.append(at)
    return starts[::-1]


async def _lengths(server: Server, messages: Sequence[Message], sample_size: int) -> list[float]:
    """Estimates each turn's tokens from the conversation's opening, which new turns leave alone."""
    assert server.llama
    written = [b"" if turns.is_instruction(it) else _written(it) for it in messages]
    sample = b"".join(written)[:sample_size]
    rate = await rendering.count_text(server, sample.decode(errors="ignore")) / len(sample)
    image = _IMAGE_TOKENS if server.llama.traits.modalities.get("vision") else 0
    return [
        rate * len(text) + image * _images(message)
        for text, message in zip(written, messages, strict=True)
    ]


def _marks(starts: list[int], lengths: list[float], step: int) -> list[int]:
    """Takes the first start after each step, and then every start that is left."""
    before = [0, *itertools.accumulate(lengths)]
    pairs = itertools.pairwise([0, *starts])
    marks = [at for previous, at in pairs if before[at] // step > before[previous] // step]
    return marks + [at for at in starts if not marks or at > marks[-1]]


def _cut_at(messages: Sequence[Message], start: int) -> Cut:
    dropped = [at for at in range(start) if not turns.is_instruction(messages[at])]
    asked = [at for at in dropped if turns.role(messages[at]) == "user"]
    if asked and turns.role(messages[start]) != "user":
        dropped.remove(asked[-1])  # A tool loop keeps the question that it works on.
    runs = itertools.groupby(enumerate(dropped), lambda it: it[1] - it[0])
    spans = [range(run[0][1], run[-1][1] + 1) for run in (list(it) for _, it in runs)]
    notes = (f"messages[{it[0]}{f'-{it[-1]}' if len(it) > 1 else ''}]" for it in spans)
    return Cut(functools.partial(_without, spans), tuple(notes))


def _without(spans: list[range], request: Request) -> Request:
    dropped = set(itertools.chain(*spans))
    kept = [it for at, it in enumerate(request["messages"]) if at not in dropped]
    return turns.with_messages(request, kept)


def _without_history(request: Request) -> Request:
    instructions = filter(turns.is_instruction, request["messages"])
    return turns.with_messages(request, [*instructions, {"role": "user", "content": "~"}])
