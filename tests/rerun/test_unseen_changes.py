"""Changes that leave the stored state much as it was, and must still not pass unseen."""

import socket
from pathlib import Path

import pytest
from click.testing import CliRunner

from forensics import Investigation
from forensics.cli import commands
from tests.rerun.till import leading

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.slow]

LOSE, DECLARE = ("    tier: str\n", "    # tier\n"), ("    # tier\n", "    tier: str\n")
IMPORTS = "import operator,", "import socket, datetime as dt, operator,"
STAMP = "told {who}", "ORDER-{uuid.uuid4()} until {dt.datetime.now() + dt.timedelta(days=30)}"
GATE = ".compile()", ".compile(interrupt_before=['price'])"
OUTPUT = "class Out(TypedDict):\n    total: int\n    paid: bool  # out\n\ndef price"
PRICE = "def price(state):"


def impact(till, *changes):
    return Investigation("a.db").impact(till.options(*changes))


@pytest.mark.parametrize(
    ("old", "change", "words"),
    [
        ([IMPORTS, STAMP], ("days=30", "days=-30"), "now - 30 days"),
        ([IMPORTS, STAMP], ("ORDER-", "REFUND-"), "REFUND-<varies>"),
        ([], GATE, "now pauses before `price`"),
        ([GATE], GATE[::-1], "no longer pauses before `price`"),
        (
            [("def price", OUTPUT), ("StateGraph(State)", "StateGraph(State, output_schema=Out)")],
            ("    paid: bool  # out\n", ""),
            "no longer gets `paid` back",
        ),
        ([], ('buyer.")', 'buyer.", stop=[" "])'), "another request"),
    ],
    ids=["expiry", "prefix of an id", "gate added", "gate removed", "output", "stop words"],
)
def test_impact_sees_it(till, old, change, words):
    till.record(*old, t=[{"tier": "gold"}, *[None] * (GATE in old)])
    found = impact(till, change)
    assert (found.ok, words in found.threads[0].summary) == (False, True), found.threads[0].summary


def test_a_refactor_of_code_that_writes_ids_and_times_is_the_same(till):
    till.record(IMPORTS, STAMP)
    assert impact(till, ("days=30", "hours=720")).counts["same"] == 1


def test_a_thread_of_an_older_release_is_served_where_both_versions_agree(till):
    till.record()
    Path("old.py").write_text(Path("old.py").read_text().replace('["charged"]', '["billed"]'))
    assert impact(till, ("ticket = 30", "ticket = 3 * 10")).counts["same"] == 1
    found = impact(till, ("ticket = 30", "ticket = 40"))
    assert (found.threads[0].outcome, found.groups[0].path) == ("changed", "total")
    found = impact(till, ('["billed"]', '["invoiced"]'))
    assert (found.ok, found.threads[0].outcome, found.groups[0].path) == (False, "unknown", "log")


def test_a_served_node_that_looks_a_changed_value_up_by_name_is_not_called_the_same(till):
    lookup = 'getattr(Prices, "tic" + "ket")', 'globals()["FE" + "E"] + 0 * len(str(uuid.uuid4()))'
    till.record(lookup, ("class Prices:", "FEE = 30\nclass Prices:"))
    found = impact(till, ("FEE = 30", "FEE = 40"))
    assert (found.ok, found.threads[0].outcome) == (False, "unknown")


def test_a_new_prompt_is_not_fine_because_another_thread_runs_its_node_without_asking(till):
    skip = (
        "def thank(state):",
        "PROMPT = 'Thank.'\ndef thank(state):\n    if state['tier'] == 'plain':\n        return {}",
    )
    till.record(skip, ('"Thank the buyer."', "PROMPT"), a=[{"tier": "gold"}], b=[{"tier": "plain"}])
    assert "The change may alter `a`" in impact(till, ("'Thank.'", "'Scold.'")).unproven


@pytest.mark.parametrize(
    ("old", "changes", "verdict"),
    [
        ([], [DECLARE], "confirmed"),
        ([GATE], [DECLARE, GATE[::-1]], "needs-review"),
        ([IMPORTS, STAMP], [DECLARE, ("uuid4", "uuid1")], "needs-review"),
        ([], [("    # tier\n", "    tier: Annotated[str | None, lambda old, new: old or new]\n")], "needs-review"),
    ],
    ids=["alone", "gate removed", "other noise", "reducer keeps the first value"],
)
def test_a_delivery_is_pure_only_with_nothing_beside_it(till, old, changes, verdict):
    till.record(LOSE, *old, t=[{"tier": "gold"}, None if GATE in old else {"tier": "plain"}])
    assert till.replay(*changes).verdict == verdict


@pytest.mark.parametrize("first", ["socket.create_connection(('127.0.0.1', {port})).close()", "model.invoke('Hi')"])
def test_a_task_that_was_stopped_short_of_its_fault_does_not_pass(till, first):
    with socket.create_server(("127.0.0.1", 0)) as server:
        call = first.format(port=server.getsockname()[1])
        till.record(IMPORTS, (PRICE, f"{PRICE}\n    if 'hank' in str({call} or 'Thank'):\n        raise KeyError"))
    assert not till.replay(baseline=None).ok


def test_a_fault_is_not_called_gone_where_a_new_question_comes_before_it(till):
    till.record(t=[{"tier": "Gold"}])
    asking = PRICE, f"{PRICE}\n    interrupt('Sure?')"
    assert "gone" not in till.replay(asking).reason
    assert "stop:failed-task" in leading(till.replay(asking, baseline=None))


def test_a_secret_that_is_a_dict_s_key_stays_out_of_an_exported_test(till):
    key = "sk-proj-" + "Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6kL9n"
    keys, usage = (
        ("    paid: bool", "    usage: dict\n    api_key: str"),
        ('"paid": True', '"usage": {state["api_key"]: 1}'),
    )
    till.record(keys, usage, t=[{"tier": "gold", "api_key": key}])
    change = '"]: 1}', '"]: 2}'
    export = ["-o", "t.packet.json", "--test", "--approve", till.replay(change).approval]
    CliRunner().invoke(commands, [*till.arguments("packet", change), *export])
    assert key not in Path("test_t.py").read_text()
