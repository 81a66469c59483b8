"""llama-server does not pass `reasoning_effort` to the template. It goes there as the nearest level
that the template takes.
"""

from launcher.chat import turns
from launcher.chat.types import Request
from launcher.fixups.base import Fixup, ModelTraits
from launcher.fixups.controls import thinking

SETTING = "reasoning_effort"
LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_COMMON = ("low", "medium", "high")


def apply(request: Request, target: ModelTraits) -> Request:
    if SETTING not in target.template or SETTING in turns.template_settings(request):
        return request
    asked = thinking.effort_asked(request)
    if thinking.wanted(request) is False:
        # With no switch, the least effort is as near as it gets.
        asked = None if "enable_thinking" in target.template else "none"
    if asked not in LEVELS or not (known := _known_levels(target)):
        return request
    wanted = LEVELS.index(asked)
    level = min(known, key=lambda it: (it == "none" != asked, abs(LEVELS.index(it) - wanted)))
    request = turns.with_template_settings(request, {SETTING: level})
    # Later builds pass the request's own field on, over the setting.
    return request | {SETTING: level} if request.get(SETTING, level) != level else request


def _known_levels(target: ModelTraits) -> list[str]:
    """A template that prints any word was still trained only on the common ones."""
    plausible = (level for level in LEVELS if level in _COMMON or target.quotes(level))
    return [level for level in plausible if level not in target.refused_efforts]


FIXUP = Fixup("reasoning-effort", apply)
