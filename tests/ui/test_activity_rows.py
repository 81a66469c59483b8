"""The dashboard has a true row for each request, however it ended, and keeps what it sent."""

import contextlib
import random
import re

from playwright.sync_api import expect

from launcher.server.refusals import MOST_AT_ONCE
from tests.support.conversations import answer, user
from tests.support.harness import CHAT, ENDLESS, eventually, standin
from tests.ui.test_dashboard import go
from tests.ui.test_history_pages import CLAUDE, fact

KEY = "the-admins-key"
ADMIN = {"x-api-key": KEY}


def inspect(page, launcher, number):
    page.goto(f"{launcher.url}/ui/#/activity/{number}")
    expect(page.get_by_role("heading", name=f"Request #{number}")).to_be_visible()


def test_refused_requests_are_listed_with_their_callers_and_strangers_add_few(launch, visit):
    launcher = launch({"models": {"a": standin("a")}, "apiKeys": [KEY]})
    launcher.chat("nobody", headers=ADMIN | CLAUDE)
    launcher.post(CHAT, b'{"model": "a", ', ADMIN)
    for _ in range(MOST_AT_ONCE + 30):
        launcher.chat("a")
    page = visit(launcher.url, key=KEY)
    go(page, "Activity")
    expect(page.get_by_role("link", name="#").first).to_have_text(f"#{MOST_AT_ONCE + 2}")
    for number, status in {3: "^401", 2: "^400 .*not valid JSON", 1: "^404 .*nobody"}.items():
        inspect(page, launcher, number)
        expect(fact(page, "Status")).to_contain_text(re.compile(status))
        expect(fact(page, "From")).to_have_text("127.0.0.1")
    expect(fact(page, "Client")).to_have_text(CLAUDE["User-Agent"])
    expect(fact(page, "Session")).to_have_text("night-shift")


def test_a_cancelled_and_a_broken_reply_show_their_tokens_and_times(launch, llama, visit):
    launcher = launch({"models": {"a": llama("One"), "frail": standin("frail")}})
    link = launcher.begin_chat("a", stream=True, max_tokens=9000, **ENDLESS)
    with contextlib.closing(link), link.getresponse() as reply:
        for _ in range(150):
            reply.readline()
    eventually(launcher.rows)
    launcher.chat("frail", stream=True, chunks=9, die_after=5)
    page = visit(launcher.url)
    inspect(page, launcher, 1)
    expect(fact(page, "Status")).to_contain_text("499")
    expect(fact(page, "Prompt")).to_contain_text(re.compile(r"^\d+ tokens"))
    expect(fact(page, "Output")).to_contain_text(re.compile(r"^[\d,]{2,} tokens"))
    expect(fact(page, "Took")).to_contain_text(re.compile("load .*generation "))
    inspect(page, launcher, 2)
    expect(fact(page, "Status")).to_contain_text("502")
    expect(fact(page, "Output")).to_contain_text(re.compile("^5 tokens"))


def test_a_prompt_that_an_error_quotes_is_gone_with_the_bodies(launch, llama, visit):
    first = launch(config := {"models": {"a": llama("One")}})
    first.chat("a", f"/upstream/a{CHAT}", messages=[{"content": "zanzibar is where it is"}])
    page = visit(first.url)
    inspect(page, first, 1)
    expect(fact(page, "Status")).to_contain_text("zanzibar")
    page.close()
    first.stop()

    second = launch(config)
    page = visit(second.url)
    inspect(page, second, 1)
    expect(fact(page, "Status")).to_contain_text(re.compile("role.*…$"))
    expect(page.get_by_text("They are not kept.")).to_be_visible()
    assert "zanzibar" not in page.content()


def test_the_first_request_of_a_long_run_still_has_its_bodies(launch, llama, visit):
    launcher = launch({"models": {"a": llama("Done.")}, "captureBuffer": 1})
    # Kept whole each time, even compressed, this would fill the buffer three times over.
    padding, turns = random.Random(1).randbytes(100_000).hex(), [user("First")]
    for number in range(30):
        body = {"padding": padding, "model": "a", "messages": turns}
        assert launcher.post(CHAT, body).status == 200
        turns += answer("Done."), user(f"Step {number}")
    page = visit(launcher.url)
    inspect(page, launcher, 1)
    expect(page.locator(".turns pre")).to_have_text(["First", "Done."])
