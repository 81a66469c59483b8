"""Numbers keep their value between a client of any dialect and a real llama-server's model."""

import json
import re
from decimal import Decimal

import pytest

from launcher.chat import codec
from launcher.fixups.reasoning import recall_key
from tests.support.conversations import answer, result, user
from tests.support.harness import CHAT, HELLO
from tests.support.scripted_gguf import as_pieces

MESSAGES, RESPONSES, OLLAMA = "/v1/messages", "/v1/responses", "/api/chat"
DIALECTS = (CHAT, MESSAGES, RESPONSES, OLLAMA)
HUGE, PRECISE = "123456789012345678901234567890", "0.1234567890123456789012345"
NUMBERS = [HUGE, PRECISE, "18446744073709551615", "-9223372036854775809", "37.7749295", "1e400"]
# The grammar lets a model write 16 digits on each side of the point.
WRITABLE = ["1234567890123456.6543210987654321", "1e400", "1e-400"]


def arguments(numbers, name="values"):
    return f'{{"{name}": [{", ".join(numbers)}]}}'


def raw(text):
    """Stands for JSON text that `post` sends as it is."""
    return f"<raw {text.encode().hex()}>"


def post(launcher, path, model="a", **fields):
    body = json.dumps({"model": model, "stream": False, "max_tokens": 99, **fields})
    body = re.sub(r'"<raw (\w+)>"', lambda it: bytes.fromhex(it[1]).decode(), body)
    return launcher.post(path, body.encode())


def offer(path, name="values", **schema):
    schema = schema or {"type": "array", "items": {"type": "number"}}
    parameters = {"type": "object", "properties": {name: schema}}
    function = {"name": "add", "description": "Adds.", "parameters": parameters}
    shapes = {
        MESSAGES: {"name": "add", "input_schema": parameters},
        RESPONSES: {"type": "function", **function},
    }
    return {"tools": [shapes.get(path, {"type": "function", "function": function})]}


def question(path):
    return {"input" if path == RESPONSES else "messages": HELLO}


def tool_loop(path, given, output="Done."):
    if path == RESPONSES:
        called = {"type": "function_call", "call_id": "id1", "name": "add", "arguments": given}
        outcome = {"type": "function_call_output", "call_id": "id1", "output": output}
        return {"input": [*HELLO, called, outcome]}
    if path == MESSAGES:
        called = {"type": "tool_use", "id": "id1", "name": "add", "input": raw(given)}
        outcome = {"type": "tool_result", "tool_use_id": "id1", "content": output}
        return {"messages": [*HELLO, answer([called]), user([outcome])]}
    function = {"name": "add", "arguments": raw(given) if path == OLLAMA else given}
    called = {"id": "id1", "type": "function", "function": function}
    return {"messages": [*HELLO, answer("", tool_calls=[called]), result("id1", output)]}


def missing(numbers, text):
    return [it for it in numbers if it not in text]


def calls_in(reply):
    """The arguments of every whole call in a reply of any dialect, read with no rounding."""
    found = []

    def note(holder):
        for value in map(holder.get, ("arguments", "input", "partial_json")):
            if value:
                found.append(read(value) if isinstance(value, str) else value)
        return holder

    def read(text, **how):
        return json.loads(text, parse_float=Decimal, **how)

    assert reply.status == 200, reply.text
    for line in re.findall(r"^(?:data: )?(\{.*)", reply.text, re.MULTILINE):
        read(line, object_hook=note)
    return found


def assert_call_arrives(launcher, numbers, name="values"):
    for path in DIALECTS:
        for stream in (False, True):
            reply = post(launcher, path, stream=stream, **question(path), **offer(path, name))
            calls = calls_in(reply)
            expected = {name: [*map(Decimal, numbers)]}
            assert calls and all(it == expected for it in calls), (path, reply.text)


def test_numbers_in_calls_results_and_schemas_reach_the_prompt(launch, llama, each_server):
    filters = {"setParams": {"top_k": 1}}
    launcher = launch({"models": {"a": llama(binary=each_server, filters=filters)}})
    for path in DIALECTS:
        assert post(launcher, path, **tool_loop(path, arguments(NUMBERS))).status == 200
        assert not missing(NUMBERS, launcher.prompt("a")), path

        tools = offer(path, type="array", default=raw(f"[{', '.join(NUMBERS)}]"))
        assert post(launcher, path, **question(path), **tools).status == 200
        assert not missing(NUMBERS, launcher.prompt("a")), path

        tools = offer(path, enum=[37.7749295, 2**64 - 1], maximum=raw(PRECISE))
        assert post(launcher, path, **question(path), **tools).status == 200
        assert not missing(["37.7749295", str(2**64 - 1), PRECISE], launcher.prompt("a")), path

    assert post(launcher, CHAT, **tool_loop(CHAT, "{}", raw(arguments(NUMBERS)))).status == 200
    assert not missing(NUMBERS, launcher.prompt("a"))


def test_only_a_number_that_the_build_would_change_is_quoted(launch, llama, builds):
    models = {"parses": llama(binary=builds[9222]), "copies": llama(binary=builds[7880])}
    launcher = launch({"models": models})
    loop = tool_loop(CHAT, arguments(["0.25", str(2**63 - 1), "1234567.5"]))
    for model, last in (("parses", '"1234567.5"'), ("copies", "1234567.5")):
        post(launcher, CHAT, model, **loop)
        assert arguments(["0.25", str(2**63 - 1), last]) in launcher.prompt(model)


def test_a_result_that_the_server_parses_keeps_its_numbers(launch, llama):
    launcher = launch({"models": {"a": llama(template="parsed_results")}})
    reply = post(launcher, CHAT, **tool_loop(CHAT, "{}", arguments(NUMBERS[:-1])), **offer(CHAT))
    assert not missing(NUMBERS[:-1], launcher.prompt("a"))
    assert reply.fixups == ["result-numbers"]


def test_a_number_that_the_server_cannot_take_gets_a_400(launch, llama, each_server):
    launcher = launch({"models": {"a": llama(binary=each_server)}})
    for path in DIALECTS:
        for number in (HUGE, PRECISE, "1e400"):
            reply = post(launcher, path, **question(path), **offer(path, enum=[raw(number)]))
            assert (reply.status, number in reply.text) == (400, True), reply.text
        setting = {"temperature": raw("1e400")}
        fields = {"options": setting} if path == OLLAMA else setting
        reply = post(launcher, path, **question(path), **fields)
        assert (reply.status, "1e400" in reply.text) == (400, True), reply.text
    shape = {"type": "json_schema", "json_schema": {"schema": {"const": raw(HUGE)}}}
    assert post(launcher, CHAT, messages=HELLO, response_format=shape).status == 400

    setting = {"temperature": raw("0.69999999999999996")}  # This is how C prints 0.7.
    assert post(launcher, OLLAMA, messages=HELLO, options=setting).status == 200


@pytest.mark.parametrize("name", ["values", "$ref"], ids=["as it is", "renamed back"])
def test_a_call_that_the_server_parsed_reaches_the_client(launch, llama, name):
    given = arguments(WRITABLE, name.replace("$ref", "ref_"))
    said = f'<tool_call>\n{{"name": "add", "arguments": {given}}}\n</tool_call>'
    assert_call_arrives(launch({"models": {"a": llama(*as_pieces(said))}}), WRITABLE, name)


@pytest.mark.parametrize(
    "said",
    [
        f"[TOOL_CALLS]add[ARGS]{arguments(NUMBERS)}",
        f"<function=add><parameter=values>[{', '.join(NUMBERS)}]</parameter></function>",
    ],
    ids=["JSON", "XML"],
)
def test_a_rescued_call_reaches_the_client_and_is_stored(launch, llama, said):
    launcher = launch({"models": {"a": llama(*as_pieces(said))}})
    assert_call_arrives(launcher, NUMBERS)

    first = post(launcher, RESPONSES, input=HELLO, **offer(RESPONSES)).json
    outcome = {"type": "function_call_output", "call_id": first["output"][-1]["call_id"]}
    post(launcher, RESPONSES, input=[outcome | {"output": "1"}], previous_response_id=first["id"])
    assert not missing(NUMBERS, launcher.prompt("a"))


def test_reasoning_is_remembered_by_the_exact_arguments():
    def key(number):
        return recall_key({"id": "0", "function": {"arguments": arguments([number])}})

    assert key(PRECISE) != key(PRECISE + "1")
    assert key(HUGE) != key(HUGE[:-1] + "1")
    assert key("1.50") == key("1.5")


@pytest.mark.parametrize("beside", ['"é"', '"\\ud83d"', HUGE])
def test_the_codec_keeps_numbers_whatever_is_beside_them(beside):
    text = f'{{"a":[{PRECISE},1e400,1e-99999999999999999999,0.5,null,true],"b":{beside}}}'
    assert codec.dumps_text(codec.loads(text.encode())) == text


@pytest.mark.parametrize("items", [{}, {"items": True}])
def test_an_array_of_anything_may_hold_numbers(launch, llama, each_server, items):
    launcher = launch({"models": {"a": llama("[12345", ", 67890]", binary=each_server)}})
    shape = {"type": "json_schema", "json_schema": {"schema": {"type": "array", **items}}}
    reply = launcher.chat("a", response_format=shape, max_tokens=9)
    assert reply.said[1] == "[12345, 67890]"
