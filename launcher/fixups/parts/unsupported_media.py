"""One image in the history makes a text-only model refuse every later request.

A visible note takes its place, so that the model can say that it did not see it.
"""

from launcher.chat import attachments, content, turns
from launcher.chat.types import Part, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope

_NEEDS = {
    "image_url": ("vision", "image"),
    "input_audio": ("audio", "audio"),
    "input_video": ("video", "video"),
    "video_url": ("video", "video"),
}


def apply(request: Request, target: ModelTraits) -> Request:
    def readable(part: Part) -> Part:
        sense, noun = _NEEDS.get(str(part.get("type")), ("", ""))
        if not sense or target.modalities.get(sense):
            return part
        return content.text_part(attachments.omitted(noun))

    if not target.modalities:  # this build does not say
        return request
    return turns.map_messages(request, lambda message: content.map_parts(message, readable))


FIXUP = Fixup("unsupported-media", apply, loses_text=True, scope=Scope.IRREGULAR_TURNS)
