"""llama-server ignores a `tool_choice` that names tools, and under `none` still shows them all.

Only the tools that may be called are offered.
"""

from typing import Any

from launcher.chat import tools, turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    choice = request.get("tool_choice")
    if not isinstance(choice, dict):
        choice = {"type": choice}
        if choice["type"] in (None, "auto", "required"):
            return request
    mode, names = _meaning(choice)
    if mode == "none" and not tools.offered(request):
        return request
    allowed = [it for it in tools.offered(request) if names is None or _name(it) in names]
    if mode == "none" or not allowed:
        return turns.without(request, "tools", *tools.CHOICE_FIELDS)
    return request | {"tools": allowed, "tool_choice": mode}


def _meaning(choice: Json) -> tuple[str, set[str] | None]:
    """The mode, and the names that it allows; None for all."""
    if choice.get("type") == "allowed_tools":
        limits = choice.get("allowed_tools")
        limits = limits if isinstance(limits, dict) else {"tools": limits} | choice
        mode = "required" if limits.get("mode") == "required" else "auto"
        listed = limits.get("tools")
        return mode, {*map(_name, listed if isinstance(listed, list) else [listed])} - {""}
    if name := _name(choice):
        return "required", {name}
    modes = {"none": "none", "any": "required", "required": "required"}
    return modes.get(str(choice.get("type")), "auto"), None


def _name(tool: Any) -> str:
    """Where an object belongs, some clients write the name alone."""
    if isinstance(tool, dict):
        tool = tool.get("function") or tool.get("custom") or tool
    return str((tool.get("name") if isinstance(tool, dict) else tool) or "")


FIXUP = Fixup("tool-choice", apply, loses_text=True)
