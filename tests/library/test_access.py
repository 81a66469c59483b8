"""Who may change the library, and flags that a build does not have."""

import contextlib
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request

from launcher.errors import ApiError
from launcher.server import locality
from tests.support.harness import Client, eventually, free_port, run

CHANGES = (
    ("POST", "/api/library"),
    ("PATCH", "/api/library/tiny"),
    ("DELETE", "/api/library/tiny"),
    ("POST", "/api/pull"),
    ("POST", "/api/copy"),
    ("DELETE", "/api/delete"),
)


def statuses(client, headers=None):
    """A caller who is let in gets a 400 or a 404, for want of a body or a model."""
    return {client.request(*it, {}, headers).status for it in CHANGES}


def test_with_keys_only_an_admin_may_and_from_anywhere(box, llama):
    keys = ["admin", {"key": "user"}, {"key": "guest", "models": ["a"]}]
    launcher = box(apiKeys=keys, models={"a": llama("Hi."), "hidden": llama("Hi.")})
    assert statuses(launcher) == {401}
    assert statuses(launcher, {"x-api-key": "user"}) == {403}
    assert statuses(launcher, {"x-api-key": "admin", "X-Forwarded-For": "192.0.2.1"}) == {400, 404}
    guest = {"x-api-key": "guest"}
    assert [it["name"] for it in launcher.get("/api/library", guest).json["models"]] == ["a"]
    assert launcher.get("/api/library/hidden", guest).status == 404
    assert "hidden" not in launcher.get("/api/library/hiden", guest).text


def test_without_keys_only_this_machine_itself_may(box):
    listed = {
        "allowedHosts": ["llm.example.com"],
        "cors": {"allowedOrigins": ["https://a.example"]},
    }
    launcher = box(security=listed)
    own_page = {"Origin": launcher.url, "Sec-Fetch-Site": "same-origin"}
    for headers in (None, own_page, {"Host": f"localhost:{launcher.port}"}):
        assert statuses(launcher, headers) == {400, 404}
    for headers in (
        *({it: "192.0.2.1"} for it in ("X-Forwarded-For", "X-Real-IP", "Forwarded", "Via")),
        *({it: "x"} for it in ("CF-Connecting-IP", "Tailscale-User-Login", "X-Forwarded-Proto")),
        *({"Origin": it} for it in ("https://a.example", "http://localhost:3000", "null")),
        *({"Host": it} for it in ("llm.example.com", "localhost:8443", f"box.lan:{launcher.port}")),
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert statuses(launcher, headers) == {403}, headers


@pytest.mark.parametrize("proxy", ["nginx", "haproxy"])
def test_a_proxy_that_adds_no_header_is_still_known(box, needs, tmp_path, proxy):
    needs(shutil.which(proxy), proxy)
    launcher, front, file = box(), Client(free_port()), tmp_path / "proxy.conf"
    if proxy == "nginx":
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        folders = "".join(f"{it}_temp_path {tmp_path};" for it in kinds)
        passing = (
            f"proxy_pass {launcher.url}; proxy_http_version 1.1; proxy_set_header Host $http_host;"
        )
        server = f"server {{ listen 127.0.0.1:{front.port}; location / {{ {passing} }} }}"
        top = f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
        file.write_text(f"{top} http {{ access_log off; {folders} {server} }}")
        command = ["nginx", "-e", "stderr", "-c", file]
    else:
        lines = "mode http", f"bind 127.0.0.1:{front.port}", f"server a 127.0.0.1:{launcher.port}"
        file.write_text("\n  ".join(["listen a", *lines]) + "\n")
        command = ["haproxy", "-q", "-f", file]
    with subprocess.Popen(command) as process:
        try:
            eventually(front.is_up)
            assert statuses(front, {"Host": f"127.0.0.1:{launcher.port}"}) == {403}
        finally:
            process.terminate()


@pytest.mark.parametrize(("peer", "is_let_in"), [("192.0.2.7", False), ("192.0.2.1", True)])
async def test_another_machine_may_not_but_this_ones_own_address_may(peer, is_let_in):
    ends = {"sockname": ("192.0.2.1", 8080), "peername": (peer, 50000)}
    transport = SimpleNamespace(get_extra_info=ends.get)
    request = make_mocked_request("POST", "/", {"Host": "192.0.2.1:8080"}, transport=transport)
    with (
        contextlib.nullcontext() if is_let_in else pytest.raises(ApiError, match="another machine")
    ):
        await locality.require(request)


@pytest.mark.parametrize("style", ["cmd", "flags"])
def test_check_and_reload_catch_a_misspelt_flag(box, scripted, each_server, style):
    model = scripted("Hi.")

    def config(flags):
        keys = {"cmd": f"{each_server} -m {model} --port ${{PORT}} {flags}"}
        keys = keys if style == "cmd" else {"model": model, "flags": flags}
        return {"backends": {"cpu": {"binary": each_server}}, "models": {"m": keys}}

    launcher = box(**config("--ctx-size 512"))
    launcher.write_config(config("--ctx-sise 512"))
    for done in (run("check", "-config", launcher.config_file), launcher.command("reload")):
        assert (
            f"models.m.{style}: {each_server} has no flag --ctx-sise. Did you mean --ctx-size?"
            in done.stderr
        )
        assert done.returncode == 1
    assert launcher.chat("m").said[1] == "Hi."


def test_a_flag_that_was_wrong_before_does_not_block_other_edits(box, llama):
    models = {"old": llama("Hi.", flags="--gone-by-now")}
    launcher = box(models=models)
    launcher.write_config({"models": models | {"new": llama("New.")}})
    done = launcher.command("reload")
    assert (done.returncode, "has no flag --gone-by-now" in done.stderr) == (0, True)
