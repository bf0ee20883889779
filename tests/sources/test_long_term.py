import json
import runpy
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from click.testing import CliRunner
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from forensics import ForensicsError, Investigation, ReplayOptions, browse_store
from forensics.cli import commands
from forensics.sources import long_term
from tests.databases import config, execute, restore, saver_at, unpack

KEY = "sk-proj-" + "a1B2c3D4" * 6
ITEMS = {
    (("cache",), "rates"): {"big": 9007199254740993},
    (("users", "u-17"), "api_key"): {"value": "hunter2hunter2"},
    (("users", "u-17"), "prefs"): {"seat": "window", "note": f"my key is {KEY}"},
    (("users", "u-17", "trips"), "2025-03"): {"to": "東京"},
    (("users", "u-170"), "prefs"): {"seat": "aisle"},
    (("users", "u_17"), "prefs"): {"seat": "any"},
}


def read_items(place, **options):
    return list(long_term.read_items(place, **options))


def fill(store):
    store.setup()
    for (namespace, key), value in ITEMS.items():
        store.put(namespace, key, value, ttl=60 if namespace == ("cache",) else None)


@pytest.fixture
def file(tmp_path):
    with SqliteStore.from_conn_string(str(tmp_path / "memories.db")) as store:
        fill(store)
    return tmp_path / "memories.db"


def assert_reads_all(place):
    items = read_items(place)
    assert {(item.namespace, item.key): item.value for item in items} == ITEMS
    assert all(abs(item.updated_at - datetime.now(UTC)) < timedelta(minutes=30) for item in items)
    assert [item.key for item in items if item.expires_at] == ["rates"]
    assert [item.key for item in read_items(place, namespace=("users", "u-17"))] == ["api_key", "prefs", "2025-03"]
    assert [item.value for item in read_items(place, namespace=("users", "u_17"))] == [{"seat": "any"}]


def test_a_sqlite_store_is_read_and_left_alone(file):
    before = file.read_bytes()
    assert_reads_all(file)
    assert file.read_bytes() == before


def test_a_postgres_store_is_read_alone_or_beside_checkpoints_and_no_expiry_moves(postgres):
    with pytest.raises(ForensicsError, match="has no long-term store"):
        read_items(postgres)
    with PostgresStore.from_conn_string(postgres) as store:
        fill(store)
    with psycopg.connect(postgres, autocommit=True) as connection:
        before = connection.execute("SELECT xmin::text, * FROM store").fetchall()
        assert_reads_all(postgres)
        assert Investigation(restore("pg-1.3.6", postgres)).store().total == len(ITEMS)
        assert connection.execute("SELECT xmin::text, * FROM store").fetchall() == before


def test_the_js_stores_table_is_read(postgres):
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(
            """CREATE TABLE store (namespace_path text, key text, value jsonb, created_at timestamptz DEFAULT now(),
                                   updated_at timestamptz DEFAULT now(), expires_at timestamptz)"""
        )
        for (namespace, key), value in ITEMS.items():
            expires = datetime.now(UTC) + timedelta(hours=1) if key == "rates" else None
            connection.execute(
                "INSERT INTO store (namespace_path, key, value, expires_at) VALUES (%s, %s, %s, %s)",
                (":".join(namespace), key, json.dumps(value), expires),
            )
    assert_reads_all(postgres)


def test_what_the_store_omits_as_expired_is_counted_and_not_shown(postgres):
    with PostgresStore.from_conn_string(postgres, ttl={"omit_expired": True}) as store:
        fill(store)
        store.conn.execute("UPDATE store SET expires_at = now() - interval '1 minute' WHERE key = 'rates'")
        seen_by_the_agent = {(item.namespace, item.key) for item in store.search((), limit=50)}
    page = browse_store(postgres)
    assert ({(item.namespace, item.key) for item in page.items}, page.expired) == (seen_by_the_agent, 1)
    assert "1 expired item" in CliRunner().invoke(commands, ["store", postgres, "cache"]).stderr
    assert "rates" in CliRunner().invoke(commands, ["store", postgres, "cache", "--expired"]).stdout


@pytest.mark.slow
def test_a_replay_gets_the_items_that_had_not_expired_when_the_thread_ran(tmp_path, monkeypatch, warm):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent.py").write_text(
        "from langgraph.graph import START, StateGraph\n"
        "def recall(state, *, store):\n"
        "    return {'known': sorted(item.key for item in store.search(('a',)))}\n"
        "graph = StateGraph(dict).add_node(recall).add_edge(START, 'recall')\n"
    )
    items = [{"namespace": ["a"], "key": "before", "value": {}, "expires_at": datetime.now(UTC).isoformat()}]
    with saver_at("runs.db") as saver:
        runpy.run_path("agent.py")["graph"].compile(saver, store=InMemoryStore()).invoke({}, config())
    items.append({**items[0], "key": "after", "expires_at": datetime.now(UTC).isoformat()})
    (tmp_path / "items.json").write_text(json.dumps(items))
    options = ReplayOptions(graph="agent.py:graph", store="items.json", live_nodes=["recall"], checkpoint="-1")
    assert Investigation("runs.db").replay("t", options).candidate.history.latest.values["__root__"] == {
        "known": ["after"]
    }


def test_a_bad_value_costs_that_item_alone(file):
    execute(file, "UPDATE store SET value = x'ff00' WHERE key = 'rates'")
    assert [item.value.get("__type__") for item in read_items(file)] == ["undecodable", *[None] * 5]


def test_a_database_without_a_store_says_so(tmp_path):
    with pytest.raises(ForensicsError, match=r"runs\.db has no long-term store"):
        Investigation(unpack("py-1.3.6", tmp_path)).store()


def test_secrets_are_masked_and_cannot_be_searched_for(file):
    assert not any(secret in repr(browse_store(file)) for secret in (KEY, "hunter2"))
    assert browse_store(file, contains=KEY[:14]).total == 0
    assert KEY in repr(browse_store(file, contains=KEY[:14], reveal=True))


def test_a_page_counts_everything_and_holds_its_own_part(file):
    page = browse_store(file, namespace="users", limit=2, offset=1)
    assert (page.total, [item.key for item in page.items]) == (5, ["prefs", "2025-03"])
    assert [(space.namespace[-1], space.items) for space in page.namespaces] == [("u-17", 3), ("u-170", 1), ("u_17", 1)]
    assert [item.key for item in browse_store(file, contains="東京").items] == ["2025-03"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_the_command_prints_can_be_read_back(file, encoding):
    printed = CliRunner().invoke(commands, ["store", str(file), "--format=json", "--reveal"]).stdout
    file.with_name("items.json").write_text(printed, encoding=encoding)
    assert read_items(file.with_name("items.json")) == read_items(file)


def test_the_command_lists_items_masked(file):
    said = CliRunner().invoke(commands, ["store", str(file), "users.u-17"]).stdout
    assert "users.u-17.trips" in said and "window" in said and "aisle" not in said and "hunter2" not in said


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[{"namespace": ["a"], "key": "k", "value": {}},]', r"not valid JSON \(line 1"),
        (json.dumps([{"namespace": "a.b", "key": "k", "value": {}}, {"key": "k"}]), "Item 2 of .* needs a namespace"),
        ('{"users": {}}', "holds no list of store items"),
    ],
)
def test_a_file_of_the_wrong_shape_shows_the_right_one(tmp_path, text, said):
    (tmp_path / "items.json").write_text(text)
    with pytest.raises(ForensicsError, match=f"{said}.*Write a list such as"):
        read_items(tmp_path / "items.json")
