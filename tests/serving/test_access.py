"""Who gets in: keys and their rights, other web pages, and secrets."""

import base64
import re

import pytest

from launcher.server import routes
from tests.support.harness import CHAT, HELLO, eventually, run, standin

MODELS = {"a": standin("a", aliases=["first"]), "b": standin("b")}
KEYS = [
    "plain-key",
    {"key": "admin-key", "admin": True},
    {"key": "limited-key", "name": "guest", "models": ["first"], "concurrencyLimit": 1},
]
# Written out, so that a route which is given the wrong rights in the table fails here.
OPEN = {"/", "/upstream", "/favicon.ico", "/health", "/wol-health", "/ui", "/ui/{name:.*}"}
CHANGES = re.compile("^/api/(library|pull|copy|delete)")
FOR_ADMINS = re.compile(
    r"unload|reload|/logs|captures|events|profiles|inflight|/api/metrics/|cache|peers|pulls"
)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


async def status_of(launcher, route, headers, model="a"):
    path = re.sub(r"\{id.*?\}", "1", re.sub(r"\{name.*\}", model, route.path))
    path = re.sub(r"\{rest.*\}", f"{model}/health", path)
    method = route.method.replace("*", "GET")
    body = {"model": model, "messages": HELLO, "input": "x", "prompt": "x", "name": None}
    body = None if method == "GET" else body
    async with launcher.send(method, f"{path}?model={model}", body, headers) as response:
        return response.status


async def test_the_whole_route_table_with_each_kind_of_key(serve):
    launcher = await serve({"apiKeys": KEYS, "models": MODELS | {"comfyui_auto": standin("comfy")}})
    table = list(routes.table(as_ollama=False))
    assert len(table) > 70
    for route in table:
        callers = {}, *map(bearer, ("wrong", "limited-key", "admin-key", "plain-key"))
        seen = [await status_of(launcher, route, headers) for headers in callers]
        refusals = [status if status in (401, 403) else None for status in seen]
        if route.path == "/api/session" and route.method == "GET":
            assert refusals == [None, 401, None, None, None]
        elif route.path in OPEN or (route.method, route.path) == ("DELETE", "/api/session"):
            assert refusals == [None] * 5, route
        else:
            is_withheld = FOR_ADMINS.search(route.path) or "comfyui/" in route.path
            is_withheld = is_withheld or (route.method != "GET" and CHANGES.search(route.path))
            assert refusals == [401, 401, 403 if is_withheld else None, None, None], route


async def test_no_route_lets_a_limited_key_start_another_model(serve):
    launcher = await serve({"apiKeys": KEYS, "models": MODELS, "defaultModel": "b"})
    for route in routes.table(as_ollama=False):
        for name in ("b", "unknown"):
            await status_of(launcher, route, bearer("limited-key"), model=name)
    assert "starting" not in launcher.log
    refused = await launcher.chat("b", headers=bearer("limited-key"))
    assert (refused.status, refused.json["error"]["type"]) == (403, "permission_error")


def test_a_limited_key_sees_only_its_models_and_has_its_own_limit(launch):
    selectors = {"any": {"strategy": "pin", "targets": ["b", "a"]}}
    keys = [*KEYS, {"key": "selector-key", "models": ["any"]}]
    launcher = launch({"apiKeys": keys, "models": MODELS, "selectors": selectors})
    guest, admin = bearer("limited-key"), bearer("admin-key")
    assert launcher.chat("any", headers=bearer("selector-key")).json["name"] == "b"
    assert launcher.chat("b", headers=bearer("selector-key")).status == 403
    for path in ("/v1/models", "/api/tags", "/running", "/api/ps", "/api/status"):
        assert '"b' not in launcher.get(path, guest).text
        assert '"b' in launcher.get(path, admin).text
    assert "did you mean" not in launcher.chat("bb", headers=guest).error
    assert launcher.chat("any", headers=guest).json["name"] == "a"
    assert (
        launcher.get("/api/metrics/activity", admin).json["data"][0]["metadata"]["key"] == "guest"
    )

    endless = {"model": "a", "messages": HELLO, "stream": True, "chunks": 999, "pause": 0.1}
    stream = launcher.send("POST", CHAT, endless, guest).getresponse()
    assert [launcher.chat("a", headers=key).status for key in (guest, admin)] == [429, 200]
    stream.close()


async def test_a_limited_key_can_neither_read_slots_nor_unload_by_keep_alive(serve, llama):
    launcher = await serve({"apiKeys": KEYS, "models": {"a": llama("Hi.", aliases=["first"])}})
    guest = bearer("limited-key")
    assert [
        (await launcher.get(f"/upstream/a/{it}", guest)).status for it in ("props", "%73lots")
    ] == [
        200,
        403,
    ]
    assert (
        await launcher.post("/api/generate", {"model": "a", "keep_alive": 0}, guest)
    ).status == 403
    answer = await launcher.chat("a", "/api/chat", guest, keep_alive=0, stream=False)
    assert answer.headers["X-Llama-Launcher-Dropped"] == "keep_alive"
    assert (await launcher.get("/running", guest)).json["running"][0]["state"] == "ready"


def test_keys_come_from_files_and_from_a_credential(launch, tmp_path):
    (tmp_path / "keys").write_text("\ufeff# ours\r\nfile-key\r\n\r\n")
    (tmp_path / "guest").write_text("guest-key\n")
    (tmp_path / "api-keys").write_text("credential-key")
    config = {"apiKeysFile": "keys", "apiKeys": [{"keyFile": "guest"}], "models": {}}
    launcher = launch(config, env={"CREDENTIALS_DIRECTORY": str(tmp_path)})

    def statuses():
        keys = "file-key", "credential-key", "guest-key", "# ours"
        return [launcher.get("/logs", bearer(key)).status for key in keys]

    assert statuses() == [200, 200, 403, 401]
    (tmp_path / "keys").write_text("# none left\n")
    launcher.reload(config)
    assert ("is revoked" in launcher.log, statuses()) == (True, [401, 200, 403, 401])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("[{key: top-secret, modles: [a]}]", "has an unknown field; did you mean models?"),
        ("[{top-secret: me}]", "needs either 'key' or 'keyFile'"),
        ("[{key: top-secret, models: [b]}]", "no model 'b'"),
        ("[top-secret, {key: top-secret}]", "is the same key as another with other rights"),
        ("[{key: top-secret, admin: true, models: [a]}]", "remove 'admin' or 'models'"),
        ("[{keyFile: absent}]", "cannot be read"),
        ("['top-secret too']", "cannot be empty or hold spaces"),
        ("[~]", "cannot be empty"),
    ],
)
def test_a_wrong_key_is_an_error_that_does_not_quote_it(tmp_path, keys, message):
    (tmp_path / "c.yaml").write_text(f"models: {{a: {{cmd: 'x ${{PORT}}'}}}}\napiKeys: {keys}")
    done = run("check", "-config", tmp_path / "c.yaml")
    assert (done.returncode, message in done.stderr, "top-secret" in done.stderr) == (
        1,
        True,
        False,
    )


FIREFOX = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"}


async def test_with_no_keys_another_page_can_neither_read_nor_unload(serve):
    security = {"allowedHosts": ["llm.example.com"]}
    launcher = await serve({"models": MODELS, "security": security})
    await launcher.chat("a")
    for headers in [
        {"Origin": "http://page.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://["},
        {"Origin": "http://llm.example.com:3000"},
        {"Referer": "http://page.example/"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "https://llm.example.com:444"},
        {"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "rebound.example", "X-Forwarded-Host": "localhost", "X-Forwarded-For": "::1"},
        {"Host": "127.0.0.1.rebound.example"},
    ]:
        for path in ("/logs", "/api/captures/1", "/unload", "/api/events", "/upstream/a/slots"):
            assert (await launcher.get(path, headers)).status == 403, (path, headers)
        assert (await launcher.post("/api/models/unload", None, headers)).status == 403
        assert (
            await launcher.post("/api/generate", {"model": "a", "keep_alive": 0}, headers)
        ).status == 403
    assert (await launcher.get("/unload", FIREFOX)).status == 403
    assert await launcher.running() == {"a": "ready"}

    for headers in [
        FIREFOX | {"Sec-Fetch-Site": "none"},
        FIREFOX | {"Referer": f"{launcher.url}/ui/"},
        {"Origin": "https://llm.example.com"},  # a proxy has replaced the Host
        *({"Host": name} for name in ("box:8080", "box.local", "[::1]:1", "LLM.example.com")),
    ]:
        assert [(await launcher.get(path, headers)).status for path in ("/logs", "/unload")] == [
            200,
            200,
        ]


async def test_a_listed_origin_is_trusted_and_so_is_a_key_but_not_a_remembered_password(serve):
    page = {"Origin": "http://page.example"}
    listed = {"security": {"cors": {"allowedOrigins": [page["Origin"]]}}, "models": {}}
    assert (await (await serve(listed)).get("/logs", page)).status == 200
    launcher = await serve({"apiKeys": KEYS, "models": MODELS})
    assert (
        await launcher.get("/logs", page | bearer("plain-key") | {"Host": "a.example"})
    ).status == 200
    basic = {"Authorization": "Basic " + base64.b64encode(b":plain-key").decode()}
    assert [(await launcher.get("/logs", basic | it)).status for it in ({}, page)] == [200, 403]


def test_secrets_are_masked_in_running_logs_and_errors(launch):
    flags = "--api-key secret-1 --hf-token=secret-2 ${env.MYTOKEN_WORK} ${env.SERVICE_API_KEY_B}"
    flags += " 'Authorization: Bearer secret-5' https://me:secret-6@host -e DB_PASSWORD=secret-7"
    script = "echo failed with $0 $* $OWN_KEY; exit 1"
    models = {
        "fails": {"cmd": f"sh -c '{script}' {flags} ${{PORT}}", "env": ["OWN_KEY=secret-8"]},
        "runs": {"cmd": f"sh -c 'exec {standin('a')['cmd']}' {flags}"},
        "quotes": standin("secret-1", "--status", "500"),
    }
    config = {"models": models, "logToStdout": "both"}
    launcher = launch(config, env={"MYTOKEN_WORK": "secret-3", "SERVICE_API_KEY_B": "secret-4"})
    error = launcher.chat("fails").error
    assert error.count("[REDACTED]") == 8
    launcher.chat("runs")
    shown = [error, launcher.get("/running").text]
    shown.append(launcher.chat("quotes", "/api/chat").text)
    shown += [launcher.get(it).text for it in ("/logs", "/api/metrics/activity")]
    eventually(lambda: "says no" in "".join(shown))
    assert re.findall(r"secret-\d", "".join(shown) + launcher.log) == []


def test_a_server_whose_command_we_build_listens_on_loopback_only(launch, scripted, server):
    models = {"a": {"model": scripted("Hi."), "flags": "-c 512", "env": ["LLAMA_ARG_HOST=0.0.0.0"]}}
    launcher = launch({"models": models, "backend": "cpu", "backends": {"cpu": {"binary": server}}})
    launcher.post("/models/load", {"model": "a"})
    sockets = (each for process in launcher.tree() for each in process.net_connections("tcp"))
    assert {it.laddr.ip for it in sockets if it.status == "LISTEN"} == {"127.0.0.1"}


async def test_a_secret_is_masked_whole_if_it_has_spaces_or_straddles_a_cut(serve):
    key = "0123456789secret-1abcdefgh"
    models = {
        "cut": {"cmd": f"sh -c 'echo {'x' * 378} {key}' --api-key {key} ${{PORT}}"},
        "spaced": standin("spaced", "--api-key", "my secret-2 words"),
        "inner": {"cmd": """sh -c 'echo --api-key "my secret-3 words"' ${PORT}"""},
    }
    launcher = await serve({"models": models})
    errors = [(await launcher.chat(name)).error for name in ("cut", "inner")]
    assert " my " in (await launcher.chat("is my model")).error
    assert (
        all("[REDACTED]" in it for it in errors) and (await launcher.chat("spaced")).status == 200
    )
    shown = (
        *errors,
        (await launcher.get("/running")).text,
        (await launcher.get("/logs/history/upstream")).text,
    )
    assert re.findall(r"secret-\d", "".join(shown) + launcher.log) == []


async def test_with_no_keys_apps_extensions_and_programs_work_but_public_pages_do_not(serve):
    launcher = await serve({"models": MODELS})
    public = {"Host": "llm.example.com"}
    for headers in [
        {"Origin": "https://8.8.8.8"},
        {"Origin": "https://localhost.example.com"},
        {"Origin": "https://funnel.stranger.ts.net", "Host": "box.ours.ts.net"},
        {"Origin": "null"},
        {"Origin": "http://["},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"},
        public | {"Sec-Fetch-Site": "same-origin"},
        public | {"Origin": "http://llm.example.com"},
    ]:
        answers = await launcher.chat("a", headers=headers), await launcher.get("/running", headers)
        assert [it.status for it in answers] == [403, 403], headers
        assert (
            "Access-Control-Allow-Origin"
            not in (await launcher.request("OPTIONS", CHAT, None, headers)).headers
        )
    disguised = {"User-Agent": "curl", "Priority": "u=4", "Accept-Encoding": "gzip, deflate"}
    assert (await launcher.get("/running", public | disguised)).status == 403
    assert "starting" not in launcher.log

    origins = [
        *("http://192.168.1.5:3000", "http://[::1]:3000", "http://100.64.0.7", "file://"),
        *("tauri://localhost", "http://tauri.localhost", "app://obsidian.md"),
        *("chrome-extension://abc", "moz-extension://abc", "vscode-webview://abc"),
    ]
    for headers in [
        *({"Origin": origin, "Sec-Fetch-Site": "cross-site"} for origin in origins),
        {"Origin": "https://chat.ours.ts.net", "Host": "box.ours.ts.net"},
        {"Origin": "null", "User-Agent": "Mozilla/5.0 (like Gecko) Electron/33.0.0"},
        public,
        public | {"Sec-Fetch-Mode": "cors", "Accept-Language": "*", "User-Agent": "node"},
        public | {"HTTP-Referer": "https://opencode.ai/"},
    ]:
        answers = await launcher.chat("a", headers=headers), await launcher.get("/running", headers)
        assert [it.status for it in answers] == [200, 200], headers
    assert (
        await launcher.chat("a", headers={"Referer": "https://some-agent.example"})
    ).status == 200


async def test_a_remembered_password_does_not_serve_a_public_page(serve):
    launcher = await serve({"apiKeys": KEYS, "models": MODELS})
    basic = {"Authorization": "Basic " + base64.b64encode(b":plain-key").decode()}
    basic |= {"Host": "llm.example.com"}
    for origin, status in (("http://llm.example.com", 200), ("http://page.example", 403)):
        assert (await launcher.chat("a", headers=basic | {"Origin": origin})).status == status
