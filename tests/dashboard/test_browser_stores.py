"""Threads and Thread in Chromium, on each kind of store. One server opens them all."""

from contextlib import contextmanager

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph
from playwright.sync_api import expect
from pymongo import MongoClient
from redis import Redis

from forensics import Investigation
from forensics.bundled import SAMPLE_DATABASE
from forensics.sources.mongodb import close_clients
from tests.dashboard.browsing import open_page, open_tab, type_into
from tests.dashboard.stored import Draft
from tests.sources import servers

pytestmark = pytest.mark.slow


@contextmanager
def sqlite(request, folder):
    yield SAMPLE_DATABASE


@contextmanager
def postgres(request, folder):
    url = request.getfixturevalue("postgres")
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        graph = StateGraph(Draft).add_node("write", lambda _: {"rows": ["first"]}).add_edge(START, "write")
        graph.compile(saver).invoke({"text": "hello"}, {"configurable": {"thread_id": "order-7"}})
    yield url


@contextmanager
def mongodb(request, folder):
    with servers.mongod(folder) as url, MongoClient(url) as client:
        servers.fill_mongodb(client["runs"], "mongodb-0.5.1")
        yield f"{url}/runs?authSource=admin"
        close_clients()


@contextmanager
def redis(request, folder):
    with servers.redis_server() as url, Redis.from_url(url) as client:
        servers.fill_redis(client, "redis-0.5.2")
        yield url


@contextmanager
def langgraph_dev(request, folder):
    yield servers.dev_project(folder)


@contextmanager
def agent_server(request, folder):
    with servers.serving(api := servers.RecordedApi()):
        yield api.url


@contextmanager
def packet(request, folder):
    (folder / "incident.json").write_text(Investigation(SAMPLE_DATABASE).packet("ticket-1042").to_json(), "utf-8")
    yield folder / "incident.json"


@pytest.fixture(scope="module")
def visitor(plain_server, profile):
    """One tab for all the stores."""
    page = profile.new_page()
    page.goto(f"{plain_server}thread")
    return page


@pytest.mark.parametrize("store", [sqlite, postgres, mongodb, redis, langgraph_dev, agent_server, packet])
def test_threads_leads_to_a_thread_and_its_state(visitor, store, request, tmp_path):
    page = visitor
    with store(request, tmp_path) as place:
        source = Investigation(place)
        threads = source.threads()
        history = source.history(next(one for one in threads if one.checkpoints > 2).thread_id)
        type_into(page, "Open another source", str(place))
        expect(page.locator("header", has_text=f"n {source.label}.")).to_be_visible()

        open_page(page, "Threads")
        expect(page.locator("h1")).to_have_text(f"{len(threads)} thread{'s' * (len(threads) > 1)}")
        page.get_by_role("link", name=history.thread_id, exact=True).click()
        expect(page.locator("h1")).to_have_text(history.thread_id)
        expect(page.locator("a.step")).to_have_count(len(history.checkpoints))
        page.get_by_role("link", name="Latest").click()
        expect(page.get_by_role("heading", name=f"Step {history.latest.step}:")).to_be_visible()
        open_tab(page, "State")
        expect(page.locator(".change:has-text('Open')")).to_have_count(len(history.latest.values))
        expect(page.get_by_role("alert")).to_have_count(0)
