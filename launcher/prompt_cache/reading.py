"""Asks the server which tokens a request gives, and how many of them later requests will share.

Every method may raise aiohttp.ClientError or TimeoutError.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from launcher.chat import content, turns
from launcher.chat.types import Json, Message, Part, Request
from launcher.llama.client import LlamaClient
from launcher.prompt_cache.prompts import Outline, Prompt, Tokens, Variant, as_tokens, common_length

MEDIUM_LENGTH = 2  # This many numbers stand for one medium.
# The key is a part's type, and the value is the field that holds its data.
_MEDIA = {"image_url": "url", "input_audio": "data", "input_video": "data"}
_NO_DATA = {"url": "data:image/png;base64,AAAA", "data": "AAAA"}
_CALL = {"id": "A1b2C3d4E", "type": "function", "function": {"name": "f", "arguments": "{}"}}
_TOOL_STEP: list[Message] = [
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL["id"], "content": "Done."},
]
_USER: Message = {"role": "user", "content": "~"}
_USER_TURN: list[Message] = [{"role": "assistant", "content": "Done."}, _USER]


def as_base64(media: Sequence[str]) -> list[str] | None:
    """Returns None if one of them is a link, which a plain prompt cannot have."""
    data = [it.partition(",")[2] if it.startswith("data:") else it for it in media]
    return None if any(":" in it for it in data) else data


@dataclass(frozen=True)
class SavePoints:
    """Holds the lengths of a prompt that each kind of later request will share."""

    step: int  # A tool loop's next step shares this much, and so does a regenerated reply.
    turn: int  # A new user turn may share less, since templates drop earlier reasoning.
    opening: int  # A new session shares the system prompt and the tools.


@dataclass(frozen=True)
class PromptReader:
    client: LlamaClient
    media_marker: str

    async def read(self, request: Request, owner: bytes, variant: Variant | None) -> Prompt:
        """Reads a chat request, or without a `variant` a plain completion."""
        if variant is None:
            given = request.get("prompt")
            return Prompt(owner, await self._tokenize([given], ())) if given else Prompt(owner)
        texts, media = await self.render(request)
        if not texts:
            return Prompt(owner)
        tokens = await self._tokenize(texts, media)
        return Prompt(owner, tokens, Outline.of(request), texts if media else (), media, variant)

    async def save_points(self, prompt: Prompt) -> SavePoints:
        """Renders what could follow. A request must always add a token to what was saved."""
        most = len(prompt.tokens) - 1
        if (variant := prompt.variant) is None:
            return SavePoints(most, most, 0)

        async def shared(request: Request, if_refused: int) -> int:
            texts, media = await self.render(request)
            if not texts:
                return if_refused
            return common_length(prompt.tokens, await self._tokenize(texts, media))

        turn = min(await shared(variant(lambda it: it + _USER_TURN), most), most)
        step = min(await shared(variant(lambda it: it + _TOOL_STEP), turn), most)
        opening = variant(lambda it: [*it[: turns.leading_instructions(it)], _USER])
        return SavePoints(max(step, turn), min(step, turn), min(await shared(opening, 0), most))

    async def as_completion(self, prompt: Prompt) -> Any:
        """Returns the `prompt` field that gives just these tokens, or None if there is none."""
        marks = [at for at, token in enumerate(prompt.tokens) if token < 0]
        if not marks:
            return prompt.tokens.tolist()
        # Media can be sent only inside text, so the text must be cut where the tokens are.
        media = prompt.media[: len(marks) // MEDIUM_LENGTH]
        *texts, last = prompt.texts[: len(media) + 1]
        whole = await self.client.tokenize(last, is_start=False)
        unwanted = await self.client.detokenize(whole[len(prompt.tokens) - marks[-1] - 1 :])
        texts.append(last.removesuffix(unwanted))
        if (data := as_base64(media)) is None or await self._tokenize(
            texts, media
        ) != prompt.tokens:
            return None
        return {"prompt_string": self.media_marker.join(texts), "multimodal_data": data}

    async def render(self, request: Request) -> tuple[list[str], list[str]]:
        """Returns the texts around the media, and the media. A refused request has no text."""
        media: list[str] = []

        def without_data(part: Part) -> Part:
            kind = part.get("type") if isinstance(part, dict) else None
            if not (isinstance(kind, str) and kind in _MEDIA and isinstance(part.get(kind), dict)):
                return part
            medium: Json = part[kind]
            media.append(str(medium.get(_MEDIA[kind]) or medium.get("url")))
            return part | {kind: medium | {_MEDIA[kind]: _NO_DATA[_MEDIA[kind]]}}

        light = turns.map_messages(request, lambda it: content.map_parts(it, without_data))
        rendering = await self.client.render(light)
        texts = rendering.prompt.split(self.media_marker) if media else [rendering.prompt]
        return ([], []) if rendering.refusal or len(texts) != len(media) + 1 else (texts, media)

    async def _tokenize(self, texts: Sequence[str], media: Sequence[str]) -> Tokens:
        tokens = as_tokens(await self.client.tokenize(texts[0]))
        for medium, text in zip(media, texts[1:], strict=True):
            digest = hashlib.sha256(medium.encode(errors="replace")).digest()
            tokens.extend(it | -(1 << 31) for it in as_tokens(digest)[:MEDIUM_LENGTH])
            tokens.extend(await self.client.tokenize(text, is_start=False))
        return tokens
