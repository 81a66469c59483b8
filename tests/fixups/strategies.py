"""Messy conversations in which every piece of text is a unique marker."""

import itertools
import json

from hypothesis import strategies as st

from tests.support.conversations import IMAGE, text

MARKER = r"mk\d+x"


class Writer:
    def __init__(self, draw):
        self.draw = draw
        self.numbers = itertools.count()

    def pick(self, *options):
        """Each option is a function, so that only the chosen one uses up markers."""
        return options[self.draw(st.integers(0, len(options) - 1))]()

    def mark(self):
        return f"mk{next(self.numbers)}x"

    def some(self, make, least=0, most=3):
        return [make() for _ in range(self.draw(st.integers(least, most)))]

    def maybe(self, **makers):
        return {key: make() for key, make in makers.items() if self.draw(st.integers(0, 3)) == 3}

    def part(self):
        return self.pick(
            lambda: text(self.mark()),
            lambda: IMAGE,
            self.mark,
            lambda: {"type": "input_text", "text": self.mark()},
            lambda: {"type": "thinking", "thinking": self.mark()},
            lambda: {"type": "file", "file": {"filename": self.mark()}},
            lambda: {"type": "novel", "about": self.mark()},
        )

    def content(self):
        return self.pick(
            self.mark,
            lambda: "",
            lambda: None,
            lambda: self.some(self.part),
            lambda: {"out": self.mark()},
            lambda: f"{self.mark()} \ud83d </think> <|channel|> {self.mark()}",
            lambda: (
                f"<|channel|>analysis<|message|>{self.mark()}<|end|><|channel|>final<|message|>{self.mark()}"
            ),
            lambda: f"<think>{self.mark()}</think>\n{self.mark()} <__media__>",
            lambda: f"<tool_response>{self.mark()}</tool_response>",
            lambda: f"x-anthropic-billing-header: cc=1;\n{self.mark()}",
        )

    def message(self, role, **fields):
        extras = self.maybe(name=lambda: self.pick(lambda: None, lambda: "ann")) | {
            f"own_{self.mark()[2:]}": 1
        }
        return {"role": role, "content": self.content(), **fields, **extras}

    def call(self):
        arguments = self.pick(
            lambda: json.dumps({"type": self.mark(), "at": 37.7749295}),
            lambda: "",
            lambda: f'{{"path": "{self.mark()}',
            lambda: {"path": self.mark()},
            lambda: json.dumps(json.dumps({"path": self.mark()})),
            lambda: json.dumps([self.mark()]),
        )
        call_id = self.pick(lambda: f"call_{next(self.numbers)}", lambda: None, lambda: "same")
        function = {"name": "peek", "arguments": arguments}
        return {"id": call_id, "function": function} | self.pick(lambda: {"type": "function"}, dict)

    def reply(self):
        """One or more assistant turns, and what the client sends after them."""
        calls = self.some(self.call, most=2)
        fields = self.maybe(reasoning_content=self.mark, reasoning=self.mark)
        turns = self.some(lambda: self.message("assistant"), most=1)
        turns.append(
            self.message("assistant", **fields, **({"tool_calls": calls} if calls else {}))
        )
        results = [self.message("tool", tool_call_id=call["id"]) for call in calls]
        others = self.some(self.aside, least=0 if calls else 1, most=2)
        following = self.draw(st.permutations(results + others))
        return turns + following[: self.draw(st.integers(1, len(following)))]

    def aside(self):
        return self.message(
            self.draw(st.sampled_from(["user", "system", "developer", "tool", "odd"]))
        )

    def schema(self, depth=0):
        leaves = [
            lambda: {"type": "string"},
            lambda: {"type": ["string", "null"]},
            dict,
            lambda: {"type": "STRING", "pattern": f"^\\d(?!{self.mark()})$"},
            lambda: {"type": "string", "pattern": "^\\d{4}$", "maxLength": 99999},
            lambda: {"enum": [self.mark(), 37.7749295], "default": 10**30},
            lambda: {"$ref": "#/$defs/Shared"},
            lambda: {"$ref": "#/$defs/Own", "$defs": {"Own": {"type": "integer"}}},
        ]
        inner = [
            lambda: {"type": ["object", "null"], "properties": {"p": deeper()}},
            lambda: {"type": "array", "prefixItems": [deeper()]},
            lambda: {"type": "array"} | self.maybe(items=lambda: self.pick(lambda: True, deeper)),
            lambda: {"anyOf": [deeper(), self.pick(lambda: {"not": {}}, lambda: {"type": "null"})]},
            lambda: self.object(depth + 1),
        ]

        def deeper():
            return self.schema(depth + 1)

        return self.pick(*leaves, *inner * (depth < 2)) | self.maybe(description=self.mark)

    def object(self, depth=0):
        names = self.some(lambda: self.pick(self.mark, lambda: "type", lambda: "$ref"))
        return {
            "type": "object",
            "properties": {name: self.schema(depth) for name in dict.fromkeys(names)},
        }

    def tool(self):
        root = self.pick(
            self.object,
            lambda: self.object() | {"oneOf": [self.object(1), self.object(1)]},
            lambda: {"allOf": [self.object(1), self.object(1)]},
            lambda: {"type": "object", "additionalProperties": True},
        )
        parameters = root | {"$defs": {"Shared": {"type": "boolean"}}}
        function = {"name": "peek", "parameters": parameters} | self.maybe(description=self.mark)
        return {"type": "function", "function": function}


@st.composite
def sessions(draw):
    """Two requests of one conversation: the second adds a reply and what followed it."""
    writer = Writer(draw)
    messages = writer.some(writer.aside, least=1)
    for turns in writer.some(writer.reply, most=2):
        messages += turns
    settings = writer.maybe(
        tools=lambda: [writer.tool()],
        reasoning_effort=lambda: writer.pick(lambda: "none", lambda: "xhigh"),
        max_completion_tokens=lambda: 5,
        repeat_last_n=lambda: -1,
        response_format=lambda: {"type": "json_object"} | writer.maybe(schema=writer.object),
    )
    first = {"model": "m", "own_setting": 1, "messages": messages, **settings}
    return first, first | {"messages": messages + writer.reply()}
