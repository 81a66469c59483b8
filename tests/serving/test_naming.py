"""Profiles, selectors, and what the model list says of every kind of name."""

from tests.support.harness import eventually, standin

TOGETHER = {"groups": {"all": {"swap": False, "members": ["a", "b"]}}}
PINS = {"coder": "second", "a": "b", "hidden": None, "any": "warm"}


def pair(**keys):
    return {"a": standin("a", **keys), "b": standin("b", aliases=["second"], **keys)}


def selector(strategy, *targets, **keys):
    return {"strategy": strategy, "targets": list(targets), **keys}


def listed(launcher):
    return {it["id"]: it for it in launcher.get("/v1/models").json["data"]}


def test_a_profile_pins_shadows_and_disables(launch):
    config = {
        "models": pair() | {"hidden": standin("hidden")},
        "selectors": {"warm": selector("warm", "a", "b")},
        "profiles": {"work": {"description": "Work", "pins": PINS}},
    }
    launcher = launch(config)
    described = {"id": "work", "description": "Work", "pins": PINS | {"hidden": ""}}
    assert launcher.get("/api/profiles").json == {"active": None, "profiles": [described]}
    assert launcher.chat("coder").status == 404

    def activate(body):
        return launcher.request("PUT", "/api/profiles/active", body)

    assert activate({"name": "work"}).json == {"active": "work"}
    assert [activate(it).status for it in ({}, b"{", {"name": 1}, {"name": "x"})] == [400] * 3 + [
        404
    ]
    assert launcher.chat("coder").sent["model"] == "second"
    assert [launcher.chat(name).json["name"] for name in ("a", "any")] == ["b", "b"]
    assert launcher.get("/upstream/coder/").json["name"] == "b"
    assert [launcher.get(f"/upstream/{it}/").status for it in ("any", "warm", "hidden")] == [
        404
    ] * 3
    assert launcher.chat("hidden").status == 404
    assert listed(launcher)["coder"]["meta"] == {"llamaswap": {"type": "profile"}}
    assert listed(launcher)["a"]["meta"] == {"llamaswap": {"type": "model"}}

    assert activate({"name": None}).json == {"active": None}
    assert launcher.chat("a").json["name"] == "a"
    launcher.reload(config | {"hooks": {"on_startup": {"profile": "work"}}})
    assert launcher.get("/api/profiles").json["active"] == "work"
    launcher.reload(config)
    assert launcher.get("/api/profiles").json["active"] is None


def test_pin_takes_the_first_target_and_warm_a_loaded_one(launch):
    labels = {"name": "Warm", "description": "Any", "metadata": {"tier": 1}}
    selectors = {
        "pin": selector("pin", "a", "b"),
        "warm": selector("warm", "a", "second", **labels),
        "secret": selector("pin", "b", unlisted=True),
    }
    launcher = launch({"models": pair(), "selectors": selectors, "defaultModel": "warm"})
    assert launcher.chat("warm").sent["model"] == "a"
    assert launcher.chat("secret").json["name"] == "b"
    assert launcher.chat("warm").sent["model"] == launcher.chat("unknown").sent["model"] == "second"

    items = listed(launcher)
    assert list(items) == ["a", "b", "pin", "warm"]
    assert [items[it]["status"]["value"] for it in ("pin", "warm")] == ["unloaded", "loaded"]
    meta = {"tier": 1, "type": "selector", "strategy": "warm", "targets": ["a", "second"]}
    assert (items["warm"]["name"], items["warm"]["meta"]["llamaswap"]) == ("Warm", meta)
    assert launcher.chat("pin").json["name"] == "a"


def test_spillover_starts_another_only_when_the_active_ones_are_full(launch):
    spill = selector("spillover", "a", "b", settings={"spillover": 2})
    launcher = launch({"models": pair(), "selectors": {"s": spill}, **TOGETHER})
    streams = [
        launcher.begin_chat("s", stream=True, chunks=999, pause=0.05).getresponse()
        for _ in range(6)
    ]
    assert "".join(it["model"] for it in launcher.in_flight()) == "aabbab"
    for stream in streams:
        stream.close()
    eventually(lambda: not launcher.in_flight())
    assert "".join(launcher.chat("s").json["name"] for _ in range(4)) == "abab"
    assert listed(launcher)["s"]["meta"]["llamaswap"]["spillover"] == 2


def test_a_target_that_cannot_start_is_passed_over(launch):
    models = pair() | {"bad": {"cmd": "false ${PORT}"}, "sick": standin("sick", "--status", "503")}
    models["picky"] = standin("picky", "--status", "400")
    selectors = {"s": selector("pin", "bad", "sick", "b"), "t": selector("pin", "picky", "b")}
    together = {"all": {"swap": False, "members": list(models)}}
    launcher = launch({"models": models, "selectors": selectors, "groups": together})
    assert launcher.chat("s").json["name"] == "b"
    assert launcher.rows()[0]["metadata"] == {"selector": "s", "failover": "bad, sick"}
    assert launcher.chat("t").error == "picky says no"


def test_neither_a_full_target_nor_an_unload_makes_a_swap(launch):
    config = {"models": pair(concurrencyLimit=1), "selectors": {"s": selector("warm", "a", "b")}}
    launcher = launch(config)
    running = launcher.begin_chat("s", pause=60)
    eventually(lambda: launcher.running() == {"a": "ready"})
    assert launcher.chat("s").status == 429
    launcher.get("/unload")
    assert (running.getresponse().status, launcher.running()) == (502, {})


def test_declared_capabilities_are_listed(launch):
    sees = {"in": ["text", "image"], "out": ["text"], "tools": True, "context": 4096}
    others = {"in": ["text", "audio", "image"], "out": ["text", "audio", "image"], "reranker": True}
    models = {
        "a": standin("a", capabilities=sees, metadata={"context_length": 1, "kept": 2}),
        "b": standin("b", capabilities=others),
    }
    a, b = listed(launch({"models": models})).values()
    assert a["architecture"] == {
        "input_modalities": ["text", "image"],
        "output_modalities": ["text"],
        "modality": "text+image->text",
    }
    assert a["capabilities"] == {"vision": True, "function_calling": True}
    assert a["supported_parameters"] == ["tools", "tool_choice"]
    assert a["context_length"] == a["context_window"] == 4096
    assert a["meta"] == {"llamaswap": {"kept": 2, "type": "model"}, "n_ctx": 4096}
    assert set(b["capabilities"]) == {
        *("vision", "reranker", "audio_transcriptions", "audio_speech"),
        *("image_generation", "image_to_image"),
    }
