"""What every page of the dashboard shares: signing in, notices, staleness and double presses."""

import contextlib
import re
import signal

from playwright.sync_api import expect

from tests.support.harness import standin
from tests.ui.test_dashboard import go

OWNER = {"key": "the-owners-kéy", "name": "laptop", "admin": True}
GUEST = {"key": "the-guests-key", "name": "phone", "models": ["a"]}
TOKEN = "X-Llama-Launcher-Token"
STALE = re.compile("grayscale")
MOVE_CANCEL_TO = """([x, y]) => {
    const [sheet, place] = [new CSSStyleSheet(), `left: ${x - 20}px; top: ${y - 10}px`];
    sheet.replaceSync(`[aria-label="Cancel a"] { position: fixed; ${place} }`);
    document.adoptedStyleSheets = [sheet];
}"""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_signing_in_and_out_leaves_the_key_nowhere(launch, visit):
    config = {"apiKeys": [OWNER, GUEST], "models": {"a": standin("a")}}
    launcher = launch(config)
    page, challenges = visit(launcher.url), []
    page.on("response", lambda it: challenges.append(it.headers.get("www-authenticate")))
    page.goto(f"{launcher.url}/ui/#/logs")
    page.get_by_label("API key").fill("a-wrong-key")
    page.get_by_label("API key").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not one of this launcher's keys")
    page.errors.clear()  # of that refusal
    page.get_by_label("API key").fill(OWNER["key"])
    page.get_by_label("API key").press("Enter")
    expect(page.get_by_role("heading", name="Logs")).to_be_visible()
    page.reload()
    expect(page.get_by_role("banner")).to_contain_text("laptop")

    (cookie,), (token,) = page.context.cookies(), page.evaluate("Object.values(localStorage)")
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    everywhere = f"{cookie} {token} {page.url} {page.content()} {launcher.log}"
    assert OWNER["key"] not in everywhere and OWNER["key"].encode().hex() not in everywhere
    halves = {"Cookie": f"{cookie['name']}={cookie['value']}"}, {TOKEN: token}
    assert [launcher.post("/api/reload", None, it).status for it in halves] == [401, 401]
    echo = launcher.chat("a", headers=halves[0] | halves[1])
    assert echo.status == 200 and "content-length" in echo.text.lower()
    assert token not in echo.text and cookie["value"] not in echo.text

    other_tab = page.context.new_page()
    other_tab.goto(f"{launcher.url}/ui/")
    expect(other_tab.get_by_role("article", name="a")).to_be_visible()
    button(page, "Sign out").click()
    for tab in (page, other_tab):
        expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
    assert (page.context.cookies(), page.evaluate("localStorage.length")) == ([], 0)

    page.get_by_label("API key").fill(GUEST["key"])
    page.get_by_label("API key").press("Enter")
    expect(other_tab.get_by_role("banner")).to_contain_text("phone")
    launcher.reload(config | {"apiKeys": [OWNER]})
    expect(page.get_by_role("alert")).to_contain_text("no longer accepted")
    assert not any(challenges)
    page.errors.clear()  # of the revoked key's requests


def test_a_limited_key_is_told_what_it_may_not_see(launch, visit):
    models = {"a": standin("a"), "b": standin("b")}
    launcher = launch({"apiKeys": [OWNER, GUEST], "models": models})
    page = visit(launcher.url, http_credentials={"username": "", "password": GUEST["key"]})
    expect(page.get_by_text("You see only the models that this key may use")).to_be_visible()
    for address in ("activity", "activity/1", "timeline", "logs"):
        page.goto(f"{launcher.url}/ui/#/{address}")
        expect(page.get_by_role("heading")).to_have_text(address.partition("/")[0].title())
        expect(page.get_by_role("main")).to_contain_text("The key “phone” may not see")

    # The browser goes on sending its password, and the sign-in outranks it.
    button(page, "Use another key").click()
    page.get_by_label("API key").fill(OWNER["key"])
    page.get_by_label("API key").press("Enter")
    expect(button(page, "Load b")).to_be_visible()
    expect(page.get_by_role("banner")).to_contain_text("laptop")


def test_every_page_looks_stale_while_the_launcher_is_silent_or_gone(launch, visit):
    launcher = launch(config := {"models": {"a": standin("a")}})
    page = visit(launcher.url)
    expect(button(page, "Load a")).to_be_visible()
    go(page, "Playground")  # It asks for nothing by itself.
    with contextlib.ExitStack() as stack:
        launcher.process.send_signal(signal.SIGSTOP)
        stack.callback(launcher.process.send_signal, signal.SIGCONT)
        expect(page.locator("main")).to_have_css("filter", STALE)
    expect(page.locator("main")).to_have_css("filter", "none")

    go(page, "Models")
    expect(button(page, "Load a")).to_be_visible()
    launcher.stop()
    button(page, "Unload all").click()
    for name in ("Activity", "Timeline", "Logs", "Playground", "Models"):
        go(page, name)
        expect(page.locator("#notice")).to_contain_text("cannot be reached. What you see is from")
        expect(page.locator("main")).to_have_css("filter", STALE)
    launch(config, port=launcher.port)
    expect(page.locator("#notice")).to_be_hidden()
    expect(page.locator("main")).to_have_css("filter", "none")
    page.close()
    page.errors.clear()  # of the connections that were refused meanwhile


def test_a_refused_reload_shows_until_a_good_one_whoever_asked(launch, visit):
    good = {"models": {"a": standin("a")}}
    launcher = launch(good)
    page = visit(launcher.url)
    refusal = page.get_by_role("region", name="Refused reload")
    launcher.write_config(good | {"defaultModel": "by-the-button"})
    button(page, "Reload").click()
    expect(refusal).to_contain_text("by-the-button")
    page.errors.clear()  # of that 400
    launcher.reload(good | {"defaultModel": "by-a-signal"})
    go(page, "Playground")
    page.reload()
    expect(refusal).to_contain_text("by-a-signal")
    go(page, "Models")
    launcher.write_config({"models": {"b": standin("b")}})
    button(page, "Reload").click()
    expect(button(page, "Load b")).to_be_visible()
    expect(refusal).to_be_hidden()
    expect(page.get_by_text("Reloaded at")).to_be_visible()

    watching = launch(good, flags=["-watch-config"])
    page = visit(watching.url)
    watching.write_config(good | {"defaultModel": "by-the-watcher"})
    expect(page.get_by_role("region", name="Refused reload")).to_contain_text("by-the-watcher")
    watching.write_config(good)
    expect(page.get_by_role("region", name="Refused reload")).to_be_hidden()


def test_a_second_press_does_nothing_whatever_has_come_under_it(launch, visit):
    launcher = launch({"models": {name: standin(name, "--slow-start", "99") for name in "ab"}})
    page, posted = visit(launcher.url, has_touch=True), []
    page.on("request", lambda it: it.method == "POST" and posted.append(it.url.split("/")[-1]))
    page.clock.install()

    def twice(press):
        """The page's clock stands still, so the presses are close however slow the machine is."""
        expect(button(page, "Load a")).to_be_visible()
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)
        press(button(page, "Load a"))
        expect(button(page, "Cancel a")).to_be_visible()
        press(None)
        page.clock.run_for(1000)
        page.clock.resume()
        expect(page.get_by_role("article", name="a")).to_contain_text("starting")
        assert posted == ["load"]
        button(page, "Cancel a").click()
        expect(button(page, "Load a")).to_be_visible()
        expect(page.locator("#shield")).to_be_hidden()
        posted.clear()

    def by_pointer(act):
        spot = []

        def press(target):
            if target:
                box = target.bounding_box()
                spot[:] = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
            else:  # Whatever the layout, a button is now under the pointer.
                page.evaluate(MOVE_CANCEL_TO, spot)
            act(*spot)

        return press

    twice(by_pointer(page.mouse.click))  # Neither click counts as the second of a double.
    twice(by_pointer(page.touchscreen.tap))
    for key in ("Enter", " "):
        twice(lambda target, key=key: (target or page.keyboard).press(key))
