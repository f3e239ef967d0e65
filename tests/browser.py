"""Fixtures for tests in a real browser that has no internet."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.rig import program

LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 640}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens an address. The test fails on a script error, a breach of the page's policy or an outside request."""
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))

    def block(route):
        problems.append(route.request.url)
        route.abort()

    def go(address, size=LAPTOP):
        page.route(lambda url: not url.startswith(address.removesuffix("/docs")), block)
        page.set_viewport_size(size)
        page.goto(address)
        return page

    yield go
    page.close()
    assert problems == []


def too_wide(page):
    """The elements that reach past the right edge of the screen, other than in a row that is made to be swiped."""
    outside = "all => all.filter(one => one.getBoundingClientRect().right > innerWidth).map(one => one.outerHTML)"
    return page.locator("body *:not(.samples *)").evaluate_all(outside)
