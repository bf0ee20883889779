"""The manual's nginx block, in front of a dashboard that has no flags and reads Postgres as the manual's role."""

import re
import shutil
import subprocess
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.store.postgres import PostgresStore
from playwright.sync_api import expect

from tests.conftest import ROOT, free_port
from tests.dashboard.browsing import downloaded, open_page, open_tab, was_sent
from tests.dashboard.conftest import PATIENCE, listens
from tests.dashboard.stored import Draft

pytestmark = pytest.mark.slow


def from_the_manual(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/hosting.md").read_text("utf-8"), re.DOTALL)[1]


@pytest.fixture
def proxy(tmp_path):
    """Starts nginx in front of an address, and returns its own."""
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin") or pytest.skip("nginx is not installed")
    started = []

    def proxy(upstream):
        port = free_port()
        block = re.sub(r".*ssl_certificate.*\n", "", from_the_manual("nginx"))
        block = block.replace("443 ssl", f"127.0.0.1:{port}").replace("127.0.0.1:8501", urlsplit(upstream).netloc)
        block = block.replace("/etc/nginx", str(tmp_path))
        (tmp_path / "forensics.htpasswd").write_text("oncall:{PLAIN}letmein\n")
        folders = "".join(f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        main = "daemon off; master_process off; pid nginx.pid; events {}"
        Path(tmp_path, "nginx.conf").write_text(f"{main} http {{ access_log off; {folders} {block} }}")
        started.append(subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]))
        deadline = time.monotonic() + PATIENCE
        while not listens(port):
            assert started[-1].poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        return f"http://127.0.0.1:{port}/"

    yield proxy
    for process in started:
        process.kill()
        process.wait()


def test_a_team_reads_postgres_through_the_proxy(postgres, serve, proxy, page, monkeypatch):
    nodes = [("write", lambda _: {"rows": ["first row"]}), ("read", lambda state: state["later"])]
    with PostgresSaver.from_conn_string(postgres) as saver:
        saver.setup()
        graph = StateGraph(Draft).add_sequence(nodes).add_edge(START, "write").compile(saver)
        with pytest.raises(KeyError):
            graph.invoke({"text": "hello"}, {"configurable": {"thread_id": "order-7"}}, durability="sync")
    with PostgresStore.from_conn_string(postgres) as store:
        store.setup()
        store.put(("users", "u-1"), "prefs", {"seat": "window"})
    with psycopg.connect(postgres) as admin:
        admin.execute(from_the_manual("sql"))
    monkeypatch.setenv("DATABASE_URL", postgres.replace("//postgres@", "//forensics:choose-one@"))
    url = proxy(serve("env:DATABASE_URL"))
    with closing(HTTPConnection(urlsplit(url).netloc)) as stranger:
        stranger.request("GET", "/")
        assert stranger.getresponse().status == 401

    page.goto(url)
    expect(page.locator("h1")).to_have_text("1 of 1 thread needs attention")
    expect(page.get_by_text("Replay is off. Reveal is off.")).to_be_visible()
    page.locator(".card a.lead").click()
    open_tab(page, "State")
    expect(page.get_by_text("Metadata and ids")).to_be_visible()
    assert "hello" in downloaded(page, "Whole state").path().read_text()
    page.get_by_role("button", name="Share").click()
    expect(page.locator("pre code")).to_contain_text(f"{url}thread?source=DATABASE_URL&thread=order-7")
    page.reload()
    expect(page.locator("h1")).to_have_text("order-7")
    open_page(page, "Threads")
    expect(page.get_by_role("row", name="order-7")).to_contain_text("failed")
    open_page(page, "Fields")
    expect(page.get_by_text("Fields that cost most")).to_be_visible()
    open_page(page, "Store")
    expect(page.get_by_role("row", name="prefs")).to_contain_text("window")
    expect(page.get_by_role("textbox", name="Open another")).to_have_count(0)
    assert not was_sent(page, "choose-one")
