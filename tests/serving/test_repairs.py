"""What a user sees of the fixups, and can set."""

import json

import anthropic
import pytest

from tests.support.conversations import CALL_PIECES, PEEK, THOUGHT_PIECES, answer, result, user
from tests.support.harness import CHAT, HELLO, finish, run


@pytest.mark.own_verdicts
def test_a_request_that_needs_nothing_arrives_byte_for_byte_and_a_verdict_is_reused(launch, llama):
    # At this verbosity llama-server logs each request's path and body.
    entry = llama("Hi.", flags="-lv 5")
    launcher = launch({"logToStdout": "both", "models": {"a": entry}})
    raw = '{ "model":"a",  "messages":[{"content":"\\u0041","role":"user"}], "temperature":1.50 }'
    streamed = raw.replace("{", '{"stream":true,', 1)
    assert [launcher.post(CHAT, it.encode()).fixups for it in (raw, streamed)] == [[], []]
    launcher.get("/unload")
    assert streamed in launcher.log and f'{raw[:-1]},"stream":true,' in launcher.log

    renders = launcher.log.count("POST /apply-template")
    assert launcher.chat("a").status == 200
    launcher.get("/unload")
    assert launcher.log.count("POST /apply-template") == renders > 0


def test_the_header_and_the_activity_record_name_what_was_done(launch, llama):
    launcher = launch({"models": {"a": llama("Hi.", template="alternating")}})
    odd = [user([{"type": "text", "text": "Hello", "odd\r\nkey": 1}]), user("Again")]
    reply = launcher.chat("a", "/v1/messages", messages=odd, max_tokens=9, stream=True)
    assert reply.fixups == ["merge-turns"]
    assert reply.headers["X-Llama-Launcher-Dropped"] == "messages[].content[].odd%0D%0Akey"

    launcher.chat("a", stream=True)
    plain, repaired = launcher.get("/api/metrics/activity").json["data"]
    assert repaired["metadata"]["fixups"] == "merge-turns"
    assert (repaired["req_path"], repaired["resp_status_code"]) == ("/v1/messages", 200)
    assert "metadata" not in plain
    assert plain["tokens"]["output_tokens"] == repaired["tokens"]["output_tokens"] == 2
    assert launcher.get("/api/metrics/activity?limit=1&page=2").json["data"] == [repaired]
    assert launcher.get("/api/metrics/activity?limit=0").status == 400


def test_the_config_adds_skips_and_turns_off_without_a_restart(launch, llama):
    entry = llama()
    launcher = launch({"models": {"a": entry}})
    for choice, applied in [
        ("auto", ["max-completion-tokens"]),
        ("off", []),
        (["merge-turns"], ["merge-turns"]),
        ({"add": ["merge-turns"]}, ["merge-turns", "max-completion-tokens"]),
        ({"skip": ["max-completion-tokens"]}, []),
        (["merge-turn"], []),
    ]:
        launcher.reload({"models": {"a": entry | {"fixups": choice}}})
        assert launcher.chat("a", messages=HELLO * 2, max_completion_tokens=1).fixups == applied
    assert "no fixup 'merge-turn'; did you mean merge-turns?" in launcher.log
    assert launcher.log.count("a: starting") == 1


def test_a_template_error_that_remains_is_a_400(launch, llama, each_server):
    entry = llama(template="alternating", binary=each_server, fixups="off")
    launcher = launch({"models": {"a": entry}})
    for path in (CHAT, "/v1/messages"):
        reply = launcher.chat("a", path, messages=HELLO * 2, stream=True)
        assert (reply.status, "Roles must alternate" in reply.error) == (400, True)


@pytest.mark.parametrize("stream", [True, False])
def test_reasoning_that_a_client_dropped_is_put_back_for_that_client(launch, llama, stream):
    entry = llama(*THOUGHT_PIECES, *CALL_PIECES)
    launcher = launch({"models": {"a": entry}})
    reply = launcher.chat("a", headers={"x-api-key": "mine"}, tools=[PEEK], stream=stream)
    said = [it["choices"][0]["delta"] for it in reply.events[:-1]] or [
        reply.json["choices"][0]["message"]
    ]
    call_id = next(it["tool_calls"][0]["id"] for it in said if "tool_calls" in it)
    made = {"id": call_id, "type": "function", "function": {"name": "peek", "arguments": "{}"}}
    turns = [*HELLO, answer(None, tool_calls=[made]), result(call_id, "Seen.")]

    def is_recalled(key):
        launcher.chat("a", headers={"x-api-key": key}, tools=[PEEK], messages=turns)
        return "Hmm." in launcher.prompt("a")

    assert (is_recalled("mine"), is_recalled("yours")) == (True, False)
    launcher.reload({"models": {"a": entry | {"reasoningReplay": "none"}}})
    assert not is_recalled("mine")


def test_count_tokens_is_what_the_model_would_be_given(launch, llama, each_server):
    launcher = launch({"models": {"a": llama("Hi.", template="alternating", binary=each_server)}})
    client = anthropic.Anthropic(base_url=launcher.url, api_key="none")
    tool = {"name": "peek", "input_schema": PEEK["function"]["parameters"]}
    request = {"model": "a", "system": "Be brief.", "messages": HELLO * 2, "tools": [tool]}
    counted = client.messages.count_tokens(**request).input_tokens
    assert counted == client.messages.create(**request, max_tokens=1).usage.input_tokens


def test_a_template_that_refuses_some_efforts_gets_one_that_it_takes(launch, llama, tmp_path):
    (tmp_path / "t.jinja").write_text(
        "{% if reasoning_effort is defined and reasoning_effort not in ['none', 'high'] %}"
        "{{ raise_exception('No.') }}{% endif %}effort={{ reasoning_effort }};"
        "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}"
    )
    launcher = launch({"models": {"a": llama(template=tmp_path / "t.jinja")}})
    assert launcher.chat("a", reasoning_effort="medium").status == 200
    assert "effort=high;" in launcher.prompt("a")


def test_a_template_that_is_not_thread_safe_gets_one_request_at_a_time(launch, llama, tmp_path):
    (tmp_path / "t.jinja").write_text(
        "{% for n in range(300) %}{% filter trim %} {% endfilter %}{% endfor %}"
        "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}"
    )
    launcher = launch({"models": {"a": llama("Hi.", template=tmp_path / "t.jinja", flags="-np 4")}})
    waiting = [launcher.begin_chat("a") for _ in range(32)]
    assert [finish(it.getresponse()).status for it in waiting] == [200] * 32
    assert all(it["mended"] for it in launcher.get("/api/probe/a").json["findings"])


def test_probe_and_explain_ask_a_running_launcher(launch, llama, tmp_path):
    launcher = launch({"apiKeys": ["a-key"], "models": {"org/a": llama(template="alternating")}})
    env = {"LLAMA_LAUNCHER_API_KEY": "a-key", "COLUMNS": "200"}
    probed = run("probe", "org/a", "-url", launcher.url, env=env)
    row = next(line for line in probed.stdout.splitlines() if "two user turns" in line)
    assert "Roles must alternate" in row
    assert row.split()[-1] == "merge-turns"

    (tmp_path / "r.json").write_text(json.dumps({"input": HELLO * 2, "truncation": "auto"}))
    explained = run("explain", "org/a", tmp_path / "r.json", "-url", launcher.url, env=env).stdout
    assert "/v1/responses" in explained
    assert '+      "content": "Hello\\n\\nHello"' in explained.partition("\nmerge-turns\n")[2]
    assert "Dropped: truncation\n\nPrompt\n<user>Hello\n\nHello</turn>" in explained
    assert "LLAMA_LAUNCHER_API_KEY" in run("probe", "org/a", "-url", launcher.url).stderr


def test_probe_starts_the_model_itself_when_given_a_config(llama, tmp_path):
    (tmp_path / "c.yaml").write_text(json.dumps({"models": {"a": llama(template="alternating")}}))
    env = {"XDG_CACHE_HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)}
    report = json.loads(run("probe", "a", "-config", tmp_path / "c.yaml", "-json", env=env).stdout)
    assert {"merge-turns", "tools-as-text"} <= set(report["chosen"])
    assert all(finding["mended"] for finding in report["findings"])
    assert not list(tmp_path.glob("llama-launcher/launches/*"))
