import pytest

from tests.support.harness import HELLO, eventually, finish, standin


def test_a_reload_cuts_no_stream_and_keeps_an_unchanged_model(launch):
    launcher = launch({"models": {"m": standin("m")}})
    pid = launcher.chat("m").json["pid"]
    stream = launcher.begin_chat("m", stream=True, chunks=10, pause=0.1).getresponse()

    # "a" sorts first, and so takes m's port number.
    launcher.reload({"models": {"a": standin("a"), "m": standin("m", aliases=["em"], ttl=99)}})

    assert len(finish(stream).events) == 11
    assert launcher.chat("em").json["pid"] == pid
    assert launcher.chat("a").json["name"] == "a"


def test_a_real_server_keeps_its_prompt_through_a_reload_until_its_model_changes(
    launch, llama, each_server
):
    old = llama("Old.", binary=each_server)
    launcher = launch({"models": {"m": old}})
    first = launcher.chat("m", messages=HELLO * 2)
    assert (first.said[1], first.fixups, first.json["timings"]["cache_n"]) == ("Old.", [], 0)

    launcher.reload({"models": {"m": old | {"aliases": ["em"]}}})
    assert launcher.chat("em", messages=HELLO * 2).json["timings"]["cache_n"] > 0

    launcher.reload({"models": {"m": llama("New.", template="alternating", binary=each_server)}})
    last = launcher.chat("m", messages=HELLO * 2)
    assert (last.said[1], last.json["timings"]["cache_n"]) == ("New.", 0)
    assert last.fixups == ["merge-turns"]


def test_a_changed_model_finishes_its_stream_and_then_restarts(launch):
    launcher = launch({"models": {"m": standin("old")}})
    stream = launcher.begin_chat("m", stream=True, chunks=10, pause=0.1).getresponse()
    launcher.reload({"models": {"m": standin("new")}})
    assert launcher.chat("m").json["name"] == "new"
    assert finish(stream).text.count("old") == 10


def test_a_removed_model_finishes_its_stream_and_then_goes(launch):
    launcher = launch({"models": {"a": standin("a"), "b": standin("b")}})
    stream = launcher.begin_chat("a", stream=True, chunks=10, pause=0.1).getresponse()
    launcher.reload({"models": {"b": standin("b")}})
    assert launcher.chat("a").status == 404
    assert len(finish(stream).events) == 11
    eventually(lambda: launcher.running() == {})


def test_a_waiter_whose_model_becomes_unstartable_evicts_nothing(launch):
    launcher = launch({"maxWait": 0, "models": {"a": standin("a"), "b": standin("b")}})
    stream = launcher.begin_chat("a", stream=True, chunks=999, pause=0.1).getresponse()
    waiter = launcher.begin_chat("b")
    eventually(lambda: "a: is draining" in launcher.log)
    launcher.reload({"models": {"a": standin("a"), "b": {"cmd": "no-such-server ${PORT}"}}})
    assert "not on PATH" in finish(waiter.getresponse()).error
    assert stream.readline()


def test_a_running_model_is_not_given_up_for_a_command_that_cannot_start(launch):
    launcher = launch({"models": {"a": standin("a")}})
    pid = launcher.chat("a").json["pid"]
    launcher.reload({"models": {"a": {"cmd": "no-such-server ${PORT}", "aliases": ["new"]}}})
    assert launcher.chat("new").json["pid"] == pid
    assert "a: keeps its old command" in launcher.log


@pytest.mark.parametrize("bad", ["models: [", "", "models:\n  a:\n    ttl: soon\n"])
def test_a_bad_config_keeps_the_old_one(launch, bad):
    launcher = launch({"models": {"a": standin("a")}})
    pid = launcher.chat("a").json["pid"]
    launcher.reload(bad)
    assert launcher.chat("a").json["pid"] == pid
    assert f"[ERROR] {launcher.config_file}" in launcher.log


def test_a_watched_file_is_reloaded_also_after_it_was_missing(launch):
    launcher = launch({"models": {"a": standin("a")}}, flags=["-watch-config"])
    pid = launcher.chat("a").json["pid"]
    launcher.config_file.unlink()
    launcher.write_config({"models": {"a": standin("a"), "b": standin("b")}})
    eventually(lambda: len(launcher.get("/v1/models").json["data"]) == 2)
    assert launcher.chat("a").json["pid"] == pid


def test_a_watched_file_that_is_half_written_takes_nothing_away(launch):
    launcher = launch({"models": {"a": standin("a"), "b": standin("b")}}, flags=["-watch-config"])
    pid = launcher.chat("b").json["pid"]
    start, cut, rest = launcher.config_file.read_text().partition("  b:\n")
    with launcher.config_file.open("w") as file:
        eventually(lambda: "is empty" in launcher.log)
        print(start, end="", file=file, flush=True)
        eventually(lambda: "models.b: is gone; waiting" in launcher.log)
        assert launcher.chat("b").json["pid"] == pid
        file.write(f"{cut}    aliases: [bee]\n{rest}")
    eventually(lambda: "config reloaded" in launcher.log)
    assert launcher.chat("bee").json["pid"] == pid


def test_a_reload_changes_the_keys(launch):
    launcher = launch({"models": {"a": standin("a")}})
    launcher.reload({"apiKeys": ["sesame-1"], "models": {"a": standin("a")}})
    assert launcher.chat("a").status == 401


def test_a_removed_model_that_still_runs_can_be_unloaded(launch):
    launcher = launch({"models": {"a": standin("a")}})
    stream = launcher.begin_chat("a", stream=True, chunks=999, pause=0.1).getresponse()
    launcher.reload({"models": {}})
    assert (launcher.post("/api/models/unload/a").text, launcher.running()) == ("OK", {})
    assert "error" in finish(stream).events[-2]


def observed(launcher, key):
    """Everything that a reload could change, as a client sees it."""
    paths = ("/v1/models", "/running", "/api/profiles", "/api/captures/1", "/api/metrics/stats")
    seen = [launcher.get(path, key).json for path in paths]
    for model in seen[0]["data"]:
        del model["created"]
    return seen, [process.pid for process in launcher.tree() if "llama" in process.name()]


def test_a_reload_keeps_the_profile_and_captures_and_a_refused_one_changes_nothing(
    launch, llama, tmp_path
):
    key = {"x-api-key": "first-key"}
    profiles = {name: {"pins": {"pinned": "a"}} for name in ("day", "night")}
    config = {"models": {"a": llama("Hi.")}, "profiles": profiles, "apiKeys": ["first-key"]}
    launcher = launch(config)
    launcher.request("PUT", "/api/profiles/active", {"name": "night"}, key)
    assert launcher.chat("pinned", headers=key).said[1] == "Hi."
    before = observed(launcher, key)

    changes = {
        "models": {"a": llama("Other."), "b": standin("b")},
        "profiles": {},
        "apiKeys": ["second-key"],
        "peers": {"far": {"proxy": "http://127.0.0.1:1", "models": ["m"]}},
        "store": {"path": str(tmp_path / "new.sqlite")},
        "captureBuffer": 0,
        "logLevel": "error",
    }
    # These are refused by the schema, by the scheduler's rules, and by the keys.
    for fault in (
        {"maxWait": "soon"},
        {"matrix": {"sets": {"s": "nobody"}}},
        {"apiKeysFile": "no"},
    ):
        launcher.write_config(changes | fault)
        assert launcher.post("/api/reload", None, key).status == 400
        assert observed(launcher, key) == before
    assert not (tmp_path / "new.sqlite").exists()

    launcher.reload(config | {"maxWait": 5})
    assert observed(launcher, key) == before

    def active_after(**changed):
        launcher.reload(config | changed)
        return launcher.get("/api/profiles", key).json["active"]

    assert active_after(hooks={"on_startup": {"profile": "day"}}) == "day"
    assert active_after() is None
    launcher.request("PUT", "/api/profiles/active", {"name": "night"}, key)
    assert active_after(profiles={"day": profiles["day"]}, captureBuffer=0) is None
    assert launcher.get("/api/captures/1", key).status == 404


def test_a_peers_url_that_could_not_be_used_is_refused_before_anything_changes(launch):
    launcher = launch({"models": {"a": standin("a")}})
    for url in ("http://u:p\\w@127.0.0.1:9", "http://u%3Av:w@127.0.0.1:9", "http://xn--a.invalid"):
        launcher.write_config({"peers": {"p": {"proxy": url, "models": ["m"]}}})
        assert "peers.p.proxy: expected a URL" in launcher.post("/api/reload").error
    assert launcher.chat("a").status == 200


async def test_a_bug_in_a_reload_is_reported_and_the_next_one_does_it_all(serve, monkeypatch):
    launcher = await serve({"models": {"a": standin("a")}})
    calls = []

    def configure(*_):
        calls.append(None)
        if len(calls) == 1:
            raise KeyError

    runtime = launcher.runtime
    monkeypatch.setattr("launcher.runtime.runtime.log.exception", lambda *_: None)
    monkeypatch.setattr(runtime.peers, "configure", configure)
    with runtime.source.file.open("a") as file:
        file.write("peers: {p: {proxy: 'http://127.0.0.1:9', models: [m]}}\n")
    assert "(KeyError), so only part" in await runtime.reload()
    assert (await runtime.reload(), len(calls)) == (None, 2)
