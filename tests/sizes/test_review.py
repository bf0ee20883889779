"""The size review, on databases that real graphs wrote. Savings are checked by really making the change."""

import csv
import io
import json
import operator
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec
import psycopg
import pytest
from click.testing import CliRunner
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages

from forensics import ForensicsError
from forensics.analysis.tokens import TokenCounter
from forensics.cli import commands
from forensics.config.contract import Contract, KeyRule
from forensics.config.settings import Settings
from forensics.core.errors import SourceError
from forensics.investigation import Investigation
from forensics.scan import Scan
from forensics.sizes.compare import compare
from forensics.sizes.fields import Spread
from forensics.sizes.measure import Measure
from forensics.sizes.render.page import render_html
from forensics.sizes.render.spreadsheet import render_csv, to_csv
from forensics.sizes.review import build_review
from forensics.sizes.savings import SNAPSHOT_UPDATES
from forensics.sizes.thread_sizes import FieldSizes
from tests.databases import execute

SAMPLE = "sample_checkpoints/support_desk.sqlite"
APPENDS = Annotated[list, operator.add]
NOTE = "one two three four five six seven eight nine ten"  # ten tokens


def extended(old, writes):
    return old + [item for write in writes for item in write]


DELTA = Annotated[list, DeltaChannel(extended)]


def capped(limit):
    return Annotated[list, lambda old, new: (old + new)[-limit:]]


@contextmanager
def saver_at(place):
    if str(place).startswith("postgresql://"):
        with PostgresSaver.from_conn_string(place) as saver:
            saver.setup()
            yield saver
    else:
        with closing(sqlite3.connect(place, check_same_thread=False)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            yield SqliteSaver(connection)


def chain(fields, saver=None, **nodes):
    builder = StateGraph(TypedDict("State", {"turn": int, **fields}, total=False))
    for before, name in zip([START, *nodes], nodes, strict=False):
        builder.add_node(name, nodes[name]).add_edge(before, name)
    return builder.compile(checkpointer=saver)


def on(thread):
    return {"configurable": {"thread_id": thread}}


def record(place, fields, turns, *, durability="sync", **nodes):
    """`turns` gives each thread's length."""
    with saver_at(place) as saver:
        graph = chain(fields, saver, **nodes)
        for thread, length in turns.items():
            for turn in range(length):
                graph.invoke({"turn": turn}, on(thread), durability=durability)
    return Investigation(place)


def search(state):
    """Items of very unequal size, so that counting items in place of bytes would be found out."""
    turn = state["turn"]
    return {"hits": [{"rank": n, "text": f"result {turn} " * (5 + (turn * 7 + n * 31) % 90)} for n in range(3)]}


def chat(state):
    turn = state["turn"]
    return {"hits": [HumanMessage("why " * (turn % 40 + 1), id=f"q{turn}"), AIMessage("so " * 60, id=f"a{turn}")]}


def note(state):
    return {"notes": [NOTE]}


def idle(state):
    return {}


def advice_of(review, kind, field=None):
    return next((one for one in review.advice if (one.kind, one.field) == (kind, field)), None)


def sql(place, statement, *parameters):
    if str(place).startswith("postgresql://"):
        with psycopg.connect(place) as server:
            cursor = server.execute(statement.replace("?", "%s"), parameters)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(place)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def stored_bytes(place):
    """Counted by the database, with none of our code."""
    columns = {"checkpoints": "length(checkpoint) + length(metadata)", "writes": "length(value)"}
    if str(place).startswith("postgresql://"):
        columns = dict.fromkeys(["checkpoint_blobs", "checkpoint_writes"], "length(blob)")
        columns["checkpoints"] = "octet_length(checkpoint::text) + octet_length(metadata::text)"
    return sum(sql(place, f"SELECT sum({column}) FROM {table}")[0][0] or 0 for table, column in columns.items())


def run(*arguments):
    return CliRunner().invoke(commands, ["report", *map(str, arguments)])


@pytest.fixture
def db(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(params=["sqlite", "postgres"])
def places(request, tmp_path):
    """Two empty databases of one kind: for a graph as it is, and with a change."""
    if request.param == "sqlite":
        return tmp_path / "before.db", tmp_path / "after.db"
    first = request.getfixturevalue("postgres")
    with psycopg.connect(first, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {first.rpartition('/')[2]}_after")
    return first, f"{first}_after"


def test_fields_and_bookkeeping_add_up_to_what_the_database_stores(places):
    fields = {"hits": APPENDS, "title": str}
    source = record(places[0], fields, {"a": 4, "b": 2}, search=search, name=lambda _: {"title": "Grüße " * 50})
    review = source.review()
    assert sum(field.bytes for field in review.fields) + review.bookkeeping_bytes == review.bytes
    assert review.bytes == stored_bytes(places[0])
    assert sum(field.share for field in review.fields) + review.bookkeeping_share == pytest.approx(1)
    assert review.layout == ("repeated" if isinstance(places[0], Path) else "versioned")
    assert (review.threads, review.turns, review.checkpoints) == (2, 6, 24)
    summed = json.loads(run(places[0], "--disk-only", "--format", "json").stdout)
    assert {f["name"]: f["bytes"] for f in summed["fields"]} == {f.name: f.bytes for f in review.fields}
    assert summed["bookkeeping_bytes"] == review.bookkeeping_bytes


@pytest.mark.parametrize("node", [search, chat])
def test_the_cap_saving_is_what_a_capped_graph_saves(places, node):
    turns = {"long": 30, "short": 2}
    advice = advice_of(record(places[0], {"hits": APPENDS}, turns, add=node, idle=idle).review(), "cap", "hits")
    after = record(places[1], {"hits": capped(advice.limit)}, turns, add=node, idle=idle).review()
    assert advice.saving_bytes == pytest.approx(stored_bytes(places[0]) - stored_bytes(places[1]), rel=0.005)
    assert advice.threads == 1
    assert after.field("hits").growing_threads == 1  # the short one; the long one has levelled off


@pytest.mark.parametrize(("length", "durability", "every"), [(25, "sync", 10), (20, "exit", SNAPSHOT_UPDATES)])
def test_the_delta_saving_is_what_a_delta_channel_saves(places, length, durability, every, monkeypatch):
    assert DeltaChannel(extended).snapshot_frequency == SNAPSHOT_UPDATES
    monkeypatch.setattr("forensics.sizes.savings.SNAPSHOT_UPDATES", every)  # so that a short thread has snapshots
    delta = Annotated[list, DeltaChannel(extended, snapshot_frequency=every)]
    how = {"durability": durability, "search": search, "idle": idle}
    before = record(places[0], {"hits": APPENDS}, {"a": length}, **how).review()
    after = record(places[1], {"hits": delta}, {"a": length}, **how).review()
    saved = stored_bytes(places[0]) - stored_bytes(places[1])
    assert advice_of(before, "delta", "hits").saving_bytes == pytest.approx(saved, rel=0.01)
    assert advice_of(after, "delta", "hits") is None
    assert after.field("hits").inferred
    assert after.field("hits").latest_tokens == before.field("hits").latest_tokens


@pytest.mark.parametrize(
    "wrap",
    [lambda text: text, lambda text: {"name": "terms", "body": text}, lambda text: [AIMessage(text, id="m")]],
    ids=["text", "record", "message"],
)
def test_the_id_saving_is_what_storing_an_id_saves(places, wrap):
    def holding(place, text):
        return record(place, {"doc": Any}, {"a": 5}, load=lambda s: {} if s["turn"] else {"doc": wrap(text)}).review()

    advice = advice_of(holding(places[0], "clause " * 9000), "reference", "doc")
    assert advice_of(holding(places[1], "0" * 36), "reference", "doc") is None
    assert advice.saving_bytes == pytest.approx(stored_bytes(places[0]) - stored_bytes(places[1]), rel=0.005)


def test_the_keep_saving_is_what_deleting_older_checkpoints_saves(places):
    place = places[0]
    advice = advice_of(record(place, {"hits": APPENDS}, {"a": 20}, search=search, idle=idle).review(), "keep")
    before = stored_bytes(place)
    oldest = sql(place, "SELECT checkpoint_id FROM checkpoints ORDER BY 1 DESC")[advice.limit - 1][0]
    for table in ("checkpoints", "writes" if isinstance(place, Path) else "checkpoint_writes"):
        sql(place, f"DELETE FROM {table} WHERE checkpoint_id < ?", oldest)
    if not isinstance(place, Path):
        assert Investigation(place).review().layout == "versioned"  # even with the orphaned values still there
        used = "SELECT FROM checkpoints c WHERE c.checkpoint->'channel_versions'->>b.channel = b.version"
        sql(place, f"DELETE FROM checkpoint_blobs b WHERE NOT EXISTS ({used})")
    assert advice.saving_bytes == pytest.approx(before - stored_bytes(place), rel=0.01)


def test_pruning_is_not_advised_where_a_delta_field_needs_every_checkpoint(db):
    assert advice_of(record(db, {"hits": DELTA}, {"a": 50}, search=search).review(), "keep") is None


def test_a_delta_field_that_cannot_be_rebuilt_is_flagged(db):
    keeps_last = Annotated[list, DeltaChannel(lambda old, writes: writes[-1], snapshot_frequency=3)]
    review = record(db, {"hits": keeps_last}, {"a": 5}, search=search).review()
    assert review.bytes == stored_bytes(db)
    assert "could not be rebuilt reliably in 1 thread" in review.notices[-1]


def test_a_cap_is_never_below_what_one_step_adds(db):
    review = record(db, {"notes": APPENDS}, {"a": 4}, note=lambda _: {"notes": [NOTE] * 30}).review()
    assert advice_of(review, "cap", "notes").limit == 50


def test_a_list_that_is_replaced_is_not_growing(db):
    def replace(state):
        return {"notes": [f"{state['turn']} {NOTE}"] * (20 + state["turn"])}

    review = record(db, {"notes": list}, {"a": 8}, replace=replace).review()
    assert review.field("notes").runway is None
    assert advice_of(review, "cap", "notes") is None


def test_tokens_growth_and_turns_left(db):
    turns = {f"t{n}": n for n in range(1, 6)}
    source = record(db, {"notes": APPENDS}, turns, little=note, much=lambda _: {"notes": [NOTE] * 2})
    field = source.review().field("notes")
    assert field.latest_tokens == field.peak_tokens == Spread(90, 150, 150, 5)
    assert field.tokens_per_turn == Spread(30, 30, 30, 4)  # one turn shows no growth
    assert (field.nodes[0].name, field.nodes[0].share) == ("much", pytest.approx(2 / 3, abs=0.01))
    assert field.heaviest_threads[0].name == "t5"
    assert (field.runway.against, field.runway.turns) == ("context window", (128_000 - 150) // 30)
    runway = source.review(contract=Contract({"notes": KeyRule(max_tokens=300)})).field("notes").runway
    assert (runway.against, runway.turns, runway.thread_id, runway.median_turns) == ("budget", 5, "t5", 6.5)


def test_p95_is_a_figure_that_some_thread_has():
    each = [FieldSizes(0, peak_tokens=tokens) for tokens in (None, *range(1, 101))]
    assert Spread.of(each, "peak_tokens") == Spread(50.5, 95, 100, 100)
    assert Spread.of(each, "peak_bytes") is None


def test_the_peak_outlives_a_cleared_field_and_counts_against_the_budget(db):
    source = record(db, {"notes": list}, {"a": 2}, fill=lambda _: {"notes": [NOTE] * 4}, clear=lambda _: {"notes": []})
    review = source.review(contract=Contract({"notes": KeyRule(max_tokens=39)}))
    assert (review.field("notes").latest_tokens.max, review.field("notes").peak_tokens.max) == (0, 40)
    assert [(breach.peak, breach.threads) for breach in review.breaches] == [(40, ("a",))]
    assert not source.review(contract=Contract({"notes": KeyRule(max_tokens=40)})).breaches
    with pytest.raises(ForensicsError, match="They ran `clear` and `fill`"):  # a typo must not turn a CI gate green
        source.review(contract=Contract({"notes": KeyRule(max_tokens=39)}, nodes=("fil",)))
    unheld = source.review(contract=Contract({"other": KeyRule(max_tokens=39)}))
    assert (unheld.breaches, unheld.budgets) == ((), 0)
    assert "its budget was not tested" in unheld.notices[-1]


@pytest.mark.parametrize(("in_prompt", "verdict"), [(True, "tracks"), (False, "no sign")])
def test_billed_input_shows_which_fields_reach_a_prompt(db, in_prompt, verdict):
    billed = []

    def model(state):
        billed.append(200 + TokenCounter().count([state["messages"], state["hits"] if in_prompt else []]))
        usage = {"input_tokens": billed[-1], "output_tokens": 1, "total_tokens": billed[-1] + 1}
        return {"messages": [AIMessage(NOTE, usage_metadata=usage)], "title": NOTE}

    fields = {"messages": Annotated[list, add_messages], "hits": APPENDS, "title": str}
    review = record(db, fields, {"a": 8}, search=search, model=model).review()
    assert review.field("hits").billing.verdict == verdict
    assert review.field("title").billing.verdict == "unknown"
    assert (review.model_calls, review.billed_input_tokens) == (8, sum(billed))
    assert [tokens for _, tokens in review.trace.billed] == billed
    assert render_html(review).count("<circle") == 8


def test_paths_name_fields_and_hide_keys_that_are_data(db):
    secret, phrase = "sk-ant-api03-" + "Zq7x" * 12, "correct_horse_battery_staple"
    by_user = dict.fromkeys([secret, phrase, "ana@example.com"], "confidential " * 100)
    value = {"by_user": by_user, "pages": [{"body": "word " * 300, "n": 1}], "password": phrase}
    source = record(db, {"cache": dict}, {"a": 1}, fill=lambda _: {"cache": value})
    paths = source.review().field("cache").paths
    assert [path.name for path in paths] == ["cache.by_user.*", "cache.pages[*].body"]
    assert [path.bytes for path in paths] == [pytest.approx(3900, abs=15), pytest.approx(1500, abs=5)]
    kept = msgspec.msgpack.encode(Measure(Settings())(Investigation(db, reveal=True).history("a")))
    assert not any(text.encode() in kept for text in (secret, phrase, "ana@", "confidential"))
    assert len(kept) < 1000


def test_subgraphs_and_forks_are_counted_and_labelled(places):
    inner = chain({"notes": APPENDS, "draft": str}, write=lambda _: {"draft": NOTE})
    with saver_at(places[0]) as saver:
        graph = chain({"notes": APPENDS}, saver, research=inner, note=note)
        graph.invoke({"turn": 0}, on("a"))
        good = graph.get_state(on("a")).config
        graph.invoke({"turn": 1, "notes": [NOTE] * 50}, on("a"))
        graph.update_state(good, {"notes": [NOTE]}, as_node="note")
    review = Investigation(places[0]).review()
    notes, draft = review.field("notes"), review.field("draft")
    assert review.bytes == stored_bytes(places[0])
    assert (draft.labels, draft.subgraphs, draft.nodes[0].name) == (
        ("subgraphs only",),
        ("research",),
        "research › write",
    )
    assert draft.subgraph_bytes == draft.bytes
    assert notes.peak_tokens.max == 20  # the 50 notes are on the abandoned fork
    assert 0.8 * notes.bytes < notes.fork_bytes < notes.bytes
    assert [notice.split(" hold")[0] for notice in review.notices] == ["Subgraphs", "Abandoned forks"]


def test_unreadable_rows_are_counted_and_named(db):
    record(db, {"notes": APPENDS}, {"a": 3}, note=note)
    sql(db, "UPDATE checkpoints SET checkpoint = x'c1c1c1' WHERE rowid = 5")
    review = Investigation(db).review()
    assert review.bytes == stored_bytes(db)
    assert review.notices[0].startswith("1 of 9 checkpoints could not be decoded")
    sql(db, "UPDATE checkpoints SET checkpoint = x'c1c1c1'")
    with pytest.raises(SourceError, match="could be measured"):
        Investigation(db).review()


def test_a_partial_scan_says_what_it_skipped(db):
    settings = Settings()
    sizes = Measure(settings)(record(db, {"notes": APPENDS}, {"a": 2}, note=note).history("a"))
    review = build_review("runs.db", Scan({"a": sizes}, {"torn": "A page is damaged."}), settings, None)
    assert review.notices == ("No figure includes 1 thread that could not be read. A page is damaged.",)
    assert "<td>torn</td>" in render_html(review)


def test_more_traffic_is_not_more_bloat(tmp_path):
    def review(name, threads, node):
        return record(tmp_path / name, {"notes": APPENDS}, dict.fromkeys("abcdef"[:threads], 3), add=node).review()

    before = review("before.db", 2, note)
    busier = compare(before, review("busier.db", 6, note))
    assert busier.after.bytes > 2.9 * before.bytes
    assert busier.total.bytes_per_turn.relative == pytest.approx(0, abs=0.01)
    assert busier.total.bytes_per_thread.relative == pytest.approx(0, abs=0.01)
    review("heavier.db", 2, lambda _: {"notes": [NOTE] * 2})
    heavier = json.loads(run(tmp_path / "heavier.db", "--against", tmp_path / "before.db", "--format", "json").stdout)
    assert heavier["fields"][0]["tokens_per_turn"] == {"before": 10, "after": 20, "relative": 1}
    assert heavier["fields"][0]["bytes_per_turn"]["relative"] == pytest.approx(1, abs=0.05)


def test_a_split_puts_each_thread_on_one_side(db):
    record(db, {"notes": APPENDS}, {"old": 1}, note=note)
    source = record(db, {"hits": APPENDS}, {"new": 3}, search=search)
    moment = source.threads()[0].updated_at.isoformat()
    answer = json.loads(run(db, "--split", moment, "--format", "json").stdout)
    assert (answer["before"]["threads"], answer["after"]["threads"]) == (1, 1)
    assert {f["name"]: f["status"] for f in answer["fields"]} == {"hits": "added", "notes": "removed", "turn": "both"}
    assert any("A longer thread stores more" in notice for notice in answer["notices"])
    assert json.loads(run(db, "--since", moment, "--format", "json").stdout)["turns"] == 3
    empty = run(db, "--split", datetime.now(UTC).isoformat())
    assert (empty.exit_code, "no threads" in empty.stderr) == (2, True)


@pytest.mark.parametrize("form", ["text", "json", "csv", "html"])
@pytest.mark.parametrize("more", [[], ["--disk-only"], ["--split", "2026-03-11"], ["--against", SAMPLE]])
def test_every_report_comes_in_every_format(form, more, tmp_path):
    printed = run(SAMPLE, *more, "--format", form)
    assert printed.exit_code == 0
    assert "help_notes" in printed.stdout
    assert "bookkeeping" in printed.stdout
    written = tmp_path / f"review.{form}"
    assert run(SAMPLE, *more, "--output", written).stdout == ""
    assert written.read_text(encoding="utf-8") == printed.stdout


@pytest.mark.parametrize("form", ["text", "json", "csv", "html"])
def test_a_range_with_no_threads_says_so(form):
    result = run(SAMPLE, "--until", "2001-01-01", "--format", form)
    assert (result.exit_code, "There are no threads to review." in result.output) == (0, True)


def test_the_text_says_what_its_figures_are():
    text = run(SAMPLE).stdout
    for words in ("before page overhead", "Postgres compression", "they do not add up", "not billed tokens"):
        assert words in text


@pytest.mark.parametrize(
    ("budget", "code"), [("max_tokens = 100", 1), ("max_bytes = 100", 1), ("max_tokens = 9000", 0)]
)
def test_a_passed_budget_fails_the_build(tmp_path, budget, code):
    contract = tmp_path / "contract.toml"
    contract.write_text(f"version = 1\n[keys.help_notes]\n{budget}\n")
    result = run(SAMPLE, "--contract", contract, "--format", "csv")
    assert (result.exit_code, "Over budget" in result.stderr) == (code, bool(code))


def test_the_output_never_replaces_a_database(tmp_path):
    source, other = (Path(shutil.copy(SAMPLE, tmp_path / name)) for name in ("source.db", "other.db"))
    (tmp_path / "link.html").symlink_to(source)
    (tmp_path / "hard.html").hardlink_to(source)
    for name in ("source.db", "source.db-wal", "link.html", "hard.html", "other.db", ""):
        assert run(f"sqlite:///{source}", "--output", tmp_path / name).exit_code == 2
    assert source.read_bytes() == other.read_bytes() == Path(SAMPLE).read_bytes()
    assert not (tmp_path / "source.db-wal").exists()


@pytest.mark.parametrize(
    "arguments",
    [["--against", SAMPLE, "--split", "1d"], ["--disk-only", "--since", "1d"], ["--since", "1d", "--until", "2d"]],
)
def test_options_that_conflict_are_refused(arguments):
    result = run(SAMPLE, *arguments)
    assert (result.exit_code, arguments[0] in result.stderr) == (2, True)


def test_stored_names_stay_text_in_html_and_csv(db):
    field, thread = "=<script>alert(1)</script>", '@"><img src=x>'
    review = record(db, {field: APPENDS}, {thread: 12}, add=lambda _: {field: [NOTE] * 3}).review()
    for page in (render_html(review), render_html(compare(review, review))):
        assert "&lt;script&gt;" in page
        assert not re.search(r"<(script|img|link|iframe)|https?:|url\(|@import", page)
    row = next(csv.DictReader(io.StringIO(render_csv(review))))
    assert (row["field"], row["heaviest_thread"]) == (f"'{field}", f"'{thread}")


def test_cells_never_become_formulas():
    cells = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "  =1", "＝1", "a;=1", "a-b", 'say "hi", ok', -1.5, None]
    header, row = csv.reader(io.StringIO(to_csv(["=head"], [cells])))
    assert header == ["'=head"]
    assert row[:8] == ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "'\t'=1", "'  =1", "'＝1", "a;'=1"]
    assert row[8:] == ["a-b", 'say "hi", ok', "-1.5", ""]


def test_workers_and_the_index_give_the_same_review(tmp_path, monkeypatch):
    reviews = []
    for cache, workers in (("one", 1), ("one", 1), ("two", 2)):
        monkeypatch.setenv("FORENSICS_CACHE_DIR", str(tmp_path / cache))
        reviews.append(Investigation(SAMPLE, workers=workers).review())
    assert reviews[0] == reviews[1] == reviews[2]


def test_other_commands_do_not_import_the_review():
    probe = "import sys, forensics.cli; print(*{'jinja2', 'forensics.sizes.review'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout == "\n"


def test_a_budget_that_cannot_be_tested_does_not_pass(tmp_path):
    source, contract = tmp_path / "runs.db", tmp_path / "contract.toml"
    record(source, {"hits": APPENDS}, {"a": 2}, search=search)

    def exit_code(field):
        contract.write_text(f"[keys.{field}]\nmax_tokens = 1000000")
        return run(source, "--contract", contract).exit_code

    assert [exit_code(field) for field in ("hits", "attachments", "hitts")] == [0, 0, 1]
    execute(source, "UPDATE checkpoints SET checkpoint = x'00' WHERE rowid = (SELECT max(rowid) FROM checkpoints)")
    assert exit_code("hits") == 1
