"""Names the session that a request belongs to, such as one conversation of a coding agent."""

import hashlib
import re
from collections.abc import Iterable, Mapping

from launcher.chat.types import Json
from launcher.system.logs import Masker

# Claude Code, Codex and OpenCode send these.
_HEADERS = ("X-Claude-Code-Session-Id", "Session-Id", "session_id", "X-Session-Affinity")
_AN_ID = re.compile(r"[\w.:/@=+-]{1,128}", re.ASCII)


def name(headers: Mapping[str, str], configured: Iterable[str], fields: Json, mask: Masker) -> str:
    """An agent that names no session is known by its first message, which it keeps sending."""
    for header in (*_HEADERS, *configured):
        if given := headers.get(header.strip()):
            return mask(given)[:128]
    if isinstance(given := fields.get("prompt_cache_key"), str) and given:
        return mask(given) if _AN_ID.fullmatch(given) else _digest(given)
    turns = fields.get("messages") or fields.get("input")
    if not (fields.get("tools") and isinstance(turns, list)):
        return ""
    for turn in turns:
        match turn:
            case {"role": "user", "content": str(text)}:
                return _digest(text)
            case {"role": "user", "content": list(parts)}:
                return _digest("".join(str(it.get("text")) for it in parts if isinstance(it, dict)))
    return ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
