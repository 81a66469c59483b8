"""These fixups translate the settings that steer a reply."""

import functools
import re

from launcher.chat import tools, turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import ModelTraits

_PLAIN_SWITCH = re.compile(r"\b(?:if|elif|not|and|or) thinking\b(?!\.)")
EFFORT = "reasoning_effort"
EFFORT_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_COMMON_LEVELS = ("low", "medium", "high")
_WINDOWS = ("repeat_last_n", "dry_penalty_last_n")
_TOP_LOGPROBS = 20  # This is llama-server's default.


def thinking_switch(request: Request, traits: ModelTraits) -> Request:
    """Turns the client's way of switching thinking on or off into the template's."""
    wish = _wants_thinking(request)
    if wish is None:
        return request
    settings: Json = dict.fromkeys(_switch_names(traits.template), wish)
    if not wish and "thinking_budget" in traits.template:
        settings["thinking_budget"] = 0
    return turns.with_template_settings(request, settings | turns.template_settings(request))


def _wants_thinking(request: Request) -> bool | None:
    """Returns None if the client leaves the choice to the model."""
    thinking, reasoning = request.get("thinking"), request.get("reasoning")
    kind = thinking.get("type") if isinstance(thinking, dict) else None
    wishes = (
        turns.template_settings(request).get("enable_thinking"),
        request.get("enable_thinking"),
        {"enabled": True, "disabled": False}.get(str(kind), thinking),
        reasoning.get("enabled") if isinstance(reasoning, dict) else None,
        False if _requested_effort(request) == "none" else None,
    )
    return next((wish for wish in wishes if isinstance(wish, bool)), None)


def _requested_effort(request: Request) -> str | None:
    reasoning = request.get("reasoning")
    nested = reasoning.get("effort") if isinstance(reasoning, dict) else None
    effort = request.get("reasoning_effort") or nested
    return effort.lower() if isinstance(effort, str) else None


@functools.lru_cache(maxsize=16)
def _switch_names(template: str) -> tuple[str, ...]:
    if "enable_thinking" in template:
        return ("enable_thinking",)
    return ("thinking",) if _PLAIN_SWITCH.search(template) else ()


def reasoning_effort(request: Request, traits: ModelTraits) -> Request:
    """Passes the effort to the template as the nearest level that it accepts."""
    if EFFORT not in traits.template or EFFORT in turns.template_settings(request):
        return request
    asked = _requested_effort(request)
    if _wants_thinking(request) is False:
        # With no switch, the least effort is as near as it gets.
        asked = None if "enable_thinking" in traits.template else "none"
    if asked not in EFFORT_LEVELS or not (known := _known_levels(traits)):
        return request
    wanted = EFFORT_LEVELS.index(asked)
    level = min(
        known, key=lambda it: (it == "none" != asked, abs(EFFORT_LEVELS.index(it) - wanted))
    )
    request = turns.with_template_settings(request, {EFFORT: level})
    # Later builds pass the request's own field on, over the setting.
    return request | {EFFORT: level} if request.get(EFFORT, level) != level else request


def _known_levels(traits: ModelTraits) -> list[str]:
    """Lists the usable levels. A model whose template takes any word knows only the common ones."""
    plausible = (
        level for level in EFFORT_LEVELS if level in _COMMON_LEVELS or traits.quotes(level)
    )
    return [level for level in plausible if level not in traits.refused_efforts]


def max_completion_tokens(request: Request, traits: ModelTraits) -> Request:
    """Copies the limit to `max_tokens`, since older builds ignore OpenAI's newer name."""
    limit = request.get("max_completion_tokens")
    if limit is None or request.get("max_tokens") is not None:
        return request
    return request | {"max_tokens": limit}


def penalty_windows(request: Request, traits: ModelTraits) -> Request:
    """Writes out a window of -1, which means the whole context, since newer builds refuse it."""
    whole = [key for key in _WINDOWS if request.get(key) == -1]
    return request | dict.fromkeys(whole, traits.context) if whole and traits.context else request


def streamed_logprobs(request: Request, traits: ModelTraits) -> Request:
    """Asks for `logprobs` by llama-server's own name, which it takes in a stream with tools."""
    if not (request.get("logprobs") is True and request.get("stream") and tools.offered(request)):
        return request
    count = request.get("top_logprobs")
    # With no alternatives, llama-server leaves out the chosen token's probability too.
    count = max(count, 1) if isinstance(count, int) else _TOP_LOGPROBS
    return turns.without(request, "logprobs", "top_logprobs") | {"n_probs": count}
