"""Lists every reply fixup, in the order in which a reply passes them on its way to the gate."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from launcher.chat.types import Message
from launcher.fixups.replies import answers, harmony, plain_values, rescue, salvage, thoughts
from launcher.fixups.replies.base import ReplyChain, ReplyFixup, Report
from launcher.fixups.replies.gate import WHOLE_CALLS, Gate
from launcher.fixups.replies.offered import OfferedTools

COLLIDING_NAMES = "colliding-names"
RULES = (
    *(WHOLE_CALLS, salvage.NAME, harmony.NAME, thoughts.SPLIT_THINK, rescue.NAME),
    *(plain_values.NAME, answers.PREFILL_ECHO, answers.STOP_IN_ANSWER, answers.TOOLS_AND_FORMAT),
    COLLIDING_NAMES,
)
NAMES = (*RULES, thoughts.AS_ANSWER)
SPLIT_REASONING = frozenset({harmony.NAME, thoughts.SPLIT_THINK})


@dataclass(frozen=True)
class Expectation:
    """Holds what the request and its template say of the reply."""

    wants_json: bool = False
    thought: tuple[str, str] | None = None  # These open and close the model's own thoughts.
    raw_prompt: str | None = None  # The reply is the model's own text, and follows this.
    prefill: Message | None = None
    stops: Sequence[str] = ()
    holds_answer: bool = False


def chain(
    names: Collection[str], tools: OfferedTools, expected: Expectation, gate: Gate, report: Report
) -> ReplyChain:
    may_find_calls = WHOLE_CALLS in names
    tags = plain_values.ValueTags.of(tools.markup) if plain_values.NAME in names else None

    def new_fixups(choice: int) -> list[ReplyFixup]:
        fixups: list[ReplyFixup] = []
        if answers.PREFILL_ECHO in names and expected.prefill:
            fixups.append(answers.PrefillEcho(expected.prefill, report))
        if may_find_calls and tools.markup and tags:
            fixups.append(plain_values.RunawayValue(tools.markup, tags, report))
        if may_find_calls and salvage.NAME in names:
            fixups.append(salvage.Salvage(tools, report, lambda: gate.has_broken_call(choice)))
        if may_find_calls and harmony.NAME in names:
            fixups.append(harmony.Harmony(tools, report))
        if thoughts.SPLIT_THINK in names:
            fixups.append(thoughts.ThinkSplitter(report, expected.thought, expected.raw_prompt))
        if may_find_calls and rescue.NAME in names and tools.functions:
            fixups.append(rescue.Rescue(tools, report, expected.wants_json))
        if expected.stops:
            fixups.append(answers.StopInAnswer(expected.stops, report))
        if thoughts.AS_ANSWER in names:
            fixups.append(thoughts.ReasoningAsAnswer(report))
        if expected.holds_answer:
            fixups.append(answers.HeldAnswer())
        return fixups

    return ReplyChain(new_fixups)
