"""Servers other than llama-server, and the ways in which each differs from it."""

import pytest

from tests.support.harness import CHAT, HELLO, STANDIN, eventually, standin


async def test_one_that_only_imitates_props_is_left_alone(serve):
    launcher = await serve({"models": {"a": standin("a", "--imitates-props")}})
    asked = {"model": "a", "messages": HELLO, "max_completion_tokens": 5}
    for path in (CHAT, "/v1/messages"):
        answer = await launcher.post(path, asked)
        assert (answer.json["path"], answer.sent) == (path, asked)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/responses", {"input": "x", "previous_response_id": "its own"}),
        ("/v1/completions", {"prompt": "x", "mirostat": 3}),
        (CHAT, {"messages": HELLO, "tool_choice": {"type": "function", "name": "its own"}}),
    ],
)
async def test_one_that_has_never_run_may_take_what_llama_server_cannot(serve, path, fields):
    asked = {"model": "a", **fields}
    assert (await (await serve({"models": {"a": standin("a")}})).post(path, asked)).sent == asked


async def test_what_no_server_could_be_sent_loads_none(serve):
    launcher = await serve({"models": {"a": standin("a")}})
    assert (await launcher.chat("a", "/api/chat", options={"mirostat": 3})).status == 400
    assert (await launcher.chat("a", messages=[])).status == 400
    assert await launcher.running() == {}


async def test_a_refusal_that_calls_itself_a_stream_arrives(serve):
    refuses = standin("a", "--status=400", "--content-type=text/event-stream")
    launcher = await serve({"models": {"a": refuses}})
    for path in (CHAT, f"/upstream/a{CHAT}"):
        answer = await launcher.chat("a", path, stream=True)
        assert (answer.status, answer.error) == (400, "a says no")


async def test_a_whole_reply_can_follow_the_loading_text(serve):
    slow = standin("a", "--chats", "--never-streams", "--slow-start=0.2")
    launcher = await serve({"sendLoadingState": True, "models": {"a": slow}})
    thought, said, _, ending = (await launcher.chat("a", stream=True)).said
    assert ("loading model" in thought, said[:13], ending) == (True, "a heard Hello", "stop")


async def test_a_health_check_may_be_slow(serve):
    assert (
        await (await serve({"models": {"a": standin("a", "--health-pause=6.1")}})).chat("a")
    ).status == 200


async def test_a_redirect_is_no_sign_of_health(serve):
    models = {"a": standin("a", "--redirects=9"), "never": standin("never", "--redirects=99999")}
    launcher = await serve({"healthCheckTimeout": 15, "models": models})
    assert (await launcher.get("/upstream/a/counts")).json["checks"] > 9
    assert "it answers 302, so set checkEndpoint" in (await launcher.chat("never")).error


def test_a_path_in_env_does_not_hide_the_commands(launch, tmp_path):
    (tmp_path / "own").symlink_to(STANDIN[0])
    keys = {"env": [f"PATH={tmp_path}"], "cmdStop": f"touch {tmp_path}/stopped", "unloadTimeout": 1}
    command = " ".join(["own", *STANDIN[1:], "--port ${PORT}"])
    models = {"a": {"cmd": f"sh -c '{command}'", **keys}, "b": {"cmd": command, **keys}}
    launcher = launch({"models": models})
    assert [launcher.chat(name).status for name in models] == [200, 200]
    eventually((tmp_path / "stopped").exists)
