"""Lists every reply fixup, in the order in which a reply passes them on its way to the gate."""

from collections.abc import Collection

from launcher.fixups.replies import harmony, rescue, salvage, thoughts
from launcher.fixups.replies.base import ReplyChain, ReplyFixup, Report
from launcher.fixups.replies.call_syntax import OfferedTools
from launcher.fixups.replies.gate import WHOLE_CALLS, Gate

RULES = (WHOLE_CALLS, salvage.NAME, harmony.NAME, thoughts.SPLIT_THINK, rescue.NAME)
NAMES = (*RULES, thoughts.AS_ANSWER)
SPLIT_REASONING = frozenset({harmony.NAME, thoughts.SPLIT_THINK})


def chain(
    names: Collection[str], tools: OfferedTools, wants_json: bool, gate: Gate, report: Report
) -> ReplyChain:
    may_find_calls = WHOLE_CALLS in names

    def new_fixups(choice: int) -> list[ReplyFixup]:
        fixups: list[ReplyFixup] = []
        if may_find_calls and salvage.NAME in names:
            fixups.append(salvage.Salvage(tools, report, lambda: gate.has_broken_call(choice)))
        if may_find_calls and harmony.NAME in names:
            fixups.append(harmony.Harmony(tools, report))
        if thoughts.SPLIT_THINK in names:
            fixups.append(thoughts.ThinkSplitter(report))
        if may_find_calls and rescue.NAME in names and tools.functions:
            fixups.append(rescue.Rescue(tools, report, wants_json))
        if thoughts.AS_ANSWER in names:
            fixups.append(thoughts.ReasoningAsAnswer(report))
        return fixups

    return ReplyChain(new_fixups)
