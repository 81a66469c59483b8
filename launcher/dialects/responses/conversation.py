"""Translates the items of a Responses request to chat messages. No item is silently lost."""

from collections.abc import Iterable

from launcher.chat import attachments, content, tools, turns
from launcher.chat.content import text_part
from launcher.chat.types import Content, Message, Part
from launcher.dialects import files, writing
from launcher.dialects.base import UntranslatableError
from launcher.dialects.reading import Reader
from launcher.dialects.responses.settings import RequestSettings, ResponseTools

_TEXT_TYPES = ("input_text", "output_text", "text", "summary_text", "reasoning_text")
_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_AUDIO_FORMATS = {
    "data:audio/wav;base64": "wav",
    "data:audio/x-wav;base64": "wav",
    "data:audio/mpeg;base64": "mp3",
    "data:audio/mp3;base64": "mp3",
}


def messages(items: Iterable[Reader], settings: RequestSettings) -> list[Message]:
    found = [message for item in items if (message := _message(item, settings))]
    # The reasoning, text and calls of one reply come as separate items.
    return turns.merge_runs(found, lambda first, it: first["role"] == it["role"] == "assistant")


def _message(item: Reader, settings: RequestSettings) -> Message | None:
    toolset = settings.toolset
    item.take("id")
    item.take("status")
    kind = item.optional("type", str) or "message"
    match kind:
        case "message":
            role = _ROLES.get(item.required("role", str))
            if role is None:
                raise item.refuse("role", f"expected one of {', '.join(_ROLES)}")
            return {"role": role, "content": _content(item, "content")}
        case "reasoning":
            # A summary beside the reasoning itself is dropped.
            thought = content.text(_content(item, "content") or _content(item, "summary"))
            return writing.assistant_turn([], [thought], []) if thought else None
        case "function_call":
            return _call(item, toolset, tools.arguments_text(item.take("arguments")))
        case "custom_tool_call":
            return _call(item, toolset, tools.custom_arguments(item.required("input", str)))
        case "function_call_output" | "custom_tool_call_output":
            return _result(item)
        case "tool_search_call" if _is_the_clients(item):
            arguments = tools.arguments_text(item.take("arguments"))
            return _calling_turn(item, toolset.search_name(), arguments)
        case "tool_search_output" if _is_the_clients(item):
            return _search_result(item, toolset)
        case "configuration_update":
            settings.update(item)
            return None
        case "compaction":  # Only the vendor can read it.
            item.drop("encrypted_content")
            return None
        case "compaction_trigger":
            raise UntranslatableError("input", f"{kind} is not supported; ask for a summary")
    return _foreign_item(item, kind, toolset)


def _foreign_item(item: Reader, kind: str, toolset: ResponseTools) -> Message:
    """Keeps the work of a hosted tool as text, in the role of whoever did it."""
    shown = turns.without(item.raw, "id", "status")
    if kind in ("tool_search_output", "additional_tools"):
        shown = shown | {"tools": _add_tools(item, toolset)}
    item.rest()
    role = "assistant" if kind.endswith(("_call", "_request")) or kind == "program" else "user"
    return {"role": role, "content": attachments.describe(shown)}


def _call(item: Reader, toolset: ResponseTools, arguments: str) -> Message:
    name = toolset.flat_name(item.required("name", str), item.optional("namespace", str))
    return _calling_turn(item, name, arguments)


def _calling_turn(item: Reader, name: str, arguments: str) -> Message:
    call = writing.tool_call(item.required("call_id", str), name, arguments)
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def _result(item: Reader) -> Message:
    output = item.take("output")
    output = content.coerce(output) if isinstance(output, dict) else _content(item, "output")
    if (call_id := item.optional("call_id", str)) is not None:
        return {"role": "tool", "tool_call_id": call_id, "content": output}
    label = f"result of {item.optional('name', str) or 'a tool'}"
    return {"role": "user", "content": content.labelled(label, output)}


def _is_the_clients(search: Reader) -> bool:
    """Tells a search that the client ran from one that the vendor ran."""
    return search.take("execution") != "server" and bool(search.optional("call_id", str))


def _search_result(item: Reader, toolset: ResponseTools) -> Message:
    """Only names the tools, since their definitions join those that are offered."""
    lines = (f"[tool {name} is now available]" for name in _add_tools(item, toolset))
    found = "\n".join(lines) or "[no tools were found]"
    return {"role": "tool", "tool_call_id": item.required("call_id", str), "content": found}


def _add_tools(item: Reader, toolset: ResponseTools) -> list[str]:
    return [name for tool in item.children("tools") for name in toolset.add(tool)]


def _content(item: Reader, key: str) -> Content:
    return content.simplest([_part(part) for part in item.blocks(key)])


def _part(part: Reader) -> Part:
    kind = part.required("type", str)
    if kind in _TEXT_TYPES:
        return text_part(part.required("text", str))
    if kind == "refusal":
        return text_part(part.required("refusal", str))
    if kind == "input_image":
        if url := part.optional("image_url", str):
            return writing.image_part(url)
        return text_part(attachments.omitted("image"))
    if kind == "input_audio":
        return _audio(part)
    if kind != "input_file":
        part.rest()
        return text_part(attachments.describe(part.raw))
    name, url, file_id = (part.optional(key, str) for key in ("filename", "file_url", "file_id"))
    if url and url.startswith("data:"):
        return files.part(name, url)
    if (data := part.optional("file_data", str)) is not None:
        return files.part(name or url or file_id, data)
    part.drop_whole(kind)
    return text_part(attachments.file_text(name or url or file_id, None))


def _audio(part: Reader) -> Part:
    """Reads audio in the form of chat completions, or as a data URL."""
    audio = part.optional("input_audio", dict)
    head, _, data = (part.optional("audio_url", str) or "").partition(",")
    if audio is None and head in _AUDIO_FORMATS:
        audio = {"data": data, "format": _AUDIO_FORMATS[head]}
    if audio is None:
        part.drop_whole("input_audio")
        return text_part(attachments.omitted("audio"))
    return {"type": "input_audio", "input_audio": audio}
