"""What the browser tests do and look for again and again."""


def expect(subject):
    """Playwright's, imported late so that the tests can be collected without it."""
    from playwright import sync_api

    return sync_api.expect(subject)


def visit(page, api, view=""):
    page.goto(f"{api.url}/#{view}")


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def figure(page, label):
    return page.locator(f".figures dt:text-is('{label}') + dd")


def rows(page, label):
    return page.get_by_role("table", name=label, exact=True).locator("tbody tr")


def tab_to(page, locator):
    """Press Tab until the element has the focus."""
    element = locator.element_handle()
    for _ in range(80):
        page.keyboard.press("Tab")
        if element.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"The Tab key never reached {locator}.")
