"""What a real browser lets other web pages do with a launcher that has no keys."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import taps
from tests.support.harness import OFFLINE_BROWSER, standin

# Every name leads to loopback, as a rebound one would.
NAMES = "--host-resolver-rules=MAP * 127.0.0.1"
ATTEMPTS = """async (base) => {
    const body = JSON.stringify({model: "a", messages: [{role: "user", content: "Hi"}]});
    const read = (path, options) => fetch(base + path, options).then((it) => it.ok, () => false);
    const hidden = {mode: "no-cors", referrerPolicy: "no-referrer"};
    await read("/v1/chat/completions", {method: "POST", body, ...hidden});
    await read("/upstream/a/", hidden);
    await read("/props?model=a", {mode: "no-cors"});
    await new Promise((done) => {
        const socket = new WebSocket(base.replace("http", "ws") + "/upstream/a/ws");
        socket.onerror = socket.onopen = done;
    });
    const headers = {"Content-Type": "application/json"};
    return [
        await read("/running", {referrerPolicy: "no-referrer"}),
        await read("/v1/chat/completions", {method: "POST", body, headers}),
    ];
}"""


class Blank(taps.Tap):
    def forward(self, raw):
        self.begin(200, "text/html")
        self.wfile.write(b"<iframe sandbox=allow-scripts srcdoc=''></iframe>")


@pytest.fixture
def page(needs):
    needs(program := shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=[*OFFLINE_BROWSER, NAMES]
        )
        yield browser.new_page()


@pytest.fixture
def site_port():
    with taps.serving(Blank, 0) as site:
        yield site.server_port


def test_a_public_page_can_neither_read_nor_load(launch, page, site_port):
    launcher = launch({"models": {"a": standin("a")}})
    page.goto(f"http://stranger.example:{site_port}/")
    for frame in page.frames:
        for host in ("127.0.0.1", "box.lan"):
            assert frame.evaluate(ATTEMPTS, f"http://{host}:{launcher.port}") == [False, False]

    rebound = f"http://rebound.example:{launcher.port}"
    page.goto(f"{rebound}/health")
    assert page.evaluate(ATTEMPTS, rebound) == [False, False]
    assert len(page.frames) == 1 and "starting" not in launcher.log


def test_local_and_listed_pages_work(launch, page, site_port):
    security = {"allowedHosts": ["llm.example"]}
    launcher = launch({"models": {"a": standin("a")}, "security": security})
    for name in ("localhost", "127.0.0.1", "chat.lan", "nas", "llm.example"):
        page.goto(f"http://{name}:{site_port}/")
        assert page.evaluate(ATTEMPTS, launcher.url) == [True, True], name

    listed = {"cors": {"allowedOrigins": [f"http://friend.example:{site_port}"]}}
    launcher.reload({"models": {"a": standin("a")}, "security": listed})
    page.goto(f"http://friend.example:{site_port}/")
    assert page.evaluate(ATTEMPTS, launcher.url) == [True, True]


def test_an_address_that_is_typed_over_plain_http_loads_its_model_after_a_click(launch, page):
    launcher = launch({"models": {"a": standin("a")}})
    page.goto(f"http://box.lan:{launcher.port}/upstream/a/")
    assert launcher.running() == {}
    page.get_by_text("Continue").click()
    expect(page.locator("body")).to_contain_text('"name": "a"')
