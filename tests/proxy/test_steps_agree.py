"""`explain`, a capture's diffs and the bytes that the server gets all tell the same story."""

import base64
import json

import pytest

from tests.support import run_cases, taps
from tests.support.conversations import user
from tests.support.harness import CHAT, ROOT, Launcher

TURNS = [user("One."), user("Two.")]
REQUESTS = {
    CHAT: {"messages": TURNS, "top_k": 5},
    "/v1/messages": {"messages": TURNS, "top_k": 5, "system": "Be brief.", "max_tokens": 9},
    "/v1/responses": {"input": TURNS, "top_k": 5},
    "/api/chat": {"messages": TURNS, "options": {"top_k": 5}},
}
FILTERS = {
    "stripParams": "top_k",
    "setParams": {"temperature": 0.123},
    "setParamsByID": {"a:seeded": {"seed": 7}},
}


@pytest.fixture(scope="module")
def rig(server, tmp_path_factory):
    with (
        run_cases.serve(server, None, ROOT / "tests/templates/alternating.jinja") as real,
        taps.serving(taps.Tap, real.port) as tap,
    ):
        model = {"cmd": "sleep 600", "proxy": tap.url, "filters": FILTERS, "useModelName": "other"}
        launcher = Launcher(tmp_path_factory.mktemp("steps"), {"models": {"a": model}})
        yield launcher, tap
        launcher.stop()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", REQUESTS)
def test_in_every_dialect_with_filters(rig, path, stream):
    launcher, tap = rig
    body = {"model": "a:seeded", "stream": stream, **REQUESTS[path]}
    explained = launcher.post(f"/api/explain/a:seeded?endpoint={path}", body).json
    assert launcher.post(path, body).status == 200
    sent = tap.seen[-1]
    captured = launcher.get(f"/api/captures/{launcher.rows()[0]['id']}/changes").json

    assert sent == explained["request"] == json.loads(base64.b64decode(captured["sent_body"]))
    assert (sent["model"], sent["temperature"], sent["seed"]) == ("other", 0.123, 7)
    assert "top_k" not in sent and len([it for it in sent["messages"] if it["role"] == "user"]) == 1
    assert captured["steps"] == explained["steps"]
    assert {"filters", "merge-turns"} <= {step["name"] for step in explained["steps"]}
