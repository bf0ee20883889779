"""A real server, as production has it."""

import sys
import uuid
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from forensics import ForensicsError, Investigation, ReplayOptions, Settings
from forensics.sources.postgres_url import parse_address
from tests.conftest import free_port
from tests.databases import config, restore
from tests.incidents.kit import all_cases

PASSWORD = "p@ss/w?rd#1"


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def url(postgres):
    return restore("pg-1.3.6", postgres)


def reader(url, password=PASSWORD):
    """The URL for a new role that may only select."""
    role = f"reader_{uuid.uuid4().hex}"
    sql(url, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    return url.replace("postgres@", f"{role}:{password}@" if password else f"{role}@")


@pytest.mark.parametrize("password", [PASSWORD, quote(PASSWORD, safe="")], ids=["bare", "escaped"])
def test_a_role_with_only_select_can_do_everything_and_leaves_nothing_open(password, url, monkeypatch):
    monkeypatch.setenv("AGENT_DB", reader(url, password))
    investigation = Investigation("env:AGENT_DB")
    assert investigation.check().threads == len(investigation.threads()) > 20
    assert investigation.growth("chat").points
    assert password not in repr(investigation) + repr(vars(investigation._source))
    busy = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND xact_start IS NOT NULL"
    assert sql(url, f"{busy} AND application_name = 'checkpoint-forensics'") == [(0,)]


def test_even_a_superuser_s_transactions_are_read_only(url):
    with pytest.raises(ForensicsError, match="read-only transaction"):
        list(Investigation(url)._source._query("DELETE FROM checkpoints RETURNING 1"))


def test_a_wrong_password_is_not_echoed(url):
    with pytest.raises(ForensicsError, match="password authentication failed") as refusal:
        Investigation(reader(url, "hunter2"))
    assert "hunter2" not in str(refusal.value)


def test_an_unreachable_server_is_named():
    with pytest.raises(ForensicsError, match=r"Cannot read postgresql://me@127\.0\.0\.1.*Check the host"):
        Investigation(f"postgresql://me:hunter2@127.0.0.1:{free_port()}/agents")


@pytest.mark.parametrize(
    "text",
    [
        "postgresql+psycopg://me:hunter2@db/agents",
        "postgres://me@db/agents?sslmode=require&password=hunter2",
        "host=db user=me password='hunter2' dbname=agents",
    ],
)
def test_the_password_is_split_off_every_form_of_address(text):
    address = parse_address(text)
    assert address.password == "hunter2"
    assert "hunter2" not in f"{address.conninfo} {address.label} {address!r}"


def test_a_schema_is_found_when_alone_and_asked_for_when_not(url):
    sql(url, 'ALTER SCHEMA public RENAME TO "Agent %1"; CREATE SCHEMA public')
    count = len(Investigation(url).threads())
    restore("pg-1.3.6-shallow", url)
    sql(url, "ALTER SCHEMA public RENAME TO staging")
    with pytest.raises(ForensicsError, match=r"Agent %1, staging. Choose one by adding \?schema="):
        Investigation(url)
    assert len(Investigation(f"{url}?schema=Agent%20%251").threads()) == count > 20
    assert "shallow saver" in Investigation(f"{url}?options=-csearch_path%3Dstaging").notices[0]


def test_a_foreign_database_lists_its_tables(postgres):
    sql(postgres, "CREATE TABLE orders (id int)")
    with pytest.raises(ForensicsError, match=r"found: public\.orders"):
        Investigation(postgres)


def test_a_query_that_cannot_finish_times_out(url):
    investigation = Investigation(url, settings=Settings(statement_timeout_seconds=1))
    with psycopg.connect(url) as holder:
        holder.execute("LOCK TABLE checkpoints")
        with pytest.raises(ForensicsError, match="statement_timeout_seconds"):
            investigation.threads()


def test_a_missing_driver_prints_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "forensics.sources.postgres", raising=False)
    with pytest.raises(ForensicsError, match=r"pip install 'psycopg\[binary\]'"):
        Investigation("postgresql://127.0.0.1/agents")


def test_filters_agree_with_the_whole_list(url):
    investigation = Investigation(url)
    threads = investigation.threads()
    middle = threads[5].updated_at
    assert investigation.threads(since=middle) == threads[:6]
    assert investigation.threads(until=middle) == threads[5:]
    assert investigation.threads(since=datetime.now(UTC) + timedelta(days=9000)) == []
    assert [t.thread_id for t in investigation.threads(metadata={"user_id": "u-17"})] == ["chat"]
    assert {t.thread_id for t in investigation.threads(contains="ERROR")} == {"error", "error-retried"}
    assert investigation.threads(contains="%' OR '1'='1") == []


@pytest.mark.parametrize("release", ["pg-1.3.6", "pg-0.2.76"])
def test_sizes_added_up_in_the_server_match_those_read_out(release, postgres):
    investigation = Investigation(restore(release, postgres), reveal=True)
    read = [investigation.history(thread.thread_id).disk for thread in investigation.threads()]
    usage = investigation.disk_usage()
    assert usage.keys() == {key for disk in read for key in disk}
    assert usage["messages"] == sum(disk.get("messages", 0) for disk in read)
    assert sum(usage.values()) == sum(sum(disk.values()) for disk in read)


def test_the_index_notices_a_row_rewritten_in_place(url):
    assert any(finding.key == "card_token" for finding in Investigation(url).check().findings)
    sql(url, "UPDATE checkpoint_writes SET blob = overlay(blob placing 'C' from 12) WHERE channel = '__error__'")
    assert not any(finding.key == "card_token" for finding in Investigation(url).check().findings)


def test_a_dask_cluster_gives_the_same_results_with_its_own_password(url, monkeypatch):
    from distributed import LocalCluster

    source = reader(url)
    with LocalCluster(
        n_workers=2, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        remote = Investigation(source, scheduler=cluster.scheduler_address)
        with pytest.raises(ForensicsError, match="no password supplied"):
            remote.check()
        monkeypatch.setenv("PGPASSWORD", PASSWORD)
        findings = remote.check().findings
    assert findings
    assert findings == Investigation(url, workers=1).check().findings


def test_a_fix_is_confirmed_from_postgres_rows(postgres, warm):
    case = next(c for c in all_cases() if c.cause == "mutation" and c.fixed and c.visible_in_db and not c.is_async)
    with PostgresSaver.from_conn_string(postgres) as saver:
        saver.setup()
        graph = case.broken().copy({"checkpointer": saver})
        with pytest.raises(KeyError):
            for call in (call for call in case.traffic if call.thread == case.failing[0]):
                graph.invoke(call.input, config(call.thread))
    everything = "SELECT (SELECT count(*) FROM checkpoints), (SELECT count(*) FROM checkpoint_writes)"
    before = sql(postgres, everything)
    options = ReplayOptions(graph=case.target("fixed"), baseline=case.target())
    result = Investigation(postgres).replay(case.failing[0], options)
    assert result.verdict == "confirmed", result.reason
    assert sql(postgres, everything) == before
