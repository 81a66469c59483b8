"""Clients have several ways to turn thinking on or off, and templates several ways to be told."""

import functools
import re

from launcher.chat import turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import Fixup, ModelTraits

_PLAIN_SWITCH = re.compile(r"\b(?:if|elif|not|and|or) thinking\b(?!\.)")


def apply(request: Request, target: ModelTraits) -> Request:
    wish = wanted(request)
    if wish is None:
        return request
    settings: Json = dict.fromkeys(_switches(target.template), wish)
    if not wish and "thinking_budget" in target.template:
        settings["thinking_budget"] = 0
    return turns.with_template_settings(request, settings | turns.template_settings(request))


def wanted(request: Request) -> bool | None:
    """None if the client leaves it to the model."""
    thinking, reasoning = request.get("thinking"), request.get("reasoning")
    kind = thinking.get("type") if isinstance(thinking, dict) else None
    wishes = (
        turns.template_settings(request).get("enable_thinking"),
        request.get("enable_thinking"),
        {"enabled": True, "disabled": False}.get(str(kind), thinking),
        reasoning.get("enabled") if isinstance(reasoning, dict) else None,
        False if effort_asked(request) == "none" else None,
    )
    return next((wish for wish in wishes if isinstance(wish, bool)), None)


def effort_asked(request: Request) -> str | None:
    reasoning = request.get("reasoning")
    nested = reasoning.get("effort") if isinstance(reasoning, dict) else None
    effort = request.get("reasoning_effort") or nested
    return effort.lower() if isinstance(effort, str) else None


@functools.lru_cache(maxsize=16)
def _switches(template: str) -> tuple[str, ...]:
    if "enable_thinking" in template:
        return ("enable_thinking",)
    return ("thinking",) if _PLAIN_SWITCH.search(template) else ()


FIXUP = Fixup("thinking-switch", apply)
