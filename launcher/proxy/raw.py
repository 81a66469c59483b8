"""Asks llama-server for the model's own text, past the server's grammar and its chat parser.

The prompt is the one that the chat request gives, so its cache is reused. The model goes on from
what it has already said, and the reply fixups read the whole text.
"""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import replace

from launcher.chat import content, streaming, turns
from launcher.chat.echo import Echo
from launcher.chat.types import Json, Message, Request
from launcher.errors import bad_gateway
from launcher.fixups.replies import harmony, thoughts
from launcher.fixups.replies.call_syntax import TAGS
from launcher.prompt_cache.reading import PromptReader, as_base64
from launcher.proxy import rendering
from launcher.proxy.outgoing import Outgoing, Raw
from launcher.proxy.servers import Server

_ONLY_FOR_CHATS = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
    *("logprobs", "top_logprobs", "n_probs", "echo"),
)
_ANSWER_MARK = "Qza"
READS_NOTHING = '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}'


async def ask(
    server: Server, outgoing: Outgoing, said: Message, schema: Json | None = None
) -> Outgoing:
    """With a `schema`, the model's thought is closed, and its answer must follow that."""
    llama, request = server.llama, outgoing.request
    assert llama
    async with rendering.asking(server) as client:
        reader = PromptReader(client, llama.media_marker)
        texts, media = await reader.render(request)
        if not texts or (data := as_base64(media)) is None:
            raise bad_gateway("this request cannot be sent as a plain prompt")
        said = said | {"content": _ANSWER_MARK} if schema else said
        begun = await _as_written(reader, request, texts[-1], said)
        spent = len(await client.tokenize(begun, is_start=False)) if begun else 0
    thought = llama.verdict.markup.thought
    if schema:
        begun = begun.removesuffix(_ANSWER_MARK) or thoughts.closer_for(texts[-1], thought)
    prompt = llama.media_marker.join(texts) + begun
    call = llama.verdict.markup.call
    tags = *TAGS, *harmony.TAGS, *thoughts.tags(thought), *(call.tags if call else ())
    body = turns.without(request, *_ONLY_FOR_CHATS) | streaming.FIELDS
    body |= {
        "prompt": {"prompt_string": prompt, "multimodal_data": data} if data else prompt,
        "preserved_tokens": [*dict.fromkeys(tags)],  # Other special tokens come without text.
        "timings_per_token": True,
        **({"json_schema": schema} if schema else {}),
    }
    if (limit := streaming.token_limit(request)) is not None:
        # The count may be off, and a client that meets its limit again should still get some text.
        body["n_predict"] = max(limit - spent, limit // 2, 1)
    answer = "" if schema or not begun else content.text(content.of(said))
    checked = None if schema else outgoing.format
    return replace(outgoing, raw=Raw(body, texts[-1], begun, answer), format=checked)


def unchecked(outgoing: Outgoing) -> Outgoing:
    """The server parses even a plain completion, and fails on half a UTF-8 character."""
    assert outgoing.raw
    body = outgoing.raw.body | {"chat_parser": READS_NOTHING}
    return replace(outgoing, raw=replace(outgoing.raw, body=body))


async def _as_written(reader: PromptReader, request: Request, prompt: str, said: Message) -> str:
    """Returns the text that the model wrote for `said`, if its template can show it unfinished."""
    is_prefilled = turns.role(request["messages"][-1]) == "assistant"
    if is_prefilled or not (said.get("content") or said.get(turns.REASONING)):
        return ""
    texts, _ = await reader.render(request | {"messages": [*request["messages"], said]})
    last = str(said.get("content") or said[turns.REASONING]).strip()
    is_open = texts and texts[-1].startswith(prompt) and texts[-1].rstrip().endswith(last)
    return texts[-1].removeprefix(prompt) if is_open else ""


async def as_chat(chunks: AsyncGenerator[Json, None], raw: Raw) -> AsyncGenerator[Json, None]:
    """Gives a completion's chunks as a chat's, with the text that it went on from."""
    echoes, begun = [Echo(raw.begun), Echo(raw.answer)], raw.begun  # A model may start over.
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            for choice in chunk.get("choices") or ():
                text, reason = choice.get("text") or "", choice.get("finish_reason")
                # A model that is cut off while it repeats itself has said nothing new.
                is_whole = reason and reason != "length"
                for echo in echoes:
                    text = echo.feed(text) + (echo.finish() if is_whole else "")
                delta, begun = {"role": "assistant", "content": begun + text}, ""
                yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
