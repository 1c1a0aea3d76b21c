import pytest

from tests.dashboard.browser import new_context
from tests.dashboard.fixtures import PATIENCE_MILLISECONDS, browser  # noqa: F401
from tests.server.fixtures import small_api, small_database  # noqa: F401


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
