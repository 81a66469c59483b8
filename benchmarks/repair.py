"""What the fixups cost on a coding agent's request, as a multiple of parsing it."""

import timeit
from collections.abc import Callable

from launcher.chat import codec, tools
from launcher.chat.types import Request
from launcher.fixups import registry
from launcher.fixups.base import ModelTraits, repair
from tests.support.conversations import answer, call, result, system, user


def agent_request(steps: int) -> Request:
    parameter = {"type": "string", "description": "Says what it is for. " * 5}
    schema = {"type": "object", "properties": dict.fromkeys("abcdef", parameter)}
    messages = [system("Follow the rules. " * 1000), user("Fix the bug.")]
    for step in range(steps):
        messages += (
            answer("Looking.", tool_calls=[call(f"call_{step}")]),
            result(f"call_{step}", "line\n" * 400),
        )
    offered = [tools.declare(f"tool{n}", "Does a thing. " * 50, schema) for n in range(20)]
    return {"messages": messages, "tools": offered}


def milliseconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=10, repeat=5)) * 100


def report(steps: int) -> None:
    raw = codec.dumps(agent_request(steps))
    request = codec.loads(raw)
    parsing = milliseconds(lambda: codec.loads(raw))
    row = f"{steps:4} tool steps, {len(raw) // 1000:5} kB: parsing {parsing:.2f} ms"
    for label, names in (("the rules", registry.RULES), ("every fixup", registry.NAMES)):
        chain, traits = registry.chain(names), ModelTraits()
        took = milliseconds(lambda: repair(request, chain, traits))  # noqa: B023
        row += f"; {label} {took:.1f} ms ({took / parsing:.0f}x)"
    print(row)


for count in (1, 50, 500):
    report(count)
