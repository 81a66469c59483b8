"""Some templates cut an answer at their own tags, such as `</think>`, to throw its reasoning away.

That is right for a thought that opens the answer. Any other such tag gets a space put in.
"""

import functools
import re

from launcher.chat import content, turns
from launcher.chat.types import Request
from launcher.fixups.base import Fixup, ModelTraits

_CUT_AT = re.compile(r"""\.r?split\(\s*['"](<[^'"\s]+>)['"]""")
_THINK = re.compile(r"</(?:\w+:)?think>")


def apply(request: Request, target: ModelTraits) -> Request:
    patterns = _patterns(target.template)
    if patterns is None:
        return request
    thought, tag = patterns

    def defuse(text: str) -> str:
        opening = thought.match(text)
        end = opening.end() if opening else 0
        return text[:end] + tag.sub("< ", text[end:])

    return turns.map_role(request, "assistant", lambda message: content.map_text(message, defuse))


@functools.lru_cache(maxsize=16)
def _patterns(template: str) -> tuple[re.Pattern[str], re.Pattern[str]] | None:
    """For a thought that opens an answer, and for the `<` of any tag that the template cuts at."""
    tags = {*_CUT_AT.findall(template), *(_THINK.findall(template) if "split" in template else ())}
    openers = {tag.replace("/", "") for tag in tags if _THINK.fullmatch(tag)}
    if not (cutting := sorted(tags - openers)):
        return None
    either = "|".join(map(re.escape, sorted(openers or tags)))
    rests = "|".join(re.escape(tag[1:]) for tag in cutting)
    return re.compile(rf"\s*(?:{either}).*?<(?:{rests})", re.DOTALL), re.compile(f"<(?={rests})")


FIXUP = Fixup("think-tags", apply)
