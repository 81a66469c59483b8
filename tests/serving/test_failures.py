"""Servers that do not start, die, or will not stop."""

import json
import time
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support.conversations import user
from tests.support.harness import CHAT, ENDLESS, HELLO, eventually, finish, is_alive, standin


def kill_server(launcher):
    next(it for it in launcher.tree() if it.name() == "llama-server").kill()


def test_a_real_server_killed_mid_stream_is_an_error_to_the_openai_sdk(launch, llama):
    launcher = launch({"models": {"a": llama("Hi.")}})
    client = openai.OpenAI(base_url=f"{launcher.url}/v1", api_key="none", max_retries=0)
    stream = client.chat.completions.create(
        model="a", messages=HELLO, stream=True, extra_body=ENDLESS
    )
    next(stream)
    kill_server(launcher)
    with pytest.raises(openai.APIError, match="killed by signal 9"):
        list(stream)
    assert client.chat.completions.create(model="a", messages=HELLO).choices[0].message.content


def test_a_real_server_killed_mid_stream_is_an_error_to_the_anthropic_sdk(launch, llama):
    launcher = launch({"models": {"a": llama("Hi.")}})
    client = anthropic.Anthropic(base_url=launcher.url, api_key="none", max_retries=0)
    request = {"model": "a", "messages": HELLO, "max_tokens": 16000}
    stream = client.messages.create(**request, stream=True, extra_body=ENDLESS)
    next(stream)
    kill_server(launcher)
    with pytest.raises(anthropic.APIStatusError, match="killed by signal 9"):
        list(stream)
    assert client.messages.create(**request).content[0].text == "Hi."


@pytest.mark.parametrize("flags", [[], ["--close-delimited"]])
def test_half_an_event_is_withheld_and_the_stream_ends_cleanly(launch, flags):
    launcher = launch({"models": {"a": standin("a", *flags)}})
    first, second, failure, end = launcher.chat("a", stream=True, die_after=2).events
    assert first == second == {"choices": [{"delta": {"content": "a"}}]}
    assert "exited with status 3" in failure["error"]["message"]
    assert "out of cheese" in failure["error"]["message"]
    assert end == "[DONE]"


def dying_after(launch, script, path):
    launcher = launch({"models": {"a": standin("a")}})
    headers = {"X-Script": json.dumps(script), "X-Piece": "30", "X-Dies": "yes"}
    answer = launcher.chat("a", path, headers, stream=True, input="Hello")
    return answer.text, launcher.rows()[0].get("error_msg", "")


SAID = 'data: {"choices": [{"delta": {"content": "data: [DONE]"}, "finish_reason": "stop"}]}\n\n'


@pytest.mark.parametrize(
    ("path", "script"),
    [
        (CHAT, f"{SAID}data: [DONE]\n\n"),
        (f"/upstream/a{CHAT}", f"{SAID}data: [DONE]\r\n\r\n:\n\n"),
        ("/v1/messages", 'event: message_stop\ndata: {"type": "message_stop"}\n\n'),
        ("/v1/responses", 'data: {"type": "response.completed"}\n\n'),
    ],
)
def test_a_death_after_the_last_event_adds_nothing(launch, path, script):
    assert dying_after(launch, script, path) == (script, "")


def test_a_death_after_the_last_event_costs_no_translated_answer(launch):
    text, error = dying_after(launch, f"{SAID}data: [DONE]\n\n", "/api/chat")
    assert (json.loads(text.splitlines()[-1])["done"], error) == (True, "")


@pytest.mark.parametrize("path", [CHAT, f"/upstream/a{CHAT}", "/api/chat"])
def test_a_death_just_before_the_last_event_is_told(launch, path):
    """Another choice may have been due."""
    assert all("exited with status 3" in it for it in dying_after(launch, SAID, path))


def test_a_death_before_any_answer_is_a_502_and_is_not_retried(launch):
    launcher = launch({"models": {"a": standin("a")}})
    answer = launcher.chat("a", die_after=0)
    assert (answer.status, launcher.log.count("a: starting")) == (502, 1)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {}),
        # The server is asked to render and count these before it is asked for any answer.
        ("/v1/messages/count_tokens", {}),
        ("/api/chat", {"messages": [user("Long. " * 3000), user("Hello")], "stream": False}),
    ],
    ids=["answer", "count", "truncation"],
)
def test_a_request_that_meets_a_server_just_killed_gets_the_next_one(launch, llama, path, fields):
    launcher = launch({"models": {"a": llama("Hi.")}})
    launcher.chat("a")
    keeper, server = launcher.tree()
    keeper.suspend()  # so the launcher cannot have heard of the death
    server.kill()
    eventually(lambda: not is_alive(server.pid))
    waiting = launcher.begin_chat("a", path, **fields)
    time.sleep(0.2)
    keeper.resume()
    assert finish(waiting.getresponse()).status == 200


def test_restarts_back_off(launch, tmp_path):
    starts = tmp_path / "starts"
    launcher = launch({"models": {"a": {"cmd": f"sh -c 'date +%s.%N >> {starts}' ${{PORT}}"}}})
    assert [launcher.chat("a").status for _ in range(3)] == [500] * 3
    first, second, third = map(float, starts.read_text().split())
    assert second - first >= 0.5
    assert third - second >= 1


def test_a_failed_start_gives_every_waiter_the_servers_own_words(launch, llama, each_server):
    launcher = launch({"models": {"a": llama(binary=each_server, flags="--no-such-flag")}})
    waiting = [launcher.begin_chat("a"), launcher.begin_chat("a", "/v1/messages", max_tokens=1)]
    for answer in (finish(connection.getresponse()) for connection in waiting):
        assert answer.status == 500
        assert "invalid argument: --no-such-flag" in answer.error


def test_a_failed_load_quotes_the_servers_log(launch, builds, tmp_path):
    """Only this build is sure to flush its log before it exits."""
    (tmp_path / "bad.gguf").write_text("This is no model.")
    backends = {"cpu": {"binary": builds[7880]}}
    launcher = launch({"backends": backends, "models": {"a": {"model": "bad.gguf"}}})
    assert "invalid magic characters" in launcher.chat("a").error


def test_a_damaged_file_is_named_although_the_server_says_nothing(
    launch, each_server, scripted, tmp_path
):
    whole = Path(scripted("Hi.")).read_bytes()
    faults = {"is not a GGUF file": b"This is no model.", "is cut short": whole[:-1000]}
    models = {}
    for number, content in enumerate(faults.values()):
        (tmp_path / f"{number}.gguf").write_bytes(content)
        models[f"m{number}"] = {"model": f"{number}.gguf", "flags": "--log-disable"}
    launcher = launch({"backends": {"cpu": {"binary": each_server}}, "models": models})
    for number, cause in enumerate(faults):
        assert f"{number}.gguf {cause}" in launcher.chat(f"m{number}").error


def test_what_is_missing_is_found_before_a_healthy_model_is_evicted(launch, server, tmp_path):
    (tmp_path / "big-00001-of-00002.gguf").touch()
    broken = {
        "no-such-server is not on PATH": {"cmd": "no-such-server --port ${PORT}"},
        "/no/cmd.gguf does not exist": {"cmd": f"{server} -m /no/cmd.gguf --port ${{PORT}}"},
        "/no/env.gguf does not exist": {
            "cmd": f"env A=1 {server} -m /no/env.gguf --port ${{PORT}}"
        },
        "/no/env/llama-server is missing": {"cmd": "env /no/env/llama-server --port ${PORT}"},
        "/no/lora.gguf does not exist": {"hf": "a/b", "flags": "--lora /no/lora.gguf"},
        "gone.gguf does not exist": {"model": "gone.gguf"},
        "big-00002-of-00002.gguf does not exist": {"model": "big-00001-of-00002.gguf"},
        "/no/eyes.gguf does not exist": {"hf": "a/b", "flags": "--mmproj /no/eyes.gguf"},
        "/no/llama-server is missing": {"hf": "a/b", "backend": "gone"},
        "has no cuda device": {"hf": "a/b", "backend": "cuda"},
    }
    backends = {"cpu": {"binary": server}, "gone": {"binary": "/no/llama-server"}}
    models = {f"broken{index}": entry for index, entry in enumerate(broken.values())}
    launcher = launch({"backends": backends, "models": {"a": standin("a"), **models}})
    pid = launcher.chat("a").json["pid"]
    for name, cause in zip(models, broken, strict=True):
        assert cause in launcher.chat(name).error
    assert launcher.chat("a").json["pid"] == pid


def test_a_file_that_a_later_flag_replaces_may_be_missing(launch, llama):
    entry = llama("Hi.")
    entry["cmd"] = entry["cmd"].replace(" -m ", " --model /no/default.gguf -m ")
    assert launch({"models": {"a": entry}}).chat("a").said[1] == "Hi."


def test_a_file_that_goes_while_its_request_waits_evicts_nothing(launch, llama, tmp_path):
    launcher = launch({"maxWait": 0, "models": {"a": standin("a"), "b": llama()}})
    pid = launcher.chat("a").json["pid"]
    busy = launcher.begin_chat("a", stream=True, chunks=999, pause=0.1).getresponse()
    waiter = launcher.begin_chat("b")
    eventually(lambda: "a: is draining" in launcher.log)
    next(tmp_path.glob("*.gguf")).unlink()
    busy.close()
    assert "does not exist" in finish(waiter.getresponse()).error
    assert launcher.chat("a").json["pid"] == pid


def test_a_server_that_never_answers_times_out(launch):
    launcher = launch({"healthCheckTimeout": 1, "models": {"a": standin("a", "--slow-start=600")}})
    assert "health check timed out after 15 s" in launcher.chat("a").error
    eventually(lambda: not launcher.tree())


def test_a_child_that_ignores_sigterm_is_killed_after_unload_timeout(launch):
    models = {"a": standin("a", "--ignore-term", unloadTimeout=1), "b": standin("b")}
    launcher = launch({"unloadTimeout": 600, "healthCheckTimeout": 600, "models": models})
    pid = launcher.chat("a").json["pid"]
    asked = time.monotonic()
    assert launcher.chat("b").json["name"] == "b"
    assert time.monotonic() - asked >= 1
    assert not is_alive(pid)


@pytest.mark.parametrize(
    ("flags", "stop"), [(["--ignore-term"], "kill -9 ${PID}"), ([], "false"), ([], "no-such-stop")]
)
def test_cmd_stop_replaces_sigterm_unless_it_fails(launch, flags, stop):
    launcher = launch({"unloadTimeout": 600, "models": {"a": standin("a", *flags, cmdStop=stop)}})
    pid = launcher.chat("a").json["pid"]
    assert launcher.post("/api/models/unload/a").text == "OK"
    assert not is_alive(pid)


def test_response_header_timeout(launch):
    launcher = launch({"models": {"a": standin("a", timeouts={"responseHeader": 0.2})}})
    assert launcher.chat("a", pause=600).status == 504


def test_requests_that_fill_a_shared_context_together_are_asked_again_in_turn(launch, llama):
    launcher = launch({"models": {"a": llama("Hi.", flags="-np 4 -kvu -c 2048")}})
    launcher.post("/models/load", {"model": "a"})
    endless = ENDLESS | {"max_tokens": 900}
    links = [launcher.begin_chat("a", messages=[user(it * 700)], **endless) for it in "abc"]
    answers = [finish(link.getresponse()) for link in links]
    assert "Context size has been exceeded" in launcher.get("/logs/history/a").text
    assert [it.json["usage"]["completion_tokens"] for it in answers] == [900] * 3


def test_what_would_abort_the_server_or_fail_every_time_is_a_400(launch, llama):
    models = {"a": llama("Hi."), "e": llama(flags="--embeddings --pooling mean")}
    launcher = launch({"models": models})
    for path in ("/v1/completions", "/completion"):
        refusal = launcher.post(path, {"model": "a", "prompt": "Hi", "mirostat": 3})
        assert (refusal.status, "mirostat" in refusal.error) == (400, True)
    for path in ("/v1/embeddings", "/api/embed"):
        refusal = launcher.post(path, {"model": "e", "input": "word " * 900, "truncate": False})
        assert (refusal.status, "too large to process" in refusal.text) == (400, True)
