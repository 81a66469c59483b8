"""The dashboard in a real browser. `visit` is asked for after `launch`, so that it ends first."""

import base64
import contextlib
import json
import sqlite3
import subprocess

from playwright.sync_api import expect

from tests.support import taps
from tests.support.conversations import CALL_PIECES, IMAGE, PEEK, THOUGHT_PIECES, user
from tests.support.harness import finish, standin

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def go(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def test_load_chat_see_a_repair_and_unload(launch, llama, visit):
    launcher = launch(
        {"models": {"a": llama("**Hello**", " there.", template="alternating", ttl=300)}}
    )
    page = visit(launcher.url, permissions=["clipboard-read", "clipboard-write"])
    card = page.get_by_role("article", name="a")
    page.get_by_role("button", name="Load a", exact=True).press("Enter")
    expect(card).to_contain_text("Unloads in")
    expect(page.get_by_role("button", name="Unload a", exact=True)).to_be_focused()
    card.get_by_text("Its template mishandles").click()
    expect(card.get_by_text("Repaired by merge-turns").first).to_be_visible()

    go(page, "Playground")
    expect(page.get_by_label("Model")).to_have_value("a")
    say(page, "Hi")
    expect(page.locator(".said strong")).to_have_text("Hello")

    launcher.chat("a", messages=[user("It's one"), user("Two")])
    go(page, "Activity")
    page.get_by_role("link", name="#2").click()
    diff = page.locator("details", has_text="merge-turns")
    expect(diff.locator(".added")).to_contain_text(["It's one\\n\\nTwo"])
    expect(page.locator("section", has_text="The reply")).to_contain_text("there.")
    page.get_by_role("button", name="Copy as curl").click()
    command = page.evaluate("navigator.clipboard.readText()")
    assert b"there." in subprocess.run(["sh", "-c", command], capture_output=True).stdout

    go(page, "Timeline")
    expect(page.get_by_role("group", name="a: 1 loads")).to_be_visible()
    expect(page.get_by_role("img", name="Token speed")).to_be_visible()
    go(page, "Models")
    page.get_by_role("button", name="Unload a", exact=True).click()
    expect(page.get_by_role("button", name="Load a", exact=True)).to_be_visible()
    assert launcher.running() == {}


def test_markup_in_a_reply_a_log_line_and_a_name_stays_text(launch, llama, visit):
    reply = MARKUP, " [a](javascript:alert(3))", " ![b](http://127.0.0.1:1/b.png)"
    launcher = launch({"models": {MARKUP: llama(*reply, description=MARKUP)}})
    page = visit(launcher.url)
    launcher.chat(MARKUP)
    for name in ("Models", "Activity", "Timeline", "Logs", "Playground"):
        go(page, name)
        if name == "Playground":
            expect(page.get_by_label("Model")).to_have_value(MARKUP)
            say(page, "Hi")
            expect(page.locator(".turn").last).to_contain_text(
                f"{MARKUP} [a](javascript:alert(3)) b"
            )
        expect(
            page.locator("main :is(h2, td, span, pre, .turn)", has_text=MARKUP).first
        ).to_be_visible()
        assert page.locator("main :is(img, script, [href^=javascript])").count() == 0
    refused = page.evaluate(
        "() => { try { document.body.innerHTML = 'x' } catch (it) { return it.name } }"
    )
    assert refused == "TypeError"
    page.errors.clear()  # of that last step


def test_the_playground_shows_reasoning_calls_and_images(launch, llama, visit, tmp_path):
    launcher = launch({"models": {"a": llama(*THOUGHT_PIECES, *CALL_PIECES)}})
    page = visit(launcher.url)
    go(page, "Playground")
    expect(page.get_by_label("Model")).to_have_value("a")
    page.get_by_text("System prompt and tools").click()
    page.get_by_label("Tools, as JSON").fill(json.dumps([PEEK]))
    (tmp_path / "a.png").write_bytes(base64.b64decode(IMAGE["image_url"]["url"].partition(",")[2]))
    page.get_by_label("Attach images").set_input_files(tmp_path / "a.png")
    say(page, "Look")
    expect(page.locator(".turn").last).to_contain_text("ReasoningHmm.Let me look.Calls peek")
    expect(page.get_by_label("Message")).to_have_attribute("placeholder", "Type the result of peek")
    say(page, "Its contents")
    expect(page.get_by_text("Calls peek")).to_have_count(2)
    assert "Its contents" in launcher.prompt("a")
    assert "unsupported-media" in launcher.rows()[0]["metadata"]["fixups"]


def test_a_failed_start_a_profile_a_cancel_and_a_models_log(launch, visit):
    models = {"a": standin("a"), "bad": {"cmd": "sh -c 'echo no such weights; exit 1' ${PORT}"}}
    launcher = launch({"models": models, "profiles": {"work": {"pins": {"x": "a"}}}})
    page = visit(launcher.url)
    launcher.chat("bad")
    expect(page.get_by_role("article", name="bad")).to_contain_text("no such weights")
    with page.expect_response("**/api/profiles/active"):
        page.get_by_label("Profile").select_option("work")
    running = launcher.begin_chat("x", pause=60)
    go(page, "Activity")
    page.get_by_role("button", name="Cancel").click()
    assert finish(running.getresponse()).status == 499
    launcher.chat("a")
    page.get_by_label("Only failures").check()
    expect(page.locator("tbody tr")).to_have_count(2)

    go(page, "Logs")
    page.get_by_label("Source").select_option("a")
    expect(page.get_by_role("log")).to_contain_text("started with")
    page.get_by_label("Filter").fill("nothing like it")
    expect(page.get_by_role("log")).to_have_text("No line matches.")
    assert '"GET /api/profiles' not in launcher.log


class UnderAPath(taps.Tap):
    def forward(self, raw):
        assert self.path.startswith("/box/")
        link = self.server.behind.send(self.command, self.path[4:], raw, dict(self.headers))
        with contextlib.closing(link), contextlib.suppress(OSError):
            response = link.getresponse()
            self.send_response(response.status)
            for name in ("Content-Type", "Location", "Set-Cookie", "Content-Security-Policy"):
                if name in response.headers:
                    self.send_header(name, response.headers[name])
            self.end_headers()
            while data := response.read1():
                self.wfile.write(data)


def test_it_works_with_a_key_under_a_sub_path_and_reconnects_after_a_restart(launch, visit):
    config = {"apiKeys": ["a-key"], "models": {"a": standin("a")}}
    launcher = launch(config)
    with taps.serving(UnderAPath, launcher.port) as proxy:
        page = visit(f"{proxy.url}/box", key="a-key")
        page.get_by_role("button", name="Load a", exact=True).click()
        expect(page.get_by_role("article")).to_contain_text("ready")
        assert page.errors == []
        launcher.stop()
        expect(page.get_by_role("status")).to_contain_text("cannot be reached")
        launch(config | {"models": {"b": standin("b")}}, port=launcher.port)
        expect(page.get_by_role("button", name="Load b")).to_be_visible()
        expect(page.get_by_role("status")).to_be_hidden()
        page.close()
        page.errors.clear()  # of the connections that were refused meanwhile


def test_a_hundred_thousand_rows_are_fetched_and_drawn_a_page_at_a_time(launch, visit, tmp_path):
    launcher = launch({"models": {}, "store": {"path": str(tmp_path / "rows")}})
    with contextlib.closing(sqlite3.connect(tmp_path / "rows")) as db, db:
        rows = ((number, "old") for number in range(100_000))
        db.executemany("INSERT INTO activity (ts_created, model_id) VALUES (?, ?)", rows)
    page = visit(launcher.url, viewport={"width": 375, "height": 700}, locale="en")
    go(page, "Activity")
    page.get_by_role("button", name="Oldest").click()
    expect(page.get_by_text("Page 4,000 of 4,000")).to_be_visible()
    assert page.locator("tbody tr").count() == 25
    assert page.evaluate("document.documentElement.scrollWidth") == 375
