"""The launcher's keys stay with the launcher, and each server gets its own."""

import base64
import json
from urllib.parse import urlsplit

import pytest

from tests.support import taps
from tests.support.harness import CHAT, HELLO, Client, standin

KEY = {"Authorization": "Bearer launcher-key"}


@pytest.mark.parametrize("keys", [[], ["launcher-key"]])
@pytest.mark.parametrize("style", ["{}", "sh -c 'env; exec {}'"])
def test_only_the_launcher_can_use_a_server_that_it_starts(launch, llama, each_server, keys, style):
    model = {"cmd": style.format(llama("Hi.", binary=each_server)["cmd"])}
    launcher = launch({"apiKeys": keys, "logToStdout": "both", "models": {"a": model}})
    assert launcher.chat("a", headers=KEY).said[1] == "Hi."
    assert launcher.get("/upstream/a/slots", KEY).status == 200

    (running,) = launcher.get("/running", KEY).json["running"]
    server = Client(urlsplit(running["proxy"]).port)
    for headers in ({}, KEY):
        assert server.chat("a", headers=headers).status == 401
        assert server.get("/slots", headers).status == 401
        assert server.post("/slots/0?action=save", {"filename": "x"}, headers).status == 401

    def server_key():
        return launcher.tree()[-1].environ()["LLAMA_API_KEY"]

    first = server_key()
    launcher.post("/api/models/unload", None, KEY)
    launcher.chat("a", headers=KEY)
    assert first != server_key() and first not in launcher.log


@pytest.mark.parametrize("place", ["cmd", "script", "apiKey"])
def test_a_server_with_a_key_of_its_own_gets_that_one(launch, llama, tmp_path, place):
    command = llama("Hi.")["cmd"]
    (script := tmp_path / "run.sh").write_text('exec "$@" --api-key its-own-key')
    model = {
        "cmd": {"cmd": f"{command} --api-key its-own-key"},
        "script": {"cmd": f"sh {script} {command}"},
        "apiKey": {"cmd": command, "apiKey": "its-own-key"},
    }
    models = {"a": model[place]}
    assert (
        launch({"apiKeys": ["launcher-key"], "models": models}).chat("a", headers=KEY).status == 200
    )

    # That key is then all that guards the model.
    keyless = launch({"models": models})
    own = {"Authorization": "Bearer its-own-key"}
    assert [keyless.chat("a", headers=it).status for it in ({}, own)] == [401, 200]


@pytest.mark.parametrize("path", [CHAT, f"/upstream/a{CHAT}"])
def test_no_launcher_key_or_cookie_reaches_a_server(launch, path):
    config = {"apiKeys": ["launcher-key", "second-key", "${env.GREETING}"]}
    launcher = launch(config | {"models": {"a": standin("a")}}, env={"GREETING": "third-key"})
    basic = base64.b64encode(b"me:launcher-key").decode()
    for authorization in ("Bearer launcher-key", f"Basic {basic}"):
        headers = {
            "Authorization": authorization,
            "x-api-key": "second-key",
            "Referer": "http://localhost/?key=launcher-key",
            "Cookie": "session=crumb",
            "X-Trace": "kept",
        }
        body = {"model": "a", "messages": HELLO}
        got = launcher.post(f"{path}?k=launcher%2Dkey&page=2", body, headers).json
        assert (got["headers"]["X-Trace"], got["path"]) == ("kept", f"{CHAT}?page=2")
        assert not any(it in json.dumps(got) for it in ("-key", basic, "crumb", "Bearer"))


def test_a_server_on_another_host_gets_only_the_key_that_its_model_names(launch):
    class Elsewhere(taps.Tap):
        def forward(self, raw):
            self.server.headers.append(dict(self.headers))
            self.begin(404 if self.path == "/props" else 200, "application/json")
            self.wfile.write(b"{}")

    with taps.serving(Elsewhere, 0, headers=[]) as server:
        far = {"cmd": "sleep infinity", "proxy": server.url}
        models = {"plain": far, "keyed": far | {"apiKey": "far-key"}}
        launcher = launch({"apiKeys": ["launcher-key"], "models": models})
        for model, expected in (("plain", None), ("keyed", "Bearer far-key")):
            assert launcher.chat(model, headers=KEY | {"Cookie": "a=crumb"}).status == 200
            assert server.headers[-1].get("Authorization") == expected
        assert not any(it in str(server.headers) for it in ("launcher-key", "crumb"))


def test_explain_shows_no_secret_that_a_filter_adds(launch, llama):
    model = llama("Hi.", filters={"setParams": {"token": "${env.SOME_TOKEN}"}})
    launcher = launch({"models": {"a": model}}, env={"SOME_TOKEN": "top-secret"})
    report = launcher.post("/api/explain/a", {"messages": HELLO})
    assert report.json["request"]["token"] == "[REDACTED]" and "top-secret" not in report.text


def test_a_command_that_drops_the_key_is_warned_of(launch, llama):
    launcher = launch({"models": {"a": {"cmd": f"env -i {llama('Hi.')['cmd']}"}}})
    assert launcher.chat("a").status == 200
    assert "anyone can use its port" in launcher.log
