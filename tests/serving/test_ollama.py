"""Ollama's API, through its own client, against a real llama-server."""

import json
import math

import ollama
import pytest

from tests.support.conversations import CALL_PIECES, PEEK, THOUGHT_PIECES, in_order, user
from tests.support.harness import HELLO, Client, eventually, free_port, standin


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop(launch, llama, stream):
    launcher = launch({"models": {"a": llama(*THOUGHT_PIECES, *CALL_PIECES)}})

    def ask(turns):
        reply = ollama.Client(launcher.url).chat(
            "a:latest", turns, tools=[PEEK], think=True, stream=stream
        )
        return list(reply) if stream else [reply]

    lines = ask(HELLO)
    thought, said = (
        "".join(getattr(it.message, key) or "" for it in lines) for key in ("thinking", "content")
    )
    (made,) = [call for line in lines for call in line.message.tool_calls or []]
    assert (thought.strip(), said.strip()) == ("Hmm.", "Let me look.")
    assert (made.function.name, made.function.arguments) == ("peek", {"path": "notes.txt"})
    assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]
    assert (lines[-1].done_reason, lines[-1].eval_count, lines[-1].model) == (
        "stop",
        11,
        "a:latest",
    )

    turn = ollama.Message(role="assistant", content=said, thinking=thought, tool_calls=[made])
    ask([*HELLO, turn, {"role": "tool", "tool_name": "peek", "content": "RESULT"}])
    assert in_order(launcher.prompt("a"), "Hello", "Hmm.", "Let me look.", "notes.txt", "RESULT")


def test_generate_with_options_images_think_and_raw(launch, llama):
    launcher = launch({"models": {"a": llama("One,", " two.")}})
    client = ollama.Client(launcher.url)
    options = {"num_predict": 1, "temperature": 0.25, "num_ctx": 99}
    reply = client.generate(
        "a", "Count", system="RULES", images=[b"png"], think=False, options=options
    )
    assert (reply.response, reply.done_reason) == ("One,", "length")
    assert in_order(launcher.prompt("a"), "RULES", "[image omitted", "Count", "</think>")
    assert launcher.get("/upstream/a/slots").json[0]["params"]["temperature"] == 0.25
    assert (
        launcher.get("/api/metrics/activity").json["data"][0]["metadata"]["dropped"]
        == "options.num_ctx"
    )

    assert (
        "".join(it.response for it in client.generate("a", "Count", raw=True, stream=True))
        == "One, two."
    )
    assert client.generate("a", "Count", raw=True).response == "One, two."
    assert launcher.prompt("a") == "<s>Count"


def test_format_constrains_the_reply(launch, llama):
    client = ollama.Client(launch({"models": {"a": llama("Words.", template="alternating")}}).url)
    reply = client.chat("a", HELLO, format={"const": "forced"}, options={"num_predict": 60})
    assert '"forced"' in reply.message.content


def test_embed(launch, llama):
    client = ollama.Client(
        launch({"models": {"a": llama(flags="--embeddings --pooling mean")}}).url
    )
    assert [len(it) for it in client.embed("a", ["one", "two"]).embeddings] == [64, 64]
    (short,) = client.embed("a", "one", dimensions=8).embeddings
    assert (len(short), math.hypot(*short)) == (8, pytest.approx(1))
    assert len(client.embeddings("a", "one").embedding) == 64
    assert client.show("a").capabilities[0] == "embedding"


def test_tags_show_ps_and_keep_alive(launch, llama):
    launcher = launch({"models": {"a": llama("Hi."), "b:7b": standin("b")}})
    client = ollama.Client(launcher.url)
    assert [it.model for it in client.list().models] == ["a:latest", "b:7b"]
    assert client.show("a").capabilities == ["completion", "tools", "thinking"]
    assert client.generate("a", keep_alive=0).done_reason == "unload"
    assert "starting" not in launcher.log

    assert client.chat("a", [], keep_alive="1h30m").done_reason == "load"
    (loaded,) = client.ps().models
    assert (
        5300 < (loaded.expires_at - loaded.expires_at.now(loaded.expires_at.tzinfo)).seconds <= 5400
    )
    shown = client.show("a:latest")
    assert (shown.modelinfo["llama.context_length"], "thinking" in shown.capabilities) == (
        16384,
        True,
    )

    assert client.chat("a", HELLO, keep_alive=0).message.content == "Hi."
    eventually(lambda: not client.ps().models)


def test_ps_tells_of_a_model_that_outlives_the_calendar(launch):
    launcher = launch({"models": {"a": standin("a", ttl=10**12)}})
    launcher.chat("a")
    (loaded,) = ollama.Client(launcher.url).ps().models
    assert loaded.expires_at.year > 2100


def test_errors_are_in_ollamas_shape(launch):
    client = ollama.Client(launch({"models": {"a": standin("a")}}).url)
    for ask, status, words in [
        (lambda: client.show("nope"), 404, "'nope'"),
        (lambda: client.chat("a", [user("Hi")], keep_alive="soon"), 400, "keep_alive: expected"),
    ]:
        with pytest.raises(ollama.ResponseError) as caught:
            ask()
        assert (caught.value.status_code, words in caught.value.error) == (status, True)


def test_the_second_listener_passes_for_ollama_where_routes_collide(launch):
    second = Client(free_port())
    launcher = launch(
        {"models": {"a": standin("a")}}, flags=["-ollama-listen", f"127.0.0.1:{second.port}"]
    )
    eventually(second.is_up)
    assert (second.get("/").text, second.request("HEAD", "/").status) == ("Ollama is running", 200)
    assert second.get("/api/version").json.keys() == {"version"}
    assert launcher.get("/api/version").json.keys() == {"version", "commit", "build_date"}
    assert second.chat("a").json["pid"] == launcher.chat("a").json["pid"]


async def test_a_chunk_of_the_wrong_shape_ends_the_stream_with_an_error(serve):
    launcher = await serve({"models": {"a": standin("a")}})
    chunks = [{"choices": [{"delta": {"content": it}}]} for it in ("Hi.", 5)]
    script = json.dumps("".join(f"data: {json.dumps(it)}\n\n" for it in chunks))
    reply = await launcher.chat("a", "/api/chat", {"X-Script": script, "X-Piece": "999"})
    first, last = map(json.loads, reply.text.splitlines())
    assert (first["message"]["content"], "malformed 'content'" in last["error"]) == ("Hi.", True)
