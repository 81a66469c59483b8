"""Lists what the probe asks a template to render, and which fixups may repair each failure.

No sample holds a `pattern`: one can crash the server.
"""

from typing import Any

from launcher.chat import tools
from launcher.chat.content import text_part
from launcher.chat.types import Json, Message, ToolCall
from launcher.fixups.sample import Remedy, Sample


def _say(role: str, said: Any, **fields: Any) -> Message:
    return {"role": role, "content": said, **fields}


def _system(said: Any) -> Message:
    return _say("system", said)


def _user(said: Any = "Hello.") -> Message:
    return _say("user", said)


def _answer(said: Any = "Done.", **fields: Any) -> Message:
    return _say("assistant", said, **fields)


def _call(call_id: str, path: str, more: str = "") -> ToolCall:
    function = {"name": "look", "arguments": f'{{"path": "{path}"{more}}}'}
    return {"id": call_id, "type": "function", "function": function}


def _result(call_id: str, said: Any) -> Message:
    return _say("tool", said, tool_call_id=call_id)


def _step(said: Any = "", call_id: str = "#i", result: Any = "@r", **fields: Any) -> list[Message]:
    return [_answer(said, **fields, tool_calls=[_call(call_id, "@p")]), _result(call_id, result)]


def _tool(properties: Json, **more: Any) -> list[Json]:
    parameters = {"type": "object", "properties": properties, "required": [], **more}
    return [tools.declare("#n", "A tool.", parameters)]


def _two(first: str, second: str) -> list[Json]:
    return [text_part(first), text_part(second)]


def _either(*names: str) -> list[Remedy]:
    """Each name is one remedy; a `+` joins fixups that work together."""
    return [tuple(name.split("+")) for name in names]


_STRING = {"type": "string", "description": "Text."}
_INNER = {
    "type": "object",
    "properties": {"~a": {"type": "string", "description": "~b"}},
    "required": [],
}
_TEXT_FORM = "tools-as-text+calls-as-text"

_BASICS = (
    Sample("a system prompt", _either("system-into-user"), opening=[_system("~s")]),
    Sample(
        "two user turns in a row",
        _either("merge-turns"),
        history=[_user("@a"), _user("@b"), _answer("@c")],
    ),
    Sample(
        "two assistant turns in a row",
        _either("merge-turns"),
        history=[_user("@a"), _answer("@b"), _answer("@c")],
    ),
)

_TOOL_USE = (
    Sample(
        "a tool",
        _either(_TEXT_FORM),
        tools=[
            tools.declare(
                "~n", "~d", {"type": "object", "properties": {"p": _STRING}, "required": ["p"]}
            )
        ],
    ),
    Sample("a call and its result", _either("result-names", "calls-as-text"), loop=_step()),
)

_TURNS = (
    Sample(
        "a system prompt during a tool loop",
        _either("system-into-user"),
        opening=[_system("~s")],
        loop=_step(),
    ),
    Sample("a developer turn", _either("developer-role"), opening=[_say("developer", "~d")]),
    Sample(
        "several system turns",
        _either("merge-system"),
        opening=[_system("@a"), _system("@b"), _say("developer", "@c")],
    ),
    Sample(
        "a system turn later on",
        _either("late-system"),
        history=[
            *(_user("@a"), _system("@b"), _answer("@c"), _say("developer", "@d"), _user("@e")),
            *(*_step(), _system("@s"), _answer()),
        ],
        often_refused=True,
    ),
    Sample(
        "a turn in an unknown role",
        _either("unknown-roles"),
        history=[_say("reviewer", "@a"), _answer()],
        often_refused=True,
    ),
    Sample(
        "only a system turn",
        _either("opening-user"),
        opening=[_system("~s")],
        tools=_tool({"p": _STRING}),
        alone=True,
    ),
    Sample("an assistant who speaks first", _either("opening-user"), opening=[_answer("@a")]),
    Sample("a tool loop with no user turn", _either("opening-user"), opening=_step(), alone=True),
    Sample(
        "a user turn that is only a result",
        _either("opening-user"),
        opening=[_user("<tool_response>\n@r\n</tool_response>")],
        alone=True,
    ),
    Sample(
        "speakers' names",
        _either("speaker-names"),
        history=[_say("user", "@a", name="~n"), _answer("@b", name="~m")],
    ),
    Sample(
        "a prefill",
        _either("prefill-without-thinking", "prefill-as-turn"),
        opening=[_user("@a"), _answer("@b")],
        request={"chat_template_kwargs": {"enable_thinking": True}},
        alone=True,
    ),
    Sample(
        "empty turns",
        _either("empty-turns"),
        history=[_user("@a"), _answer(""), _user(""), *_step(result=""), _answer("@b")],
    ),
    Sample(
        "a user turn after a result",
        _either("answer-before-user"),
        history=[_user(), *_step(), _user("@u"), _answer()],
    ),
    Sample(
        "lists of text parts",
        _either("flatten-text"),
        history=[
            _user(_two("@a", "@b")),
            *_step(result=_two("@r", "@s")),
            _answer(_two("@c", "@d")),
        ],
    ),
)

_CALLS = (
    Sample(
        "a call when no tool is offered",
        _either("toolless-calls-as-text"),
        opening=[_user(), *_step()],
        request={"tools": None},
        alone=True,
    ),
    Sample("a long call id", _either("short-call-ids"), loop=_step(call_id="call_0123456789abc")),
    Sample(
        "a result with no call",
        _either("orphan-results"),
        history=[_user(), _answer("@a"), _result("#i", "@r"), _answer()],
    ),
    Sample(
        "two calls in one turn",
        _either("one-call-per-turn"),
        loop=[
            _answer("", tool_calls=[_call("#i", "~p"), _call("#j", "~q")]),
            *(_result("#i", "@r"), _result("#j", "@s")),
        ],
    ),
    Sample(
        "text beside a call", _either("text-into-reasoning", "text-into-result"), loop=_step("~a")
    ),
    Sample(
        "reasoning beside a call",
        _either("reasoning-into-text", "reasoning-into-text+text-into-result"),
        loop=_step(reasoning_content="~t"),
    ),
)

_SCHEMAS = (
    Sample(
        "a tool without its optional fields",
        _either("tool-fields"),
        tools=[
            {"type": "function", "function": {"name": "~n"}},
            tools.declare("~m", "A tool.", {"type": "object", "properties": {"p": _STRING}}),
        ],
    ),
    Sample(
        "a parameter's description",
        _either("schema-in-description"),
        tools=_tool({"~a": {"type": "string", "description": "~b"}}),
    ),
    Sample(
        "a parameter with no type",
        _either("schema-any-type", "schema-one-type"),
        tools=_tool({"~a": {"description": "Anything."}}),
    ),
    Sample(
        "a parameter with several types",
        _either("schema-one-type"),
        tools=_tool(
            {
                "~a": {"type": ["string", "null"], "description": "Text."},
                "~b": {"anyOf": [{"type": "integer"}, {"type": "null"}], "description": "A count."},
            }
        ),
        often_refused=True,
    ),
    Sample(
        "parameters named like keywords",
        _either("keyword-properties"),
        tools=_tool(
            {
                "description": _STRING | {"description": "~a"},
                "type": _STRING | {"description": "~b"},
                "items": _STRING | {"description": "~c"},
            }
        ),
    ),
)

# These are likely to be repaired by what the samples above have chosen.
_FOLLOW_UPS = (
    Sample(
        "text and reasoning beside a call",
        _either("text-into-reasoning", "reasoning-into-text"),
        loop=_step("~a", reasoning_content="~t"),
    ),
    Sample(
        "text beside a call in a finished loop",
        _either("old-text-into-result"),
        history=[_user(), *_step("~a"), _answer()],
    ),
    Sample(
        "the inside of a parameter",
        _either("schema-details", "schema-in-description", _TEXT_FORM),
        tools=_tool(
            {
                "list": {"type": "array", "items": _INNER, "description": "Several."},
                "choice": {
                    "anyOf": [{"type": "string", "enum": ["~c"]}, {"type": "null"}],
                    "description": "One.",
                },
            }
        ),
    ),
    Sample(
        "alternative sets of parameters",
        _either("schema-details", "schema-in-description"),
        tools=_tool(
            {},
            oneOf=[
                {"description": "~a", "properties": {"p": _STRING}, "required": ["p"]},
                {"description": "~b", "properties": {"q": _STRING}, "required": ["q"]},
            ],
        ),
    ),
    Sample(
        "a $ref",
        _either("schema-inline-refs", "schema-inline-refs+schema-details"),
        tools=_tool(
            {"p": {"$ref": "#/$defs/Inner"}},
            **{"$defs": {"Inner": _INNER | {"description": "It."}}},
        ),
        often_refused=True,
    ),
    Sample(
        "long numbers in a call",
        _either("call-numbers"),
        loop=[
            _answer("", tool_calls=[_call("#i", "@p", f', "x": 37.7749295, "y": {3**60}')]),
            _result("#i", "@r"),
        ],
    ),
    Sample(
        "long numbers in a result",
        _either("result-numbers"),
        loop=_step(result=f'{{"path": "@r", "x": 48.8566142, "y": {3**61}}}'),
    ),
    Sample(
        "a long number in a schema",
        _either("schema-numbers"),
        tools=_tool({"~a": {"type": "number", "description": "A place.", "default": 51.5073509}}),
    ),
)

# Each stage is settled before the next is tried, since later samples build on earlier ones.
STAGES = (_BASICS, _TOOL_USE, _TURNS + _CALLS + _SCHEMAS, _FOLLOW_UPS)
