import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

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
    """Opens the dashboard. Any console error fails the test, unless `page.errors` is cleared."""
    pages = []

    def open_page(url, **options):
        pages.append(page := browser.new_context(**options).new_page())
        page.errors = []
        page.on("console", lambda it: it.type == "error" and page.errors.append(it.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on(
            "request", lambda it: it.url.startswith((url, "data:")) or page.errors.append(it.url)
        )
        page.goto(f"{url}/ui")
        return page

    yield open_page
    assert [page.errors for page in pages] == [[]] * len(pages)
