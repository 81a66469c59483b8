"""The Responses API, through the official SDK with its checks on, against a real llama-server."""

import openai
import pytest

from tests.support.conversations import CALL_PIECES, PEEK, THOUGHT_PIECES, in_order
from tests.support.harness import HELLO

FUNCTION = {"type": "function", "strict": False, **PEEK["function"]}


def sdk(launcher, key="none", strict=True):
    return openai.OpenAI(
        base_url=f"{launcher.url}/v1",
        api_key=key,
        max_retries=0,
        _strict_response_validation=strict,
    )


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def asker(request):
    def connect(launcher, key="none"):
        client = sdk(launcher, key)

        def ask(**fields):
            if not request.param:
                return client.responses.create(model="a", **fields)
            with client.responses.stream(model="a", **fields) as stream:
                events = list(stream)
            assert [event.sequence_number for event in events] == list(range(len(events)))
            return events[-1].response

        return ask

    return connect


def test_a_tool_loop(launch, llama, asker):
    launcher = launch({"models": {"a": llama(*THOUGHT_PIECES, *CALL_PIECES)}})
    ask = asker(launcher)
    first = ask(input="Hello", instructions="RULES", tools=[FUNCTION])
    thought, _, called = first.output
    assert (thought.content[0].text.strip(), first.output_text.strip()) == ("Hmm.", "Let me look.")
    assert (called.name, called.arguments) == ("peek", '{"path": "notes.txt"}')

    outcome = {"type": "function_call_output", "call_id": called.call_id, "output": "RESULT"}
    hello = {"role": "user", "content": "Hello"}
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    prompts = set()
    for fields in (
        {"input": [hello, *first.output, outcome]},
        {"input": [hello, *references, outcome]},
        {"input": [outcome], "previous_response_id": first.id},
    ):
        second = ask(**fields, instructions="RULES", tools=[FUNCTION])
        assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens > 0
        prompts.add(launcher.prompt("a"))
    (prompt,) = prompts
    assert in_order(prompt, "RULES", "Hello", "Hmm.", "Let me look.", "notes.txt", "RESULT")


def test_a_stored_response_is_only_for_its_own_key_and_only_if_wanted(launch, llama, asker):
    launcher = launch({"models": {"a": llama("Hi.")}})
    mine, yours = asker(launcher, "mine"), asker(launcher, "yours")
    stored, unstored = mine(input="Hello"), mine(input="Hello", store=False)
    assert mine(input="More", previous_response_id=stored.id).output_text == "Hi."
    for ask, response in ((yours, stored), (mine, unstored)):
        with pytest.raises(openai.BadRequestError, match=r"previous_response_id: .* not found"):
            ask(input="More", previous_response_id=response.id)


async def test_half_an_emoji_in_a_stored_response_spoils_no_later_request(serve, llama):
    launcher = await serve({"models": {"a": llama("Hi.")}})
    first = await launcher.post("/v1/responses", {"model": "a", "input": "CUT \ud83d"})
    later = {"model": "a", "input": "More", "previous_response_id": first.json["id"]}
    assert (await launcher.post("/v1/responses", later)).status == 200
    assert "CUT \ufffd" in await launcher.prompt("a")


def test_a_custom_tool_in_a_namespace_comes_back_as_itself(launch, llama, asker):
    pieces = ["<tool_call>\n", '{"name": "box__patch", ', '"arguments": {"input": ', '"a\\nb"}}']
    launcher = launch({"models": {"a": llama(*pieces, "\n</tool_call>")}})
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: GRAMMAR"}
    custom = {"type": "custom", "name": "patch", "format": grammar}
    box = {"type": "namespace", "name": "box", "description": "Edits.", "tools": [custom]}
    (called,) = asker(launcher)(input="Hello", tools=[box]).output
    assert (called.type, called.namespace, called.name) == ("custom_tool_call", "box", "patch")
    assert called.input == "a\nb"
    assert "start: GRAMMAR" in launcher.prompt("a")


def test_a_reply_that_hits_its_limit_is_incomplete(launch, llama, asker):
    ask = asker(launch({"models": {"a": llama("One,", " two,", " three.")}}))
    response = ask(input="Count", max_output_tokens=2)
    assert (response.status, response.output_text) == ("incomplete", "One, two,")
    assert response.incomplete_details.reason == "max_output_tokens"


def test_a_stream_is_told_of_an_overflow_in_an_event(launch, llama, each_server):
    launcher = launch({"models": {"a": llama("Hi.", binary=each_server, flags="-c 256")}})
    request = {"model": "a", "input": "word " * 100}
    # The SDK's types lack this code, though the vendor sends it.
    with sdk(launcher, strict=False).responses.stream(**request) as stream:
        created, _, failed = stream
    assert (created.type, failed.type) == ("response.created", "response.failed")
    assert failed.response.error.code == "context_length_exceeded"
    (row,) = launcher.rows()
    assert row["resp_status_code"] == 400
    assert "maximum context length is 256 tokens" in row["error_msg"]

    assert launcher.post("/v1/responses", request).status == 400
    assert launcher.post("/v1/responses", {"model": "a", "input": 5, "stream": True}).status == 400


def test_a_search_for_tools_is_the_clients_to_run(launch, llama, asker, each_server):
    pieces = ["<tool_call>\n", '{"name": "tool_search", ', '"arguments": {"query": "files"}}']
    launcher = launch({"models": {"a": llama(*pieces, "\n</tool_call>", binary=each_server)}})
    schema = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    search = {"type": "tool_search", "execution": "client", "description": "FINDS"}
    ask, tools = asker(launcher), [search | {"parameters": schema}]
    first = ask(input="Hello", tools=tools)
    (called,) = first.output
    assert (called.type, called.execution) == ("tool_search_call", "client")
    assert called.arguments == {"query": "files"}

    members = [FUNCTION | {"defer_loading": True}]
    box = {"type": "namespace", "name": "box", "description": "BOX", "tools": members}
    found = {"type": "tool_search_output", "call_id": called.call_id, "tools": [box]}
    ask(input=[found], previous_response_id=first.id, tools=tools)
    expected = "FINDS", "BOX", "Hello", "files", "[tool box__peek is now available]"
    assert in_order(launcher.prompt("a"), *expected)


def test_the_count_of_input_tokens_is_what_the_model_would_be_given(launch, llama, each_server):
    launcher = launch({"models": {"a": llama("Hi.", template="alternating", binary=each_server)}})
    responses = sdk(launcher).responses
    request = {"model": "a", "instructions": "Be brief.", "input": HELLO * 2, "tools": [FUNCTION]}
    request["previous_response_id"] = responses.create(model="a", input="Earlier").id
    counted = responses.input_tokens.count(**request)
    assert counted.object == "response.input_tokens"
    assert counted.input_tokens == responses.create(**request).usage.input_tokens

    chat = {"messages": HELLO * 2, "tools": [PEEK]}
    assert launcher.chat("a", "/v1/chat/completions/input_tokens", **chat).json == {
        "object": "response.input_tokens",
        "input_tokens": launcher.chat("a", **chat).json["usage"]["prompt_tokens"],
    }
