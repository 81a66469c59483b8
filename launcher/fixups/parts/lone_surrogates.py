"""A JavaScript client that cuts a string inside an emoji sends half a character, and llama-server
refuses the whole body. The half becomes U+FFFD, also where it is escaped inside call arguments.
"""

import re

from launcher.chat import codec, nesting, turns
from launcher.chat.types import Request, ToolCall
from launcher.fixups.base import Fixup, ModelTraits, Scope

_ESCAPED = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPES = re.compile(r"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(?P<lone>ud[89a-f]\w\w)|.)", re.IGNORECASE)


def apply(request: Request, target: ModelTraits) -> Request:
    if codec.has_lone_surrogate(request):
        request = nesting.map_scalars(request, codec.without_surrogates)
    return turns.map_calls(request, _mend_arguments)


def _mend_arguments(call: ToolCall) -> ToolCall:
    text = turns.function(call).get("arguments")
    if not (isinstance(text, str) and _ESCAPED.search(text)):
        return call
    return turns.with_arguments(
        call, _ESCAPES.sub(lambda it: "\ufffd" if it["lone"] else it[0], text)
    )


FIXUP = Fixup("lone-surrogates", apply, scope=Scope.IRREGULAR_TURNS_OR_FIELDS)
