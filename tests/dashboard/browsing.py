"""What a visitor does in the browser."""

import re
import time
from contextlib import contextmanager

from tests.dashboard.conftest import PATIENCE


class SlowConnection:
    """Stands between a tab and the server, and can hold back what the server sends."""

    def __init__(self, page):
        self._page, self._held = page, None
        page.route_web_socket(re.compile("_stcore/stream"), self._connect)

    def _connect(self, tab):
        self._tab = tab
        tab.connect_to_server().on_message(self._receive)

    def _receive(self, frame):
        if self._held is None:
            self._tab.send(frame)
        else:
            self._held.append(frame)

    @contextmanager
    def held_back(self):
        self._held = []
        yield
        while self._held:
            self._tab.send(self._held.pop(0))
        self._held = None

    def wait_for(self, text):
        deadline = time.monotonic() + PATIENCE
        while not any(text in frame for frame in self._held):
            assert time.monotonic() < deadline
            self._page.wait_for_timeout(50)


def type_into(page, label, text):
    box = page.get_by_role("textbox", name=label).or_(page.get_by_role("searchbox", name=label))
    box.fill(text)
    box.press("Enter")


def follow(page, link):
    """Go to a link as a click on it does. Loading the page afresh would take several times as long."""
    page.evaluate("link => { history.pushState(null, '', link); dispatchEvent(new PopStateEvent('popstate')) }", link)


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def open_page(page, name):
    page.get_by_test_id("stPageLink-NavLink").filter(has_text=name).first.click()


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value


def was_sent(page, text):
    return any(text.encode() in frame for frame in page.received)
