"""What the dashboard's routes give to whom, and what they cost."""

import base64
import json

from launcher.backends import devices
from launcher.host import gpus
from launcher.runtime import survey
from tests.memory.test_machines import MIXED, machine  # noqa: F401
from tests.support.harness import standin
from tests.support.machines import MIB

KEYS = ["admin-key", {"key": "guest-key", "models": ["a", "pinned"]}]
ADMIN, GUEST = ({"x-api-key": it} for it in ("admin-key", "guest-key"))


async def test_a_limited_key_learns_no_other_name_and_cannot_pass_a_pin(serve):
    names = "a", "pinned", "secret-model"
    launcher = await serve(
        {
            "apiKeys": KEYS,
            "models": {name: standin("a") for name in names},
            "peers": {"secret-peer": {"proxy": "http://127.0.0.1:1", "models": ["far"]}},
            "selectors": {"secret-selector": {"strategy": "pin", "targets": ["a"]}},
            "profiles": {"on": {"pins": {"pinned": "a", "secret-pin": "a"}}},
            "hooks": {"on_startup": {"profile": "on"}},
        }
    )
    await launcher.chat("secret-model", headers=ADMIN)
    for path in ("/api/overview?model=secret-model", "/api/clients?client=pi", "/api/session"):
        answer = await launcher.get(path, GUEST)
        assert answer.status == 200 and "secret" not in answer.text, path
    assert "secret-model" in json.dumps((await launcher.get("/api/overview", ADMIN)).json["pools"])
    loads = [{"model": name, "exact": True} for name in names]
    statuses = [(await launcher.post("/models/load", it, GUEST)).status for it in loads]
    assert statuses == [200, 403, 404]


async def test_a_password_that_a_browser_sends_by_itself_earns_no_token(serve):
    launcher = await serve({"apiKeys": ["admin-key"], "models": {}})
    basic = {"Authorization": f"Basic {base64.b64encode(b':admin-key').decode()}"}
    tokens = {}, *({"X-Llama-Launcher-Token": it} for it in ("none", "new"))
    answers = [await launcher.post("/api/session", {}, basic | it) for it in tokens]
    assert [it.status for it in answers] == [400, 400, 401]
    assert not any("Set-Cookie" in it.headers for it in answers)


async def test_each_cards_memory_shows_under_the_default_router_and_no_build_is_asked_again(
    machine,  # noqa: F811
    serve,
    scripted,
    monkeypatch,
):
    model = {"model": scripted("Hi."), "flags": "-c 512 --takes 9000", "devices": ["CUDA0"]}
    backends = {"own": {"binary": machine(MIXED).server}}
    launcher = await serve({"backends": backends, "models": {"a": model}})
    assert (await launcher.chat("a")).status == 200
    monkeypatch.setattr(survey, "FRESH_FOR", 0)
    monkeypatch.setattr(survey, "_REST_PER_SECOND_OF_WORK", 0)
    asked, ask = [], devices.ask
    monkeypatch.setattr(devices, "ask", lambda *query: asked.append(query) or ask(*query))
    for _ in range(2):
        pools = {it["name"]: it for it in (await launcher.get("/api/overview")).json["pools"]}
        assert (pools["gpu0"]["models"], pools["gpu1"]["models"]) == ({}, {"a": 9000 * MIB})
        assert pools["gpu1"]["label"] == "NVIDIA GeForce RTX 4090"
    assert asked == []


async def test_a_card_that_only_a_build_can_read_is_not_asked_for_at_each_poll(
    machine,  # noqa: F811
    serve,
    scripted,
    monkeypatch,
):
    backends = {"own": {"binary": machine(MIXED).server}}
    monkeypatch.setattr(gpus, "read", list)
    model = {"model": scripted("Hi."), "flags": "-c 512 --takes 9000", "devices": ["CUDA0"]}
    launcher = await serve({"backends": backends, "models": {"a": model}})
    assert (await launcher.chat("a")).status == 200
    monkeypatch.setattr(survey, "FRESH_FOR", 0)
    monkeypatch.setattr(survey, "_REST_PER_SECOND_OF_WORK", 0)
    await launcher.get("/api/overview")
    monkeypatch.delattr(devices, "ask")
    pools = {it["name"]: it for it in (await launcher.get("/api/overview")).json["pools"]}
    assert pools["CUDA0"]["total_bytes"] == MIXED["devices"][0][2] * MIB
