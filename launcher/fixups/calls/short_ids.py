"""Mistral's templates take only ids of nine letters and digits. Each is replaced by its hash."""

import hashlib
import re

from launcher.chat import codec, turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import Fixup, ModelTraits

_ACCEPTED = re.compile(r"[A-Za-z0-9]{9}")


def apply(request: Request, target: ModelTraits) -> Request:
    request = turns.map_calls(request, lambda call: _shorten(call, "id"))
    return turns.map_role(request, "tool", lambda result: _shorten(result, "tool_call_id"))


def _shorten(holder: Json, key: str) -> Json:
    value = str(holder.get(key))
    if _ACCEPTED.fullmatch(value):
        return holder
    return holder | {key: hashlib.sha256(codec.dumps(value)).hexdigest()[:9]}


FIXUP = Fixup("short-call-ids", apply)
