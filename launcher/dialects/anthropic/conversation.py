"""Translates the tools, turns and blocks of a Messages request. No block is silently lost."""

from collections.abc import Iterable, Iterator

from launcher.chat import attachments, codec, content, tools
from launcher.chat.content import text_part
from launcher.chat.types import Content, Json, Message, Part
from launcher.dialects import files, writing
from launcher.dialects.reading import Reader

_STATUSES: dict[str | None, str] = {"failed": "error", "running": "still running"}


class MessageTools:
    """Holds a request's tools, which its system turns may add to and withdraw."""

    def __init__(self) -> None:
        self._defined: dict[str, Json] = {}
        self._withdrawn: set[str] = set()

    @property
    def offered(self) -> dict[str, Json]:
        return {name: it for name, it in self._defined.items() if name not in self._withdrawn}

    def add(self, tool: Reader) -> str | None:
        """Returns the tool's name, or None if it is dropped."""
        kind, schema = tool.optional("type", str), tool.optional("input_schema", dict)
        if schema is None and kind not in (None, "custom"):
            # The vendor runs these, or keeps their schema. Offering one would invite a dead call.
            tool.drop_whole(kind)
            return None
        name, description = tool.required("name", str), tool.optional("description", str) or ""
        if examples := tool.optional("input_examples", list):
            description += f" Examples of its input: {codec.dumps_text(examples)}"
        self._defined[name] = tools.declare(name, description, schema)
        return name

    def change(self, tool: Reader, is_offered: bool) -> str | None:
        """Applies an addition or a removal, and returns the tool's name unless it is dropped."""
        match tool.required("type", str):
            case "tool_definition":
                name = self.add(tool.child("definition"))
            case "tool_reference":
                name = tool.required("name", str)
            case kind:
                tool.drop_whole(kind)
                return None
        if name is not None:
            (self._withdrawn.discard if is_offered else self._withdrawn.add)(name)
        return name


def messages(source: Reader, toolset: MessageTools) -> list[Message]:
    if not source.required("messages", list):
        raise source.refuse("messages", "needs at least one message")
    system = _content(source.blocks("system"))
    result: list[Message] = [{"role": "system", "content": system}] if system else []
    for turn in source.children("messages"):
        role = turn.required("role", str)
        if role == "assistant":
            result.append(_assistant_turn(turn))
        elif role == "user":
            result += _user_turn(turn)
        elif role in ("system", "developer"):
            result.append(_system_turn(turn, toolset))
        else:
            raise turn.refuse("role", "expected user, assistant or system")
    return result


def _system_turn(turn: Reader, toolset: MessageTools) -> Message:
    parts: list[Part] = []
    for block in turn.blocks("content"):
        kind = block.required("type", str)
        if kind not in ("tool_addition", "tool_removal"):
            parts += _parts(block)
        elif name := toolset.change(block.child("tool"), kind == "tool_addition"):
            parts.append(_availability(name, kind == "tool_addition"))
    return {"role": "system", "content": content.simplest(parts)}


def _availability(tool: str, is_offered: bool) -> Part:
    return text_part(f"[tool {tool} is {'now' if is_offered else 'no longer'} available]")


def _assistant_turn(turn: Reader) -> Message:
    parts: list[Part] = []
    thoughts, calls = [], []
    for block in turn.blocks("content"):
        kind = block.required("type", str)
        if kind == "thinking":
            thoughts.append(block.required("thinking", str))
        elif kind == "redacted_thinking":
            block.drop("data")
        elif kind == "tool_use":
            value, name = block.take("input"), block.required("name", str)
            arguments = codec.dumps_text({} if value is None else value)
            calls.append(writing.tool_call(block.required("id", str), name, arguments))
        else:
            parts += _parts(block)
    return writing.assistant_turn(parts, thoughts, calls)


def _user_turn(turn: Reader) -> list[Message]:
    results: list[Message] = []
    parts: list[Part] = []
    for block in turn.blocks("content"):
        if block.required("type", str) == "tool_result":
            results.append(_tool_result(block))
        else:
            parts += _parts(block)
    said = content.simplest(parts)
    if not results:
        return [{"role": "user", "content": said}]
    if said:
        # As a turn of its own it would end the tool loop, and templates then drop its reasoning.
        results[-1] = content.append(results[-1], content.labelled("user", said))
    return results


def _tool_result(block: Reader) -> Message:
    output = block.take("content")
    output = output if isinstance(output, str) else _content(block.blocks("content"))
    if block.optional("is_error", bool):
        output = content.labelled("error", output)
    elif "status" in block.raw and (label := _STATUSES.get(block.optional("status", str))):
        output = content.labelled(label, output)
    return {"role": "tool", "tool_call_id": block.required("tool_use_id", str), "content": output}


def _content(blocks: Iterable[Reader]) -> Content:
    return content.simplest([part for block in blocks for part in _parts(block)])


def _parts(block: Reader) -> Iterator[Part]:
    match block.required("type", str):
        case "text":
            yield text_part(block.required("text", str))
        case "image":
            yield _image(block.child("source"))
        case "document":
            yield from _document(block)
        case "search_result":
            title, origin = block.optional("title", str), block.optional("source", str)
            yield text_part(f"[search result: {title or 'untitled'} ({origin or 'no source'})]")
            for inner in block.blocks("content"):
                yield from _parts(inner)
        case "tool_reference":
            yield _availability(block.required("tool_name", str), is_offered=True)
        case _:
            block.rest()
            yield text_part(attachments.describe(block.raw))


def _image(source: Reader) -> Part:
    kind = source.required("type", str)
    if kind == "base64":
        url = f"data:{source.required('media_type', str)};base64,{source.required('data', str)}"
    elif kind == "url":
        url = source.required("url", str)
    else:
        source.drop_whole(kind)
        return text_part(attachments.omitted("image"))
    return writing.image_part(url)


def _document(block: Reader) -> Iterator[Part]:
    source = block.child("source")
    kind = source.required("type", str)
    url = source.optional("url", str)
    inline = url if url and url.startswith("data:") else None
    title = block.optional("title", str) or (None if inline else url)
    if context := block.optional("context", str):
        yield text_part(context)
    if kind == "content":
        yield text_part(attachments.file_text(title, ""))
        for inner in source.blocks("content"):
            yield from _parts(inner)
        return
    media_type, data = source.take("media_type"), inline or source.optional("data", str)
    if data is None:
        source.drop_whole(kind)
    if data is None or kind == "text":
        yield text_part(attachments.file_text(title, data))
    else:
        yield files.part(title, data, media_type if isinstance(media_type, str) else None)
