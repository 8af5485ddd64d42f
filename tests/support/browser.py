import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.web import BROWSER_USER_AGENT

OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because Playwright keeps an event loop running on the thread."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=[
                *OFFLINE_FLAGS,
                "--no-proxy-server",
                "--ignore-certificate-errors",
                f"--user-agent={BROWSER_USER_AGENT}",
            ],
            ignore_default_args=["--disable-back-forward-cache"],
        )
        yield browser
        browser.close()


@pytest.fixture
def tab(browser):
    """A tab in a new browser context. The test fails if a script throws or violates the Content Security Policy."""
    context = browser.new_context()
    context.set_default_timeout(15_000)
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on(
        "console", lambda message: "Content Security Policy" in message.text and errors.append(message.text)
    )
    yield page
    context.close()
    assert errors == []
