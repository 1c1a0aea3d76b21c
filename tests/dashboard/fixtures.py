import importlib.util
import os

import pytest

from tests.dashboard.browser import chromium, find_chromium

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
