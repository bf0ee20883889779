"""Contracts and settings: the files that users type, and what they change."""

from typing import Any, NotRequired, TypedDict

import pytest

from forensics import Contract, ForensicsError, Investigation, KeyRule, ReplayOptions, Settings
from forensics.bundled import SAMPLE_DATABASE
from forensics.runner import GraphRef, describe
from forensics.scan.keys import contract_from_graph
from tests.databases import FIXED, line, run

CONTRACT = """version = 1

[keys.tenant]
required = true
type = "string"

[keys.notes]
type = ["list", "string"]
max_tokens = 20
"""


class Desk(TypedDict):
    tenant: str
    notes: NotRequired[Any]


def desk():
    return line(Desk, work=lambda state: {"notes": [state.get("tenant", "nobody")]})


@pytest.fixture
def database(tmp_path):
    for number in range(18):
        run(tmp_path / "a.db", desk(), {"tenant": "acme"}, thread=f"good-{number}")
    for thread, sent in {"absent": {"notes": []}, "number": {"tenant": 7}, "long": {"tenant": "word " * 40}}.items():
        run(tmp_path / "a.db", desk(), sent, thread=thread)
    return Investigation(tmp_path / "a.db")


def brief(result):
    return {(f.check, f.cause, f.key, f.severity): f.threads for f in result.findings if f.check != "overwritten-list"}


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "file.toml").write_bytes(text.encode(encoding))
    return tmp_path / "file.toml"


def test_a_contract_finds_what_is_absent_mistyped_or_over_budget(database, tmp_path):
    assert brief(database.check(contract=Contract.load(written(tmp_path, CONTRACT)))) == {
        ("missing-key", "invocation", "tenant", "error"): ("absent",),
        ("contract", "type", "tenant", "error"): ("number",),
        ("contract", "budget", "notes", "error"): ("long",),
    }


def test_the_check_and_the_review_agree_on_a_budget_passed_only_in_a_subgraph(tmp_path):
    inner = line(Desk, draft=lambda state: {"notes": "word " * 40}, trim=lambda state: {"notes": "word"})
    run(tmp_path / "a.db", line(Desk, research=inner.compile()), {"tenant": "acme"})
    investigation, contract = Investigation(tmp_path / "a.db"), Contract({"notes": KeyRule(max_tokens=20)})
    (finding,) = investigation.check(contract=contract).findings
    (breach,) = investigation.review(contract=contract).breaches
    assert f"{breach.peak} tokens, over its budget of 20, in the subgraph `research`" in finding.summary


class Maybe(TypedDict):
    region: str | None


def maybe():
    return line(Maybe, work=lambda state: {})


def test_a_key_that_may_be_none_is_optional_until_a_contract_says_otherwise(tmp_path, warm):
    assert not contract_from_graph(describe(GraphRef(f"{__name__}:maybe"))).keys["region"].required
    run(tmp_path / "a.db", maybe(), {"region": None})
    (finding,) = Investigation(tmp_path / "a.db").check(contract=Contract.requiring(["region"])).findings
    assert finding.summary.startswith("The caller sent None for `region`")


def test_without_one_the_unusual_is_only_a_note(database):
    assert brief(database.check()) == {("missing-key", "invocation", "tenant", "note"): ("absent",)}
    assert brief(database.check(contract=Contract({"tenant": KeyRule()}))) == {}


def test_a_replay_judges_the_failure_before_a_breach_of_the_contract(warm):
    strict = Contract({"messages": KeyRule(max_tokens=1), "locale": KeyRule(required=True)})
    plan = Investigation(SAMPLE_DATABASE).plan("ticket-1042", ReplayOptions(graph=FIXED), contract=strict)
    assert plan.fault.key == "customer_tier"


def test_the_graph_is_a_contract_too(database, warm):
    assert brief(database.check(graph="tests.config.test_contract:desk")) == {
        ("missing-key", "invocation", "tenant", "warning"): ("absent",),
        ("contract", "type", "tenant", "warning"): ("number",),
    }


def test_threads_of_another_graph_are_judged_apart(database, tmp_path):
    run(tmp_path / "a.db", line(Desk, other=lambda state: {}), {"notes": "x"}, thread="elsewhere")
    scoped = database.suggest_contract()
    assert (scoped.nodes, scoped.keys["tenant"].required, scoped.keys["notes"].required) == (("work",), True, False)
    for contract in (None, scoped):
        assert not any("elsewhere" in finding.threads for finding in database.check(contract=contract).findings)


def test_a_written_contract_reads_back(tmp_path):
    contract = Contract(
        {'odd "key".x\n': KeyRule(required=True, type=("list", "null"), max_bytes=9), "b": KeyRule()}, ("n",)
    )
    assert Contract.load(written(tmp_path, contract.to_toml())) == contract


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_saved_on_other_systems_read_the_same(encoding, newline, tmp_path):
    plain = Contract.load(written(tmp_path, CONTRACT))
    assert Contract.load(written(tmp_path, CONTRACT.replace("\n", newline), encoding)) == plain


@pytest.mark.parametrize(
    ("load", "text", "message"),
    [
        (Contract.load, "[keys.a]\nrequird = true", "Did you mean required"),
        (Contract.load, '[keys.a]\nrequired = "maybe"', r"\[keys.a\] in .*Expected `bool`.* for `required`"),
        (Contract.load, '[keys.a]\ntype = "strng"', "Did you mean string"),
        (Contract.load, '[keys.a]\nmax_tokens = "4k"', "Expected `int.* for `max_tokens`"),
        (Contract.load, "[keys.a]\ntype = “list”", "plain quotes"),
        (Contract.load, "[key.a]", "Did you mean keys"),
        (Contract.load, "version = 2\n[keys.a]", "upgrade"),
        (Contract.load, "", "names no keys"),
        (Contract.load, "[keys.a]\nmax_tokens = 20.000", "no decimal point"),
        (Settings.load, 'oversized_bytes = "20.000"', "no decimal point"),
        (Settings.load, '[[ignore]]\nchek = "loop"', r"\[\[ignore\]\] in .* Did you mean check"),
        (Settings.load, '[[servers]]\nurl = "agents.example"\nheaders = {}', "whole address"),
        (Settings.load, "```toml\nloop_repeats = 5\n```", "not valid TOML.*line 1"),
        (Settings.load, "growth_turn = 3", "Did you mean growth_turns"),
        (Settings.load, "growth_turns = 1", ">= 2 for `growth_turns`"),
        (Settings.load, '[ignore]\ncheck = "loop"', "double brackets"),
        (Settings.load, '[[ignore]]\nreason = "noisy"', "would hide everything"),
    ],
)
def test_a_mistake_is_named_with_its_cure(load, text, message, tmp_path):
    with pytest.raises(ForensicsError, match=message):
        load(written(tmp_path, text))


def test_numbers_and_booleans_may_be_in_quotes(tmp_path):
    assert Settings.load(written(tmp_path, 'version = "1"\nloop_repeats = "5"')) == Settings(loop_repeats=5)
    assert Settings.load(written(tmp_path, "context_window = 1e6")) == Settings(context_window=1_000_000)
    assert Contract.load(written(tmp_path, '[keys.a]\nrequired = "true"')) == Contract.requiring(["a"])


@pytest.mark.parametrize(
    ("text", "message"),
    [("nodes = " + "[" * 5000 + "]" * 5000, "nested too deeply"), ("#" * 5_000_001, "over 5 MB"), ("# é", "as UTF-8")],
    ids=["deep", "large", "latin-1"],
)
def test_a_file_that_cannot_be_read_is_refused(text, message, tmp_path):
    with pytest.raises(ForensicsError, match=message):
        Contract.load(written(tmp_path, text, "latin-1"))


def test_an_ignore_for_a_check_that_does_not_exist_is_refused(tmp_path):
    settings = Settings.load(written(tmp_path, '[[ignore]]\ncheck = "Secrets"'))
    with pytest.raises(ForensicsError, match="Did you mean secret"):
        Investigation(SAMPLE_DATABASE, settings=settings).check()


def test_settings_move_thresholds_and_hide_what_is_ignored(tmp_path):
    text = 'version = 1\ngrowth_turns = 15\n[[ignore]]\ncheck = "missing-key"\nthread = "ticket-104?"\nreason = "known"'
    result = Investigation(SAMPLE_DATABASE, settings=Settings.load(written(tmp_path, text))).check()
    assert "unbounded-growth" not in {finding.check for finding in result.findings}
    assert {t for f in result.findings if f.check == "missing-key" for t in f.threads} == {
        "ticket-1033",
        "ticket-1038",
        "ticket-1050",
        "ticket-1057",
    }
    assert result.ignored == 3
