"""The dashboard while things change under it, and with requests that are out of the ordinary."""

import base64
import re
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from launcher.server.api.diffs import _diff
from tests.support.conversations import user
from tests.support.harness import CHAT, standin
from tests.ui.test_dashboard import go, say

HIDE = """(hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def streaming(**fields):
    """A stand-in whose replies have that shape, whoever asks."""
    return standin("word", filters={"setParams": fields})


def test_a_redraw_spoils_neither_a_click_nor_a_scroll(launch, visit):
    launcher = launch({"models": {"a": standin("a")}})
    launcher.chat("a")
    page = visit(launcher.url, viewport={"width": 375, "height": 700})
    go(page, "Activity")
    history = page.locator(".scroller", has_text="Dialect")
    history.evaluate("(it) => { it.scrollLeft = 150 }")
    running = launcher.begin_chat("a", stream=True, chunks=600, pause=0.05)
    page.get_by_role("button", name="Cancel").click(delay=1200)
    expect(page.get_by_role("link", name="#2")).to_be_visible()
    assert launcher.rows()[0]["resp_status_code"] == 499
    assert history.evaluate("(it) => it.scrollLeft") == 150
    running.close()


def test_hidden_tabs_and_slow_loads_leave_connections_free(launch, visit):
    launcher = launch({"models": {name: standin(name, "--slow-start", "99") for name in "abcdefg"}})
    page = visit(launcher.url)
    for _ in range(3):
        tab = page.context.new_page()
        tab.goto(f"{launcher.url}/ui/#/logs", timeout=10_000)
        expect(tab.get_by_role("log")).to_contain_text("listening")
        tab.evaluate(HIDE, True)
    for name in "abcdefg":
        page.get_by_role("button", name=f"Load {name}", exact=True).click()
    expect(page.get_by_role("article", name="g")).to_contain_text("queued")
    page.get_by_role("button", name="Unload all").click()
    expect(page.get_by_role("button", name=re.compile("^Load"))).to_have_count(7)
    launcher.get("/meanwhile")
    tab.evaluate(HIDE, False)
    expect(tab.get_by_role("log")).to_contain_text("/meanwhile")
    page.errors.clear()  # of a load that the unload overtook


def test_a_limited_key_is_offered_only_what_it_may_do(launch, visit):
    keys = [{"key": "a-guests-key", "admin": False, "models": ["a"]}]
    launcher = launch({"apiKeys": keys, "models": {"a": standin("a"), "b": standin("b")}})
    page = visit(launcher.url, http_credentials={"username": "", "password": "a-guests-key"})
    page.get_by_role("button", name="Load a", exact=True).click()
    expect(page.get_by_role("article")).to_contain_text("ready")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Models", "Playground"]
    )
    expect(page.get_by_role("button")).to_have_text(["Change key", "Theme"])
    expect(page.get_by_role("status")).to_be_hidden()
    launcher.stop()
    expect(page.get_by_role("status")).to_contain_text("cannot be reached")
    page.close()
    page.errors.clear()  # of the refusals


def test_pages_recover_when_what_they_show_is_gone(launch, visit):
    launcher = launch({"models": {"a": standin("a"), "b": standin("b")}})
    for _ in range(26):
        launcher.chat("a")
    page = visit(launcher.url)
    go(page, "Logs")
    page.get_by_label("Source").select_option("a")
    expect(page.get_by_role("log")).to_contain_text("started with")
    launcher.reload(config := {"models": {"b": standin("b")}})
    page.reload()
    expect(page.get_by_role("log")).to_contain_text("started with")
    go(page, "Activity")
    page.get_by_role("button", name="Older").click()
    expect(page.get_by_text("Page 2 of 2")).to_be_visible()
    launcher.stop()
    launch(config | {"history": False}, port=launcher.port).chat("b")
    expect(page.get_by_role("row", name="#1 b 200")).to_be_visible()
    page.errors.clear()  # of the connections that were refused meanwhile


def test_models_can_be_filtered_and_a_peers_are_listed(launch, visit):
    other = launch({"models": {"far": standin("far")}})
    name = "org/a \"b\" 'c' é?#%"
    models = {name: standin("a"), "plain": standin("b")}
    launcher = launch({"models": models, "peers": {"p": {"proxy": other.url, "models": ["far"]}}})
    page = visit(launcher.url)
    expect(page.get_by_text("p/far")).to_be_visible()
    page.get_by_label("Filter").fill("ORG")
    expect(page.get_by_role("row").get_by_role("link")).to_have_text([name])
    page.get_by_role("button", name=f"Load {name}", exact=True).click()
    expect(page.get_by_role("article")).to_contain_text("ready")
    go(page, "Logs")
    page.get_by_label("Source").select_option(name)
    expect(page.get_by_role("log")).to_contain_text("started with")


def test_the_playground_starts_on_the_loaded_model_and_follows_a_long_reply(launch, visit):
    launcher = launch({"models": {"a": standin("a"), "b": streaming(chunks=2000, size=1)}})
    launcher.chat("b")
    page = visit(launcher.url, viewport={"width": 375, "height": 700})
    go(page, "Playground")
    expect(page.get_by_label("Model")).to_have_value("b")
    say(page, "Hi")
    expect(page.locator(".said").last).to_have_text("word " * 2000)
    expect(page.get_by_role("button", name="Raw")).to_be_in_viewport()


def test_odd_markdown_loses_nothing(launch, visit):
    page = visit(launch({"models": {}}).url)
    shown = {
        "a &lt; b &amp;&amp; `&lt;`": "a &lt; b &amp;&amp; &lt;",
        "![](http://127.0.0.1:1/a.png)": "http://127.0.0.1:1/a.png",
        "[a][1]\n\n[1]: http://127.0.0.1:1/": "[a][1][1]: http://127.0.0.1:1/",
        "- [x] done": "- [x] done",
        ">" * 9000: ">" * 9000,
    }
    render = """async (texts) => {
        const [{ h }, { markdown }] = [await import("./dom.js"), await import("./markdown.js")];
        return texts.map((text) => h("div", {}, markdown(text)).textContent);
    }"""
    assert page.evaluate(render, [*shown]) == [*shown.values()]


FORM = (
    b'--x\r\nContent-Disposition: form-data; name="model"\r\n\r\na\r\n'
    b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\n\x00\xff\xfe\r\n--x--\r\n'
)


@pytest.mark.parametrize(
    ("path", "kind", "body"),
    [
        ("/v1/audio/transcriptions", "multipart/form-data; boundary=x", FORM),
        ("/upstream/a/completion", "application/json", b'{"seed": 12345678901234567890}'),
    ],
    ids=["form", "upstream"],
)
def test_curl_sends_the_same_bytes_to_the_same_model(launch, visit, path, kind, body):
    launcher = launch({"models": {"a": standin("a")}})
    launcher.post(path, body, {"Content-Type": kind})
    page = visit(launcher.url, permissions=["clipboard-read", "clipboard-write"])
    page.goto(f"{launcher.url}/ui/#/activity/1")
    page.get_by_role("button", name="Copy as curl").click()
    command = page.evaluate("navigator.clipboard.readText()")
    subprocess.run(["sh", "-c", command], capture_output=True, check=True)
    assert base64.b64decode(launcher.get("/api/captures/2").json["req_body"]) == body
    if body is not FORM:
        expect(page.locator("section", has_text="The model got")).to_contain_text("34567890\n")


def test_the_inspector_joins_a_stream_and_tells_what_never_arrived(launch, llama, visit):
    launcher = launch({"models": {"a": llama("One", " two."), "bad": {"cmd": "false ${PORT}"}}})
    launcher.chat("bad")
    for path in (CHAT, "/v1/messages", "/api/chat"):
        launcher.chat("a", path, stream=True, max_tokens=9)
    launcher.post("/v1/responses", {"model": "a", "input": "Hi", "stream": True})
    page = visit(launcher.url)
    page.goto(f"{launcher.url}/ui/#/activity/1")
    expect(page.get_by_text("Nothing was sent to the model")).to_be_visible()
    for row in range(2, 6):
        page.goto(f"{launcher.url}/ui/#/activity/{row}")
        expect(page.get_by_role("heading", name=f"Request #{row}")).to_be_visible()
        expect(page.locator(".turns pre").last).to_have_text("One two.")
        expect(page.get_by_text("other changes")).to_have_count(0)


def test_diffs_show_every_filter_and_a_small_change_but_no_secret(launch, llama):
    key = {"x-api-key": "the-secret-key"}
    model = llama("Hi.", template="alternating", filters={"setParams": {"user": "the-secret-key"}})
    launcher = launch({"apiKeys": [*key.values()], "models": {"a": model}})
    long = "".join(f"Line {number}.\n" for number in range(500))
    launcher.chat("a", "/api/chat", key, messages=[user(long), user("Two")], stream=False)
    changes = launcher.get("/api/captures/1/changes", key).json
    diffs = {step["name"]: "\n".join(step["diff"]) for step in changes["steps"]}
    assert [*diffs] == ["translation", "filters", "merge-turns", "streaming"]
    assert "Two" in diffs["merge-turns"]
    assert len(diffs["merge-turns"]) < 500
    assert "the-secret-key" not in f"{diffs} {base64.b64decode(changes['sent_body'])}"


@given(*[st.lists(st.sampled_from("aabbcdefghij"), max_size=90)] * 2)
def test_a_diff_turns_one_side_into_the_other(old, new):
    made, at = [], 0
    for line in _diff(old, new):
        if line[0] == "@":
            start = int(line[4:].partition(",")[0]) - 1
            made, at = made + old[at:start], start
            continue
        if line[0] != "+":
            assert old[at] == line[1:]
            at += 1
        if line[0] != "-":
            made.append(line[1:])
    assert made + old[at:] == new


def test_a_diff_of_a_long_conversation_is_quick_and_small():
    turns = [[f"id {turn}", *(f"line {turn % 20} {n}" for n in range(80))] for turn in range(700)]
    old, new = ([line for turn in turns for line in (role, *turn)] for role in ("tool", "user"))
    began = time.process_time()
    assert sum(line[0] in "+-" for line in _diff(old, new)) == 2 * len(turns)
    assert time.process_time() - began < 3


def test_metrics_count_cached_tokens_once_and_no_failure_as_a_wait_or_a_token(launch):
    launcher = launch({"models": {"a": standin("a"), "b": standin("b", "--status", "500")}})
    usage = {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 90}}
    launcher.chat("a", reply={"usage": usage})
    launcher.chat("a", "/api/chat", messages=7)
    launcher.chat("b", stream=True)
    text = launcher.get("/metrics").text
    assert 'tokens_total{kind="input",model="a"} 10.0' in text
    assert 'queue_seconds_count{model="a"} 1.0' in text
    assert 'crashes_total{model="a"} 0.0' in text
    assert 'first_token_seconds_count{model="b"}' not in text
