"""A request for each route that uses every field and kind of block, and ways to spoil one."""

from launcher.proxy.endpoints import ENDPOINTS
from tests.support.conversations import IMAGE, PEEK, answer, call, result, system, text, user

SCHEMA = PEEK["function"]["parameters"]
PICTURE = IMAGE["image_url"]["url"]
GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": "a+"}
FUNCTION = {"type": "function", "strict": True, **PEEK["function"]}
SAMPLING = {"temperature": 0.5, "top_p": 0.9, "stream": False}

_CHAT = SAMPLING | {
    "messages": [
        system("Rules."),
        user([text("Look."), IMAGE, {"type": "file", "file": {"file_data": "YQ=="}}], name="Al"),
        answer("Yes.", reasoning_content="Hmm.", tool_calls=[call("a")]),
        result("a", "Seen."),
    ],
    "tools": [PEEK, {"type": "custom", "custom": {"name": "patch", "format": GRAMMAR}}],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "max_completion_tokens": 4,
    "reasoning_effort": "low",
    "chat_template_kwargs": {"enable_thinking": True},
    "stop": ["END"],
    "logit_bias": {"5": 1},
    "stream_options": {"include_usage": True},
    "n": 1,
    "seed": 1,
}
_SHAPED_CHAT = {
    "messages": [user("Hello")],
    "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}},
    "logprobs": True,
    "top_logprobs": 1,
    "stream": True,
}
_FORCED_CHAT = {
    "messages": [user("Hello")],
    "tools": [PEEK],
    "tool_choice": {"type": "function", "function": {"name": "peek"}},
}

_ADDED = {"type": "tool_definition", "definition": {"name": "poke", "input_schema": SCHEMA}}
_MESSAGES = SAMPLING | {
    "system": [text("Rules.") | {"cache_control": {"type": "ephemeral"}}],
    "messages": [
        user(
            [
                {"type": "image", "source": {"type": "url", "url": PICTURE}},
                {"type": "image", "source": {"type": "base64", "media_type": "a/b", "data": "YQ"}},
                {"type": "document", "context": "C", "source": {"type": "text", "data": "a"}},
                {"type": "document", "title": "T", "source": {"type": "content", "content": "a"}},
                {"type": "search_result", "title": "T", "source": "S", "content": [text("a")]},
            ]
        ),
        system(
            [
                {"type": "tool_addition", "tool": _ADDED},
                {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "poke"}},
            ]
        ),
        answer(
            [
                {"type": "thinking", "thinking": "Hmm.", "signature": "s"},
                {"type": "redacted_thinking", "data": "d"},
                {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
                {"type": "tool_use", "id": "a", "name": "peek", "input": {"path": "x"}},
            ]
        ),
        user(
            [
                {
                    "type": "tool_result",
                    "tool_use_id": "a",
                    "is_error": True,
                    "content": [{"type": "tool_reference", "tool_name": "peek"}],
                },
                text("Well?"),
            ]
        ),
    ],
    "tools": [
        {"name": "peek", "description": "D", "input_schema": SCHEMA, "input_examples": [{}]},
        {"type": "web_search_20250305", "name": "web_search"},
    ],
    "tool_choice": {"type": "tool", "name": "peek", "disable_parallel_tool_use": True},
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "stop_sequences": ["END"],
    "metadata": {"user_id": "u"},
    "thread": {"type": "create"},
    "max_tokens": 4,
    "top_k": 5,
}
_SHAPED_MESSAGES = {
    "messages": [user("Hello")],
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    "chat_template_kwargs": {"enable_thinking": False},
    "stream": True,
}

_RESPONSES = SAMPLING | {
    "instructions": "Rules.",
    "input": [
        user(
            [
                {"type": "input_text", "text": "Look."},
                {"type": "input_image", "image_url": PICTURE, "detail": "low"},
                {"type": "input_file", "filename": "f", "file_data": "YQ=="},
                {"type": "input_audio", "audio_url": "data:audio/wav;base64,YQ=="},
            ]
        ),
        {"type": "additional_tools", "tools": [{"type": "function", "name": "poke"}]},
        {
            "type": "configuration_update",
            "reasoning": {"effort": "high"},
            "tools": {
                "add": [{"definition": FUNCTION | {"name": "pick"}}],
                "remove": [{"type": "function", "name": "poke"}],
            },
        },
        {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hmm."}]},
        answer([{"type": "refusal", "refusal": "No."}], type="message"),
        {"type": "web_search_call", "action": {"query": "q"}},
        {"type": "function_call", "call_id": "a", "name": "peek", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "b", "name": "p", "namespace": "n", "input": "a"},
        {"type": "tool_search_call", "call_id": "c", "execution": "client", "arguments": {"q": 1}},
        {"type": "tool_search_output", "call_id": "c", "tools": [FUNCTION | {"name": "pry"}]},
        {"type": "function_call_output", "call_id": "a", "output": "Seen."},
        {"type": "custom_tool_call_output", "call_id": "b", "output": [text("Done.")]},
    ],
    "tools": [
        FUNCTION,
        {
            "type": "namespace",
            "name": "n",
            "description": "D",
            "tools": [{"type": "custom", "name": "p", "format": GRAMMAR}],
        },
        {"type": "web_search"},
        {"type": "tool_search", "execution": "client", "description": "S", "parameters": SCHEMA},
    ],
    "tool_choice": {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "function", "name": "peek"}],
    },
    "parallel_tool_calls": True,
    "reasoning": {"effort": "low", "summary": "auto"},
    "max_output_tokens": 4,
    "metadata": {"a": "b"},
    "previous_response_id": None,
    "store": True,
}
_SHAPED_RESPONSES = {
    "input": "Hello",
    "text": {"format": {"type": "json_schema", "name": "r", "schema": SCHEMA, "strict": True}},
    "stream": True,
}

_OPTIONS = {"temperature": 0.5, "top_k": 5, "num_predict": 4, "num_keep": 1, "stop": ["END"]}
_OLLAMA_CHAT = {
    "messages": [
        user("Look.", images=["YQ=="]),
        answer(
            "Yes.",
            thinking="Hmm.",
            tool_calls=[{"id": "a", "function": {"name": "peek", "arguments": {"path": "x"}}}],
        ),
        result("a", "Seen.") | {"tool_name": "peek"},
    ],
    "tools": [PEEK],
    "think": "low",
    "options": _OPTIONS | {"repeat_last_n": 8, "mirostat": 0, "seed": 1, "num_ctx": 9},
    "keep_alive": "10m",
    "stream": True,
}
_GENERATE = {"prompt": "Hello", "options": _OPTIONS, "format": SCHEMA, "stream": False}

REQUESTS = [
    (route, {"model": "m", **body})
    for route, bodies in {
        "/v1/chat/completions": [_CHAT, _SHAPED_CHAT, _FORCED_CHAT],
        "/v1/messages": [_MESSAGES, _SHAPED_MESSAGES],
        "/v1/messages/count_tokens": [_SHAPED_MESSAGES | {"stream": False}],
        "/v1/responses": [_RESPONSES, _SHAPED_RESPONSES],
        "/v1/responses/input_tokens": [_SHAPED_RESPONSES | {"stream": False}],
        "/api/chat": [_OLLAMA_CHAT],
        "/api/generate": [
            _GENERATE | {"system": "Rules.", "images": ["YQ=="], "suffix": "", "context": [1]},
            _GENERATE | {"raw": True},
        ],
        "/api/embed": [{"input": ["one", "two"], "dimensions": 8, "truncate": True}],
        "/api/embeddings": [{"prompt": "one", "keep_alive": 600}],
    }.items()
    for body in bodies
]

ABSENT = object()
ODD_VALUES = [
    *(ABSENT, None, True, False, 0, -1, 7, 1.5, 1e308, 2**64, 10**400),
    *("", " ", "x", "\ud83d", "\0", "{0}%s\r\n", "é" * 3000),
    *([], [None], [[]], [7], ["x"], [{}], {}, {"type": []}, {"\udc00": {"x": None}}),
]


def translate(route, body, stored=None):
    return ENDPOINTS[route].translate(body, stored or {})


def places(value):
    """The path to each value inside this one."""
    is_dict, is_list = isinstance(value, dict), isinstance(value, list)
    for key, inner in value.items() if is_dict else enumerate(value) if is_list else ():
        yield (key,)
        yield from ((key, *path) for path in places(inner))


def replaced(value, path, new):
    key, *rest = path
    copy = value.copy()
    if rest:
        copy[key] = replaced(value[key], rest, new)
    elif new is ABSENT:
        del copy[key]
    else:
        copy[key] = new
    return copy
