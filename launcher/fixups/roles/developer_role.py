"""OpenAI's newer name for the system role, which many templates refuse or skip."""

from launcher.chat import turns
from launcher.chat.types import Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    return turns.map_role(request, "developer", lambda message: message | {"role": "system"})


FIXUP = Fixup("developer-role", apply)
