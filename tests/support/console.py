"""An analyst at the web console."""

import uuid
from contextlib import contextmanager

from playwright.sync_api import expect


class Console:
    def __init__(self, page, data, url):
        self.page, self.data, self.url, self.analyst = page, data, url, uuid.uuid4().hex
        self.token = data.ledger.add_analyst(self.analyst, 10)

    def sign_in(self):
        self.page.goto(self.url)
        self.enter_token()

    def enter_token(self):
        expect(self.page.get_by_label("Token")).to_be_focused()
        self.page.keyboard.insert_text(self.token)
        self.page.keyboard.press("Enter")
        expect(self.page.locator("#sql")).to_be_focused()

    def run(self, sql=None):
        if sql:
            self.page.fill("#sql", sql)
        self.page.press("#sql", "Control+Enter")
        expect(self.page.locator("#run")).to_have_text("Run")

    def click(self, name):
        self.page.get_by_role("button", name=name).first.click()

    def tab_to(self, selector):
        for _ in range(60):
            self.page.keyboard.press("Tab")
            if self.page.locator(f"{selector}:focus").count():
                return
        raise AssertionError(f"Tab never reached {selector}")

    def shows(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    @property
    def spent(self):
        return self.data.spent(self.analyst)["epsilon"]


@contextmanager
def console_in(browser, data, url):
    """Any script error, policy violation, dialog or request to another origin fails the test."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda asked: asked.url.startswith(url) or faults.append(asked.url))
        yield Console(page, data, url)
    assert faults == []
