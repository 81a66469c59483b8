"""These fixups keep, move or drop the reasoning of earlier turns."""

import functools
import re
from collections.abc import Callable
from typing import Any

from launcher.chat import codec, content, nesting, tools, turns
from launcher.chat.types import Message, Request, ToolCall
from launcher.fixups.base import ModelTraits

_OTHER_NAMES = ("reasoning", "reasoning_text", "thinking", "reasoning_details", "thinking_blocks")
_RANDOM_ID = re.compile(r"[\w-]{20,}")
_CHANNEL_STARTS = ("<|channel|>", "<|start|>")
_CHANNEL_HEADER = re.compile(
    r"(?:<\|start\|>[^<]{0,99})?<\|channel\|>([^<]{0,99})(?:<\|constrain\|>[^<]{0,99})?<\|message\|>"
)
_CHANNEL_END = re.compile(r"<\|(?:end|return|call)\|>\s*$")
_CHANNEL_TAG = re.compile(r"<\|(?=(?:channel|message|start|end|return|call|constrain)\|>)")
_CUT_AT = re.compile(r"""\.r?split\(\s*['"](<[^'"\s]+>)['"]""")
_THINK_END = re.compile(r"</(?:\w+:)?think>")
_THOUGHT = re.compile(
    r"""\s*(?:<(?P<tag>(?:\w+:)?think)>(?P<tagged>.*?)</(?P=tag)>
          | \[THINK\](?P<bracketed>.*?)\[/THINK\]
          | <\|channel>thought(?P<channelled>.*?)<channel\|>)\s*""",
    re.DOTALL | re.VERBOSE,
)


def reasoning_field(request: Request, traits: ModelTraits) -> Request:
    """Renames reasoning to `reasoning_content`, the only name that llama-server reads."""
    return turns.map_role(request, "assistant", _rename_field)


def _rename_field(message: Message) -> Message:
    found = {name: text for name in _OTHER_NAMES if (text := _text_of(message.get(name)))}
    if not found and isinstance(message.get(turns.REASONING, ""), str):
        return message
    # Clients often send one thought under two names.
    thoughts = dict.fromkeys([_text_of(message.get(turns.REASONING)), *found.values()])
    return turns.without(message, *found) | {turns.REASONING: content.paragraphs(*thoughts)}


def _text_of(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text_of, value))
    if isinstance(value, dict):
        keys = ("text", "thinking", "content", "summary")
        return next(filter(None, (_text_of(value.get(key)) for key in keys)), "")
    return value if isinstance(value, str) else ""


def think_in_history(request: Request, traits: ModelTraits) -> Request:
    """Moves a thought that opens an earlier answer to its reasoning.

    The template then writes it in this model's own markup, or drops it as it would any other. A
    prefill keeps its tags, since the client put them there to steer the model.
    """
    messages = request["messages"]
    end = turns.prefill_start(messages)
    earlier = [_move_thoughts(it) if it.get("role") == "assistant" else it for it in messages[:end]]
    return turns.with_messages(request, earlier + messages[end:])


def _move_thoughts(message: Message) -> Message:
    thoughts = [turns.reasoning(message)]
    has_spoken = False

    def without_thoughts(text: str) -> str:
        nonlocal has_spoken
        start = 0
        while not has_spoken and (found := _THOUGHT.match(text, start)):
            thoughts.append(found[str(found.lastgroup)].strip())
            start = found.end()
        has_spoken = has_spoken or bool(text[start:].strip())
        return text[start:]

    moved = content.map_text(message, without_thoughts)
    if moved is message:
        return message
    # Some clients send one thought both ways.
    reasoning = content.paragraphs(*dict.fromkeys(it.strip() for it in thoughts))
    return moved | {turns.REASONING: reasoning} if reasoning else moved


def recall_reasoning(request: Request, traits: ModelTraits) -> Request:
    """Restores the reasoning behind a call, which many clients drop and the proxy remembers."""
    if (recall := traits.recall) is None:
        return request

    def restore(message: Message) -> Message:
        if not turns.calls(message) or turns.reasoning(message):
            return message
        reasoning = next(filter(None, map(recall, turns.calls(message))), None)
        # A client may have kept it as text instead.
        if not reasoning or reasoning.strip() in content.text(content.of(message)):
            return message
        return message | {turns.REASONING: reasoning}

    return turns.map_messages(request, restore)


def unexplained_calls(request: Request) -> list[ToolCall]:
    """Lists the calls for which `recall_reasoning` may ask."""
    messages = request.get("messages", ())
    return [call for it in messages if not turns.reasoning(it) for call in turns.calls(it)]


def has_random_id(call: ToolCall) -> bool:
    return bool(_RANDOM_ID.fullmatch(str(call.get("id"))))


def recall_key(call: ToolCall) -> str:
    """Identifies a call. Some models number theirs, so that every conversation has the same ids."""
    call_id = str(call.get("id"))
    if has_random_id(call):
        return call_id
    function = turns.function(call)
    arguments = nesting.loads_object(tools.arguments_text(function.get("arguments")))
    return codec.dumps_text([call_id, function.get("name"), sorted((arguments or {}).items())])


def channel_tags(request: Request, traits: ModelTraits) -> Request:
    """Sorts an answer in gpt-oss's channel markup into reasoning and text.

    A template that writes such markup refuses or nests it in an answer. An answer that only
    mentions a tag keeps it, with a space put in so that it is no longer a tag.
    """
    if "<|channel|>" not in traits.template:
        return request
    return turns.map_role(request, "assistant", _sort_channels)


def _sort_channels(message: Message) -> Message:
    thoughts = [_split_channels(turns.reasoning(message), lambda thought: thought)]

    def set_aside(thought: str) -> str:
        thoughts.append(thought)
        return ""

    message = content.map_text(message, lambda text: _split_channels(text, set_aside))
    reasoning = content.paragraphs(*thoughts)
    return (
        message if reasoning == turns.reasoning(message) else message | {turns.REASONING: reasoning}
    )


def _split_channels(text: str, on_analysis: Callable[[str], str]) -> str:
    if "<|channel|>" not in text:
        return text
    if not text.lstrip().startswith(_CHANNEL_STARTS):
        return _CHANNEL_TAG.sub("< |", text)
    before, *pieces = _CHANNEL_HEADER.split(text.lstrip())
    kept = [_CHANNEL_TAG.sub("< |", before)]
    for channel, body in zip(pieces[::2], pieces[1::2], strict=True):
        words = _CHANNEL_TAG.sub("< |", _CHANNEL_END.sub("", body))
        kept.append(on_analysis(words) if channel.startswith("analysis") else words)
    return content.paragraphs(*kept)


def keep_last_reasoning(request: Request, traits: ModelTraits) -> Request:
    """Saves context by leaving out all reasoning but the latest."""
    last = max((at for at, it in enumerate(request["messages"]) if turns.reasoning(it)), default=0)
    earlier = [_without_reasoning(message) for message in request["messages"][:last]]
    return turns.with_messages(request, earlier + request["messages"][last:])


def drop_reasoning(request: Request, traits: ModelTraits) -> Request:
    """Saves context by leaving out all earlier reasoning."""
    return turns.map_messages(request, _without_reasoning)


def _without_reasoning(message: Message) -> Message:
    return turns.without(message, turns.REASONING) if turns.reasoning(message) else message


def reasoning_into_text(request: Request, traits: ModelTraits) -> Request:
    """Makes a call's reasoning the turn's first paragraph, for templates that drop or refuse it.

    No tags mark it: templates cut text at `</think>`, and a model that was not trained on such tags
    starts to copy them. Templates drop a plain answer's reasoning on purpose, so that is left.
    """
    backwards = []
    leads_to_call = False  # Some clients write the reasoning and the call as two turns.
    for message in reversed(request["messages"]):
        is_answer = turns.role(message) == "assistant"
        leads_to_call = is_answer and (leads_to_call or bool(turns.calls(message)))
        if leads_to_call and (reasoning := turns.reasoning(message)):
            message = content.prepend(reasoning, turns.without(message, turns.REASONING))
        backwards.append(message)
    return turns.with_messages(request, backwards[::-1])


def think_tags(request: Request, traits: ModelTraits) -> Request:
    """Puts a space into any tag, such as `</think>`, at which the template would cut an answer.

    A thought that opens the answer keeps its tags, since the template is right to discard it.
    """
    patterns = _tag_patterns(traits.template)
    if patterns is None:
        return request
    thought, tag = patterns

    def escape(text: str) -> str:
        opening = thought.match(text)
        end = opening.end() if opening else 0
        return text[:end] + tag.sub("< ", text[end:])

    return turns.map_role(request, "assistant", lambda message: content.map_text(message, escape))


@functools.lru_cache(maxsize=16)
def _tag_patterns(template: str) -> tuple[re.Pattern[str], re.Pattern[str]] | None:
    """Returns patterns for an opening thought, and for the `<` of a tag that causes a cut."""
    tags = {
        *_CUT_AT.findall(template),
        *(_THINK_END.findall(template) if "split" in template else ()),
    }
    openers = {tag.replace("/", "") for tag in tags if _THINK_END.fullmatch(tag)}
    if not (cutting := sorted(tags - openers)):
        return None
    either = "|".join(map(re.escape, sorted(openers or tags)))
    rests = "|".join(re.escape(tag[1:]) for tag in cutting)
    return re.compile(rf"\s*(?:{either}).*?<(?:{rests})", re.DOTALL), re.compile(f"<(?={rests})")
