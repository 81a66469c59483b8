"""The Models page and the pages under it, in a real browser."""

import os
import re
import signal
import threading

from playwright.sync_api import expect

from tests.support.harness import eventually, free_port, run, standin
from tests.ui.test_dashboard import go
from tests.ui.test_shell import button

PHONE = {"width": 375, "height": 700}


def card(page, name):
    return page.get_by_role("article", name=name, exact=True)


def test_the_loaded_model_and_its_memory_come_first_and_the_filter_finds_the_rest(launch, visit):
    models = {f"filler-{number:02}": standin("a") for number in range(55)} | {
        "zeta": standin("z", "--holds", "200"),
        "slow": standin("s", "--slow-start", "99"),
        "coder": standin("c", aliases=["gpt-4o"], description="Writes Rust well"),
        "embed": standin("e"),
        "tiny": standin("t"),
    }
    selectors = {"fallback": {"strategy": "pin", "targets": ["tiny"]}}
    groups = {"helpers": {"members": ["embed"]}}
    launcher = launch({"models": models, "groups": groups, "selectors": selectors})
    launcher.chat("zeta")
    page = visit(launcher.url, viewport=PHONE)
    expect(card(page, "zeta").get_by_text(re.compile(r"2\d\d MiB of RAM"))).to_be_in_viewport()
    expect(page.get_by_role("meter", name="RAM")).to_be_in_viewport()
    assert page.get_by_role("meter", name="RAM").get_by_title("zeta").bounding_box()["width"] > 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    found = page.get_by_role("region", name="Not loaded").get_by_role("link")
    for query, model in {
        "GPT-4": "coder",
        "helpers": "embed",
        "fallback": "tiny",
        "well  rust": "coder",
        "filler-07 ": "filler-07",
    }.items():
        page.get_by_label("Filter").fill(query)
        expect(found).to_have_text([model])
    page.reload()
    expect(found).to_have_text(["filler-07"])
    page.get_by_label("Filter").fill("")

    requests = [launcher.begin_chat("slow")]
    expect(card(page, "slow")).to_contain_text("Loading for")
    requests += [launcher.begin_chat("tiny"), launcher.begin_chat("tiny")]
    expect(page.get_by_role("region", name="Waiting")).to_contain_text("2 requests waiting")
    expect(page.get_by_text("3 requests waiting")).to_be_visible()
    for request in requests:
        request.close()


def test_each_fault_looks_like_what_it_is_and_goes_when_it_is_mended(
    launch, llama, visit, tmp_path
):
    models = {
        "lost": llama("Hi."),
        "bad": {"cmd": "sh -c 'echo no such weights; exit 1' ${PORT}"},
        "frail": standin("frail"),
        "remote": {"model": "a.gguf", "backend": "own"},
    }
    backends = {"own": {"binary": str(tmp_path / "no-server")}}
    launcher = launch({"models": models, "backends": backends})
    page = visit(launcher.url)
    expect(card(page, "remote")).to_contain_text("no backend")
    (weights,) = tmp_path.glob("*.gguf")
    weights.rename(away := tmp_path / "away")
    expect(card(page, "lost")).to_contain_text(re.compile("missing file.*does not exist"))
    away.rename(weights)
    expect(card(page, "lost")).to_have_count(0)

    button(page, "Load bad").click()
    expect(card(page, "bad")).to_contain_text(re.compile("failed to start.*no such weights"))
    page.errors.clear()  # of that 500
    launcher.chat("frail")
    servers = (it for it in launcher.tree() if "frail" in it.cmdline() and not it.children())
    os.kill(next(servers).pid, signal.SIGKILL)
    expect(card(page, "frail")).to_contain_text("crashed")
    expect(page.get_by_text("3 broken")).to_be_visible()
    expect(page.locator("#notice")).to_be_hidden()

    launcher.reload({"models": models | {"bad": standin("mended")}, "backends": backends})
    expect(page.get_by_role("row", name="bad")).to_be_visible()
    expect(page.get_by_text("no such weights")).to_have_count(0)
    expect(card(page, "frail")).to_contain_text("crashed")
    failures = {it["id"]: it["failure"] for it in launcher.get("/api/status?all").json["models"]}
    assert failures["frail"] and not failures["bad"]
    button(page, "Load frail").click()
    expect(card(page, "frail")).to_contain_text("ready")
    button(page, "Unload frail").click()
    expect(page.get_by_role("row", name="frail")).to_be_visible()


def test_a_dead_peer_looks_dead_and_a_live_one_gets_no_request(launch, visit):
    other = launch(far := {"models": {"far": standin("far")}})
    peers = {
        "desk": {
            "proxy": other.url,
            "models": ["far"],
            "checkInterval": 0.2,
            "checkEndpoint": "/up",
        },
        "asleep": {"proxy": f"http://127.0.0.1:{free_port()}", "models": ["x"], "checkInterval": 0},
    }
    page = visit(launch({"models": {}, "peers": peers}).url)
    expect(card(page, "Peer desk")).to_contain_text(re.compile("reachable.*desk/far"))
    assert "/up" not in other.log
    other.stop()
    expect(card(page, "Peer desk")).to_contain_text(re.compile("down.*takes no connection"))
    expect(page.get_by_text("1 peer down")).to_be_visible()
    expect(card(page, "Peer asleep")).to_contain_text("not checked")
    button(page, "Check asleep").click()
    expect(card(page, "Peer asleep")).to_contain_text("down")
    launch(far, port=other.port)
    expect(card(page, "Peer desk")).to_contain_text("reachable")
    page.close()


def test_pins_show_load_starts_what_it_names_and_a_failed_switch_is_undone(launch, visit):
    models = {name: standin(name) for name in ("big", "small", "off")}
    profiles = {"travel": {"pins": {"big": "small", "off": None}}, "home": {"pins": {"x": "big"}}}
    launcher = launch({"models": models, "profiles": profiles})
    page = visit(launcher.url)
    page.get_by_label("Profile").select_option("travel")
    pins = page.get_by_role("group", name="Pins").get_by_role("listitem")
    expect(pins).to_have_text(["big → small", "off is disabled"])
    expect(page.get_by_role("row", name="big")).to_contain_text("sends its requests to small")
    button(page, "Load big").click()
    expect(card(page, "big")).to_contain_text("ready")
    assert launcher.running() == {"big": "ready"}

    # A profile can go between the menu's drawing and the choice.
    gone = '{"name": "gone"}'
    page.route("**/api/profiles/active", lambda route: route.continue_(post_data=gone))
    page.get_by_label("Profile").select_option("home")
    expect(page.locator("#notice")).to_have_text("profile not found")
    expect(page.get_by_label("Profile")).to_have_value("travel")
    page.errors.clear()  # of that 404
    launcher.reload({"models": models})
    expect(page.locator("#notice")).to_be_hidden()
    expect(pins).to_have_count(0)


def test_a_model_is_pulled_changed_and_removed(box, hub, visit):
    launcher = box(models={"own": standin("own")})
    page, may_finish = visit(launcher.url), threading.Event()
    hub.before_piece = lambda share: share < 0.5 or may_finish.wait(60)

    def pull(source):
        button(page, "Pull a model").click()
        page.get_by_label("On Hugging Face").fill(source)
        button(page, "Pull").click()
        return card(page, f"Pull of {source}")

    expect(pull("org/none")).to_contain_text("failed")
    button(page, "Dismiss").click()
    expect(pull("org/tiny-GGUF")).to_contain_text(re.compile(r"\d MiB of \d"))
    button(page, "Stop").click()
    expect(page.get_by_role("region", name="Pulls")).to_have_count(0)
    progress = pull("org/tiny-GGUF").get_by_role("progressbar")
    expect(progress).to_have_attribute("max", str(len(hub.weights)))
    go(page, "Playground")
    page.reload()
    go(page, "Models")
    expect(progress).to_be_visible()
    may_finish.set()
    card(page, "Pull of org/tiny-GGUF").get_by_role("link", name="tiny").click()

    expect(page.get_by_label("Context")).to_have_value("auto")
    page.get_by_label("Flags").fill("--log-file x")
    button(page, "Save").click()
    expect(page.get_by_text("--log-file is not among the flags")).to_be_visible()
    page.errors.clear()  # of that 400
    page.get_by_label("Flags").fill("--temp 0.5")
    page.get_by_label("Context").fill("2k")
    page.get_by_label("Backend").select_option("cpu")
    button(page, "Save").click()
    expect(page.locator("pre")).to_contain_text("--temp 0.5")
    settings = launcher.shown("tiny")["settings"]
    assert settings == {"context": 2048, "flags": "--temp 0.5", "backend": "cpu"}
    button(page, "Load tiny").click()
    expect(card(page, "tiny")).to_contain_text(re.compile("ready.*on CPU"))

    button(page, "Remove…").click()
    expect(page.get_by_role("region", name="Removal")).to_contain_text(
        re.compile(r"This frees \d+ MiB.*Deletes tiny-Q4_K_M.gguf")
    )
    assert "tiny" in launcher.library()
    button(page, "Remove now").click()
    expect(page.get_by_role("heading", name="Models")).to_be_visible()
    eventually(lambda: not [*hub.cache.rglob("*.gguf")])
    expect(page.get_by_role("main").get_by_role("link")).to_have_text(["Connect a client", "own"])
    page.get_by_role("link", name="own").click()
    expect(page.get_by_text(f"is in your config, at {launcher.config_file}")).to_be_visible()
    expect(button(page, "Save")).to_have_count(0)


def test_a_failed_download_shows_until_the_model_loads(box, hub, visit):
    launcher = box(models={"late": {"hf": "org/late-GGUF", "flags": "-c 512"}})
    launcher.chat("late")
    page = visit(launcher.url)
    expect(card(page, "late")).to_contain_text(re.compile("download failed.*org/late-GGUF"))
    hub.repositories["org/late-GGUF"] = hub.repositories["org/tiny-GGUF"]
    button(page, "Load late").click()
    expect(card(page, "late")).to_contain_text("ready")
    expect(page.get_by_text("download failed")).to_have_count(0)


def test_restoring_a_found_models_defaults_keeps_its_file(box, hub, visit, tmp_path):
    (folder := tmp_path / "models").mkdir()
    (file := folder / "near.gguf").write_bytes(hub.weights)
    launcher = box(modelDirs=[str(folder)])
    page = visit(launcher.url)
    page.get_by_role("link", name="near").click()
    page.get_by_label("Context").fill("2k")
    button(page, "Save").click()
    button(page, "Restore its defaults…").click()
    expect(page.get_by_text("This frees no space.")).to_be_visible()
    button(page, "Restore its defaults now").click()
    expect(page.get_by_text("The launcher did not download this model.")).to_be_visible()
    expect(page.get_by_label("Context")).to_have_value("auto")
    assert (launcher.shown("near")["origin"], file.read_bytes()) == ("found", hub.weights)


def test_behind_a_proxy_with_no_keys_the_page_says_why_it_cannot_pull(launch, visit):
    page = visit(launch({"models": {}}).url, extra_http_headers={"X-Forwarded-For": "10.0.0.2"})
    button(page, "Pull a model").click()
    expect(page.get_by_role("alert")).to_contain_text("came through a proxy")
    expect(button(page, "Pull")).to_be_disabled()


def test_a_clients_settings_are_those_of_connect_without_the_key(launch, visit):
    models = {
        "a": standin("a", capabilities={"context": 8192}),
        "b": standin("b", capabilities={"context": 65536}),
        "embed": standin("e", kind="embedding"),
    }
    launcher = launch({"apiKeys": ["the-real-key"], "models": models})
    clipboard = ["clipboard-read", "clipboard-write"]
    page = visit(launcher.url, key="the-real-key", permissions=clipboard)
    page.get_by_role("link", name="Connect a client").click()
    expect(page.get_by_label("Model").get_by_role("option")).to_have_text(["a", "b"])
    expect(page.get_by_label("Model")).to_have_value("b")
    page.get_by_label("Client").select_option("pi")
    page.get_by_label("Model").select_option("a")
    page.reload()
    expect(page.get_by_text("8192 tokens is too small for pi")).to_be_visible()
    page.get_by_role("region", name="Put this in").get_by_role("button").click()
    expect(button(page, "Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    env = {"LLAMA_LAUNCHER_API_KEY": "the-real-key"}
    printed = run("connect", "pi", "a", "-url", launcher.url, env=env).stdout
    assert "YOUR_API_KEY" in copied and copied.replace("YOUR_API_KEY", "the-real-key") in printed
    assert "the-real-key" not in page.content()
