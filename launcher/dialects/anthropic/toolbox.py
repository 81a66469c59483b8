"""The tools of a Messages request, which its system turns may add to and withdraw."""

from launcher.chat import codec, tools
from launcher.chat.types import Json
from launcher.dialects.reading import Reader


class MessageTools:
    def __init__(self) -> None:
        self._defined: dict[str, Json] = {}
        self._withdrawn: set[str] = set()

    @property
    def offered(self) -> dict[str, Json]:
        return {name: it for name, it in self._defined.items() if name not in self._withdrawn}

    def add(self, tool: Reader) -> str | None:
        """Returns its name, unless it is dropped."""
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
        """For the `tool` of an addition or a removal. Returns its name, unless it is dropped."""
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
