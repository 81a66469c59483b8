"""An earlier call's arguments must be the text of a JSON object, or every later request fails.

Empty ones become `{}`, and those encoded twice are decoded. Anything else, such as arguments that
were cut off, is kept whole under one key.
"""

from launcher.chat import codec, nesting, turns
from launcher.chat.types import Request, ToolCall
from launcher.fixups.base import Fixup, ModelTraits, Scope

KEY = "raw_arguments"


def apply(request: Request, target: ModelTraits) -> Request:
    return turns.map_calls(request, _mend)


def _mend(call: ToolCall) -> ToolCall:
    value = turns.function(call).get("arguments")
    if isinstance(value, str) and codec.loads_object(value) is not None:
        return call
    while isinstance(value, str) and value.strip():
        try:
            value = nesting.loads(value)
        except ValueError:
            break
    if value is None or (isinstance(value, str) and not value.strip()):
        value = {}
    return turns.with_arguments(
        call, codec.dumps_text(value if isinstance(value, dict) else {KEY: value})
    )


FIXUP = Fixup("call-arguments", apply, scope=Scope.IRREGULAR_TURNS)
