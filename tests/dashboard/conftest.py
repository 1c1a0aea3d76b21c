import importlib.util
import os

import pytest

from tests.dashboard.browser import chromium, find_chromium, new_context
from tests.server.fixtures import small_api, small_database  # noqa: F401

# Generous, as it only keeps a failure from hanging.
PATIENCE_MILLISECONDS = 60_000


@pytest.fixture(scope="module")
def browser():
    """One for each module: Playwright keeps an event loop running, which other tests must not meet."""
    if not (find_chromium() and importlib.util.find_spec("playwright")):
        stop = pytest.fail if os.environ.get("TUNEWRIGHT_REQUIRE_BROWSER") == "1" else pytest.skip
        stop("This needs `chromium` on PATH, and the Python package playwright.")
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with chromium() as launched:
        yield launched


@pytest.fixture
def expected_errors():
    """Any error in the console fails a test, unless it holds a text that the test has added here."""
    return []


@pytest.fixture
def page(browser, expected_errors, small_api):  # noqa: F811
    """It asks for the server so as to be closed before it, and never see it go away."""
    errors = []
    with new_context(browser) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        context.on("console", lambda message: message.type == "error" and errors.append(message.text))
        context.on("weberror", lambda event: errors.append(f"Uncaught: {event.error}"))
        yield context.new_page()
    assert [error for error in errors if not any(text in error for text in expected_errors)] == []
