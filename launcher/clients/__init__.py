"""Builds the settings that point each known client at the launcher."""

from launcher.clients import aider, claude_code, codex, kimi_code, open_webui, opencode, pi
from launcher.clients.target import KEY_VARIABLE

__all__ = ["AGENTS", "CLIENTS", "KEY_VARIABLE"]

AGENTS = {
    "claude-code": claude_code.AGENT,
    "codex": codex.AGENT,
    "opencode": opencode.AGENT,
    "pi": pi.AGENT,
    "kimi-code": kimi_code.AGENT,
    "aider": aider.AGENT,
}
CLIENTS = {name: it.connect for name, it in AGENTS.items()} | {"open-webui": open_webui.connect}
