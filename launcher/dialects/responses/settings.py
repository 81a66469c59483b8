"""What a Responses request sets, and an item of its input may set anew."""

from launcher.chat.types import Json
from launcher.dialects.reading import Reader
from launcher.dialects.responses.toolbox import ResponseTools


class RequestSettings:
    def __init__(self, request: Reader) -> None:
        self.toolbox = ResponseTools()
        self.effort: str | None = None
        self.response_format: Json | None = None
        for tool in request.children("tools"):
            self.toolbox.add(tool)
        self._read_effort_and_format(request)

    def update(self, item: Reader) -> None:
        self.toolbox.update(item.child("tools"))
        self._read_effort_and_format(item)

    def _read_effort_and_format(self, holder: Reader) -> None:
        self.effort = holder.child("reasoning").optional("effort", str) or self.effort
        if (shape := holder.child("text").child("format")).raw:
            self.response_format = _format(shape)


def _format(shape: Reader) -> Json | None:
    match shape.optional("type", str):
        case None | "text":
            return None
        case "json_object":
            return {"type": "json_object"}
        case "json_schema":
            schema = shape.required("schema", dict)
            return {"type": "json_schema", "json_schema": shape.rest() | {"schema": schema}}
    raise shape.refuse("type", "expected text, json_object or json_schema")
