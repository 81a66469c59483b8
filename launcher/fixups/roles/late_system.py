"""Many templates refuse, drop or hoist a system turn that is not at the start.

It is folded in where it stands, since moving it to the top would change the whole prompt. After a
tool result it joins that result: a new user turn would end the tool loop, and templates then drop
the loop's reasoning.
"""

import itertools

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    count = turns.leading_instructions(request["messages"])
    folded: list[Message] = request["messages"][:count]
    awaits_user = False  # the last turn is one that we made, for the next user turn to join
    for are_late, run in itertools.groupby(request["messages"][count:], turns.is_instruction):
        first, *rest = run
        if not are_late:
            if awaits_user and turns.role(first) == "user":
                first = content.prepend(content.of(folded[-1]), folded.pop() | first)
            folded += (first, *rest)
            awaits_user = False
        elif (previous := turns.role(folded[-1])) in ("user", "tool"):
            label = "system" if previous == "tool" else ""
            folded[-1] = turns.absorb(folded[-1], [first, *rest], label)
        else:
            folded.append(turns.absorb(first | {"role": "user"}, rest))
            awaits_user = True
    return turns.with_messages(request, folded)


FIXUP = Fixup("late-system", apply)
