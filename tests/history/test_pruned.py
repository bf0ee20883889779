"""Threads whose old rows were deleted, and rows of a newer format."""

import operator
from functools import reduce
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver

from forensics import Investigation
from tests.databases import config, execute, keep_latest, line, run, sample_copy, saver_at, unpack


class Counted(TypedDict):
    n: int


COUNT = line(Counted, count=lambda state: {"n": state["n"] + 1})


def logged(snapshot_frequency):
    channel = DeltaChannel(lambda old, new: reduce(operator.add, new, old), snapshot_frequency=snapshot_frequency)
    return line(TypedDict("State", {"log": Annotated[list, channel]}), add=lambda state: {"log": [len(state["log"])]})


def test_pruning_is_named_with_the_checks_that_it_limits(tmp_path):
    path = run(tmp_path / "a.db", COUNT, {"n": 0}, {"n": 5})
    assert Investigation(path).check().notices == ()
    for keep in (3, 1):
        keep_latest(path, keep)
        result = Investigation(path).check()
        (notice,) = result.notices
        assert result.clean
        assert notice.startswith("The history of 1 thread was pruned.") and "unbounded-growth" in notice
        assert "pruned" in Investigation(path).history("t").notices[0]


def test_postgres_prune_is_told_from_a_run_saved_on_exit_where_the_rows_allow(postgres):
    with PostgresSaver.from_conn_string(postgres) as saver:
        saver.setup()
        graph = COUNT.compile(checkpointer=saver)
        for thread, turns, durability in [("two", 2, "sync"), ("one", 1, "sync"), ("exit", 2, "exit")]:
            for _ in range(turns):
                graph.invoke({"n": 0}, config(thread), durability=durability)
        saver.prune(["two", "one"])
    investigation = Investigation(postgres)
    assert [investigation.history(t).beginning for t in ("two", "one", "exit")] == ["pruned", "unclear", "stored"]
    assert "1 thread was pruned. The first steps of 1 thread were pruned, or" in investigation.check().notices[0]


@pytest.mark.parametrize("release", ["py-0.1", "py-0.2.76", "py-0.4.5", "py-1.3.6", "js-1.7.5", "deepagents-0.7.32"])
def test_no_whole_thread_is_taken_for_pruned_or_newer(release, tmp_path):
    investigation = Investigation(unpack(release, tmp_path), reveal=True)
    histories = [investigation.history(thread.thread_id) for thread in investigation.threads()]
    assert not [h.thread_id for h in histories if h.beginning == "pruned" or h.cut_keys or h.untested]


@pytest.mark.parametrize("keep", [*range(1, 13), "no writes"])
def test_a_delta_channel_is_an_error_just_when_langgraph_loads_it_short(tmp_path, keep):
    builder = logged(snapshot_frequency=3)
    path = run(tmp_path / "a.db", builder, *[{"log": ["asked"]}] * 4)
    whole = Investigation(path).history("t").latest.values
    execute(path, "DELETE FROM writes") if keep == "no writes" else keep_latest(path, keep)
    with saver_at(path) as saver:
        is_short = builder.compile(checkpointer=saver).get_state(config()).values != whole
    found = [(f.severity, f.title, f.key) for f in Investigation(path).check().findings]
    assert found == [("error", "history-lost/pruned", "log")] * is_short
    assert any("`log`" in notice for notice in Investigation(path).history("t").notices) == is_short


def test_a_pruned_thread_stays_under_the_finding_that_whole_threads_show(tmp_path):
    path = sample_copy(tmp_path)
    before = {finding.id: set(finding.threads) for finding in Investigation(path).check().findings}
    latest = "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = ?1"
    for thread in ("ticket-1042", "ticket-1038"):
        for table in ("writes", "checkpoints"):
            execute(path, f"DELETE FROM {table} WHERE thread_id = ?1 AND checkpoint_id < ({latest})", thread)
    assert {finding.id: set(finding.threads) for finding in Investigation(path).check().findings} == before


@pytest.mark.parametrize(
    ("column", "old", "new", "said"),
    [
        ("checkpoint", b"\xa1v\x04", b"\xa1v\x05", "Checkpoint format 5 is newer"),
        ("metadata", b'"step"', b'"langgraph_version": "1.10.0", "step"', "langgraph 1.10 is newer"),
    ],
)
def test_every_reader_says_that_the_data_is_newer_than_was_tested(tmp_path, column, old, new, said):
    path = run(tmp_path / "a.db", COUNT, {"n": 0})
    for row, stored in execute(path, f"SELECT rowid, {column} FROM checkpoints"):
        execute(path, f"UPDATE checkpoints SET {column} = ? WHERE rowid = ?", stored.replace(old, new), row)
    source, listed, keyed = Investigation(path), [], []
    source.threads(on_notice=listed.append)
    source.keys(on_notice=keyed.append)
    results = [source.check(), source.history("t"), source.growth("t"), source.review()]
    for notices in (listed, keyed, [source.diff("t").notice], *(result.notices for result in results)):
        assert any(said in notice for notice in notices), notices
