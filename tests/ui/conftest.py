import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.library.conftest import box, hub  # noqa: F401
from tests.support.harness import OFFLINE_BROWSER

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def chromium(needs):
    """It ends with its module, since no other event loop can run while Playwright's does."""
    needs(program := shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE_BROWSER)


@pytest.fixture
def browser(chromium):
    yield chromium
    for context in chromium.contexts:
        context.close()


@pytest.fixture
def visit(browser):
    """Opens the dashboard. Any console error fails the test, unless `page.errors` is cleared.

    It signs in with `key`. With `http_credentials`, the browser has been asked for its password.
    """
    pages = []

    def open_page(url, key=None, **options):
        pages.append(page := browser.new_context(**options).new_page())
        page.errors = []
        page.on("console", lambda it: it.type == "error" and page.errors.append(it.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        own = url, "data:", "blob:"
        page.on("request", lambda it: it.url.startswith(own) or page.errors.append(it.url))
        if "http_credentials" in options:
            page.goto(f"{url}/running")
        page.goto(f"{url}/ui")
        if key:
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Sign in").click()
            expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page

    yield open_page
    assert [page.errors for page in pages] == [[]] * len(pages)
