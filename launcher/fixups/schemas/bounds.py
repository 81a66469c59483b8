"""A huge bound makes the grammar too large, and llama-server then silently runs with none."""

from launcher.chat.types import Json, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope
from launcher.fixups.schemas import walk

_REPETITIONS = 2000  # llama.cpp's MAX_REPETITION_THRESHOLD
_LIMITS = {
    **dict.fromkeys(("minLength", "maxLength"), _REPETITIONS),
    **dict.fromkeys(("minItems", "maxItems"), _REPETITIONS // 2),  # an item takes several rules
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), 10**18),
}


def apply(request: Request, target: ModelTraits) -> Request:
    return walk.everywhere(request, _mend)


def _mend(schema: Json) -> Json:
    unusable = [
        key
        for key, value in schema.items()
        if key in _LIMITS and not (isinstance(value, int | float) and abs(value) < _LIMITS[key])
    ]
    return walk.into_description(schema, *unusable)


FIXUP = Fixup("schema-bounds", apply, scope=Scope.SCHEMAS)
