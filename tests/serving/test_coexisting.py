"""Several models at once: groups, the matrix, pools, priorities and preloading."""

import socket

import pytest

from tests.support.harness import eventually, finish, free_port, standin


def models(names, **keys):
    return {name: standin(name, **keys) for name in names}


def loaded_after(launcher, names):
    for name in names:
        assert launcher.chat(name).json["name"] == name
    return "".join(launcher.running())


def routed(use, name, settings):
    return {"routing": {"router": {"use": use, "settings": {name: settings}}}}


GROUPS = {
    "pair": {"swap": False, "members": ["a", "b"]},
    "kept": {"exclusive": False, "persistent": True, "members": ["k"]},
    "meek": {"exclusive": False, "members": ["m"]},
}
MATRIX = {
    "vars": {"x": "a"},
    "evict_costs": {"x": 5},
    "sets": {"s": "(x | b) & (c | +t)", "t": "d"},
}


@pytest.mark.parametrize("keys", [{"groups": GROUPS}, routed("group", "groups", GROUPS)])
def test_groups(launch, keys):
    launcher = launch({"models": models("abckm"), **keys})
    assert loaded_after(launcher, "abkm") == "abkm"
    assert loaded_after(launcher, "a") == "abk"  # even a ready model evicts other groups
    assert loaded_after(launcher, "c") == "ck"


@pytest.mark.parametrize("keys", [{"matrix": MATRIX}, routed("matrix", "matrix", MATRIX)])
def test_the_matrix(launch, keys):
    launcher = launch({"models": models("abcde"), **keys})
    assert [loaded_after(launcher, name) for name in "acdbe"] == ["a", "ac", "ad", "bd", "e"]


def test_capacity(launch):
    sized = models("abc", capacities={"gpu": 4}) | models("z")
    sized["a"]["evict_cost"] = 9
    launcher = launch({"models": sized, **routed("capacity", "capacity", {"pools": {"gpu": 8}})})
    assert loaded_after(launcher, "zabc") == "acz"


def test_a_swap_does_not_hold_up_an_unrelated_model(launch):
    entries = models("k") | {"a": standin("a", "--slow-start", "60")}
    launcher = launch({"models": entries, "groups": {"kept": GROUPS["kept"]}})
    waiting = launcher.begin_chat("a")
    eventually(launcher.running)
    assert launcher.chat("k").status == 200
    assert launcher.running() == {"a": "starting", "k": "ready"}
    waiting.close()


def test_a_higher_priority_is_served_first(launch):
    priority = {"routing": {"scheduler": {"settings": {"fifo": {"priority": {"high": 5}}}}}}
    launcher = launch({"models": models(["busy", "low", "high"]), **priority})
    busy = launcher.begin_chat("busy", stream=True, chunks=999, pause=0.05)
    stream, waiting = busy.getresponse(), []
    for name in ("low", "high"):
        waiting.append(launcher.begin_chat(name))
        eventually(lambda: len(launcher.in_flight()) == 1 + len(waiting))
    stream.close()
    busy.close()
    assert [finish(it.getresponse()).status for it in waiting] == [200, 200]
    assert [row["model"] for row in launcher.rows("order=asc")] == ["busy", "high", "low"]


def test_preloading_goes_in_order_and_after_a_reload_evicts_nothing(launch):
    entries = models("abc") | {"bad": {"cmd": "false ${PORT}"}}
    entries["b"]["aliases"] = ["second"]
    config = {"models": entries, "groups": {"pair": GROUPS["pair"]}}
    hooks = {"hooks": {"on_startup": {"preload": ["bad", "a", "unknown", "second"]}}}
    launcher = launch(config | hooks)
    eventually(lambda: launcher.running() == {"a": "ready", "b": "ready"})
    assert "bad: was not preloaded" in launcher.log

    assert loaded_after(launcher, "c") == "c"
    launcher.reload(config | hooks)
    assert launcher.running() == {"c": "ready"}
    launcher.get("/unload")
    launcher.reload(config | hooks)
    eventually(lambda: launcher.running() == {"a": "ready", "b": "ready"})


def test_the_global_limit_counts_every_model(launch):
    launcher = launch({"globalConcurrencyLimit": 1, "models": models("ab")})
    stream = launcher.begin_chat("a", stream=True, chunks=999, pause=0.05).getresponse()
    refused = launcher.chat("b", headers={"Accept": "text/plain"})
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert refused.json["error"]["code"] == "concurrency_limit"
    assert launcher.get("/upstream/a/").status == 200
    stream.close()
    eventually(lambda: launcher.chat("b").status == 200)


def test_an_rpc_server_that_is_down_evicts_nothing(launch):
    port = free_port()
    launcher = launch({"models": models("a") | models("b", rpc=[f"127.0.0.1:{port}"])})
    launcher.chat("a")
    assert f"no RPC server answers at 127.0.0.1:{port}" in launcher.chat("b").error
    assert launcher.running() == {"a": "ready"}
    with socket.create_server(("127.0.0.1", port)):
        assert loaded_after(launcher, "b") == "b"


def test_llama_cpps_load_and_unload(launch):
    launcher = launch({"models": models("a", aliases=["first"])})
    assert launcher.post("/models/load", {"model": "first"}).json == {"success": True}
    assert launcher.running() == {"a": "ready"}
    assert launcher.post("/models/unload", {"model": "first"}).json == {"success": True}
    assert launcher.running() == {}
    for path in ("/models/load", "/models/unload"):
        assert [launcher.post(path, body).status for body in ({}, {"model": "b"})] == [400, 404]
