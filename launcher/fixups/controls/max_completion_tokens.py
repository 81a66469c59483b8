"""Older builds ignore OpenAI's newer name for `max_tokens`, and generate without limit."""

from launcher.chat.types import Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    limit = request.get("max_completion_tokens")
    if limit is None or request.get("max_tokens") is not None:
        return request
    return request | {"max_tokens": limit}


FIXUP = Fixup("max-completion-tokens", apply)
