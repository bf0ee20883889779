import json
import random
from datetime import timedelta
from typing import TypedDict

import pytest
from click.testing import CliRunner

from forensics import ForensicsError, Investigation, Settings
from forensics.bundled import SAMPLE_DATABASE
from forensics.cli import commands
from forensics.config.project import NamedGraph
from forensics.config.settings import Ignore
from forensics.core.model import MENDED
from tests.databases import line
from tests.watch.production import Undeclared, agent

TIER, TENANT = "3b0c6183b5", "4bb715e800"


def rollout(production, *, check="missing-key", release="release=v2", **how):
    timeline = production.timeline()
    finding = next(finding for finding in timeline.findings if finding.check == check)
    return timeline.rollout(finding, release=None if "at" in how else release, **how)


def counts(one):
    return (one.before.affected, one.before.exposed), (one.after.affected, one.after.exposed)


@pytest.fixture
def dropped(production):
    """Release v1 dropped the key in three threads."""
    production.deploy("v1", agent(Undeclared))
    production.run("bill", 3, tenant="acme")
    return production


def test_too_early_says_how_many_more_and_that_many_make_it_fixed(dropped):
    at = dropped.deploy("v2", agent())
    dropped.run("greet", 5)
    assert "No thread has run `bill`" in rollout(dropped).reason
    dropped.run("bill", tenant="acme")
    early = rollout(dropped)
    assert (early.outcome, early.needed, counts(early)) == ("too-early", 2, ((3, 3), (0, 1)))
    dropped.run("bill", 2, tenant="acme")
    for done in (rollout(dropped), rollout(dropped, at=at)):
        assert (done.outcome, done.delivery.before.arrived, done.delivery.after.arrived) == ("fixed", 0, 3)
        assert done.unproven == ()


def two_graphs():
    """They share half of their node names."""

    def make(sent, middle, finish):
        state = TypedDict("State", {sent: dict, "status": str})
        nodes = {"intake": lambda _: {"status": "new"}, middle: lambda _: {}, "finish": finish}
        return line(state, **nodes).compile()

    return make("person", "equip", lambda state: {"status": state["person"]["site"]}), make(
        "claim", "price", lambda _: {}
    )


def test_another_graph_with_a_node_of_the_same_name_is_no_proof(production):
    hires, claims = two_graphs()
    production.deploy("v1", hires)
    production.run(times=5, person={"name": "Ada"})
    production.deploy("v2", claims)
    production.run(times=12, claim={"amount": 1})
    assert (rollout(production).outcome, counts(rollout(production))) == ("too-early", ((5, 5), (0, 0)))
    assert "12 threads since the release that may be another graph's" in rollout(production).unproven[0]


def test_a_run_from_a_mend_script_speaks_for_no_release(dropped):
    dropped.deploy("v2", agent())
    dropped.run("bill", 3, tenant="acme")
    dropped.run("bill", tenant="acme", metadata={"release": "v1", MENDED: True})
    assert (rollout(dropped).outcome, counts(rollout(dropped))[1]) == ("fixed", (0, 3))


def test_a_caller_that_the_settings_leave_out_still_shows_the_fault(production):
    settings = Settings(graphs=(NamedGraph(graph="agent.py:graph", threads="web-*"),))
    production.deploy("v1", agent())
    production.run("bill", thread="web-old")
    production.deploy("v2", agent())
    for number in range(20):
        production.run("bill", thread=f"web-{number}", tenant="acme")
    production.run("bill", thread="cron")
    timeline = Investigation(production.path, settings=settings).timeline()
    (finding,) = timeline.findings
    assert (finding.cause, timeline.rollout(finding, release="release=v2").affected) == ("invocation", ("cron",))


def test_the_settings_tell_graphs_of_one_shape_apart(dropped):
    dropped.deploy("v2", agent())
    for number in range(4):
        dropped.run("bill", thread=f"other-{number}", tenant="acme")
    assert rollout(dropped).outcome == "fixed"
    settings = Settings(graphs=(NamedGraph(graph="other.py:graph", threads="other-*"),))
    timeline = Investigation(dropped.path, settings=settings).timeline()
    assert timeline.rollout(timeline.findings[0], release="release=v2").outcome == "too-early"


@pytest.mark.parametrize(
    ("pruning", "says"),
    [({"keep": 1}, "20 earlier threads was pruned"), ({"older_than": "2026-03-03"}, "leaves out 3 affected")],
)
def test_pruning_the_healthy_threads_does_not_make_a_fault_look_fixed(production, pruning, says):
    production.deploy("v1", agent())
    production.run("bill", 3)
    production.run("bill", 19, tenant="acme")
    production.time += timedelta(days=3)
    production.run("bill", tenant="acme")
    production.deploy("v2", agent())
    production.connection.executescript(Investigation(production.path).plan_prune(**pruning).script())
    production.run("bill", 8, tenant="acme")
    found = rollout(production)
    assert (found.outcome, found.before.affected, found.before.exposed < 5) == ("too-early", 3, True)
    assert says in " ".join(found.unproven)


def test_a_default_that_hides_a_dropped_key_is_still_happening(dropped):
    dropped.deploy("v2", agent(Undeclared, default=True))
    dropped.run("bill", 4, tenant="acme")
    assert (rollout(dropped).outcome, counts(rollout(dropped))) == ("still-happening", ((3, 3), (4, 4)))


def test_runs_without_the_key_prove_nothing(dropped):
    dropped.deploy("v2", agent(default=True))
    dropped.run("bill", 4)
    found = rollout(dropped)
    assert (found.outcome, found.needed) == ("too-early", 3)
    assert "`tenant` was absent in 4 runs" in found.unproven[0]


def test_a_long_thread_counts_on_both_sides(production):
    production.deploy("v1", agent(Undeclared))
    production.run("bill", thread="long", tenant="acme")
    production.deploy("v2", agent())
    production.run("bill", thread="long", tenant="acme")
    assert (counts(rollout(production)), rollout(production).inherited) == (((1, 1), (0, 1)), ())


def test_a_key_lost_before_the_release_is_inherited(dropped):
    dropped.run("greet", thread="old", tenant="acme")
    dropped.deploy("v2", agent())
    dropped.run("bill", thread="old")
    dropped.run("bill", 2, tenant="acme")
    found = rollout(dropped)
    assert (found.inherited, found.affected, counts(found)[1], found.needed) == (("old",), (), (0, 3), 1)


def test_a_key_lost_again_is_new(dropped):
    dropped.run("greet", thread="old", tenant="acme")
    dropped.deploy("v2", agent(Undeclared))
    dropped.run("bill", thread="old", tenant="acme")
    assert (rollout(dropped).inherited, rollout(dropped).affected) == ((), ("old",))


def test_a_resumed_node_counts_in_the_release_that_resumed_it(production):
    production.deploy("v1", agent())
    production.run("approve", thread="failed")
    production.run("resume", thread="failed")
    production.run("approve", thread="paused", tenant="acme")
    production.deploy("v2", agent())
    production.run("resume", thread="paused")
    assert counts(rollout(production)) == ((1, 1), (0, 1))


@pytest.mark.parametrize(("large", "affected", "inherited"), [(True, ("long",), ()), (False, (), ("long",))])
def test_a_fault_that_is_reported_once_a_thread_is_looked_for_again(production, large, affected, inherited):
    production.deploy("v1", agent(large=True))
    production.run("store", thread="long")
    production.deploy("v2", agent(large=large))
    production.run("store", thread="long")
    found = rollout(production, check="oversized-value")
    assert (found.affected, found.inherited) == (affected, inherited)


def test_threads_too_short_to_grow_do_not_clear_growth(production):
    production.deploy("v1", agent())
    production.run("note", 8, thread="long")
    production.deploy("v2", agent())
    production.run("note", 20)
    found = rollout(production, check="unbounded-growth")
    assert (found.outcome, found.needed) == ("too-early", 19)
    assert "too few to show it" in found.unproven[0]


def test_young_threads_do_not_clear_a_fault_that_takes_two_turns(production):
    production.deploy("v1", agent(large=True))
    for thread in "abc":
        production.run("greet", thread=thread)
        production.run("store", thread=thread)
    production.deploy("v2", agent())
    production.run("store", 3)
    found = rollout(production, check="oversized-value")
    assert (found.outcome, found.needed) == ("too-early", 3)
    assert "past its first turn" in found.unproven[0]


def test_a_node_that_now_fails_otherwise_is_not_fixed(production):
    production.deploy("v1", agent())
    production.run("crash", 4)
    production.deploy("v2", agent())
    production.run("crash", 3, answer="no")
    assert (rollout(production).outcome, counts(rollout(production))) == ("too-early", ((4, 4), (0, 3)))


@pytest.mark.parametrize("key", ["channel", "assistant_id"])
def test_a_silent_entry_point_is_unproven_however_good_the_total(production, key):
    production.deploy("v1", agent())
    production.run("bill", 3, metadata={key: "email"})
    production.run("bill", 3, metadata={key: "web"}, tenant="acme")
    production.deploy("v2", agent())
    production.run("bill", 12, metadata={key: "web"}, tenant="acme")
    found = rollout(production, by=key if key == "channel" else None)
    assert (found.outcome, found.needed) == ("too-early", 3)
    assert [(e.name, e.outcome) for e in found.entry_points] == [
        (f"{key}=email", "unproven"),
        (f"{key}=web", "never-affected"),
    ]
    assert f"`{key}=email`, which used to fail" in found.unproven[0]
    unasked = rollout(production)
    assert (unasked.outcome, unasked.needed) == ("too-early", 3)
    assert f"3 more exposed threads from `{key}=email`" in unasked.reason


def traffic(production, *batches):
    """Each batch is a release, its metadata, and its numbers of healthy and failing threads."""
    for release, metadata, healthy, failing in batches:
        production.deploy(release, agent())
        production.run("bill", healthy, metadata=metadata, tenant="acme")
        production.run("bill", failing, metadata=metadata)
    return rollout(production)


WEB, EMAIL = {"door": "web"}, {"door": "email"}


def test_an_entry_point_that_was_never_redeployed_is_still_happening(production):
    found = traffic(production, ("v1", WEB, 1, 3), ("v1", EMAIL, 1, 2), ("v2", WEB, 6, 0), ("v1", EMAIL, 0, 2))
    assert (found.outcome, counts(found)) == ("still-happening", ((5, 7), (2, 8)))
    assert "It comes only from `door=email`. Those threads ran on `release=v1`." in found.reason


def test_a_rollback_is_never_fixed(production):
    assert traffic(production, ("v1", {}, 0, 3), ("v2", {}, 2, 0), ("v3", {}, 1, 0)).outcome == "fixed"
    quiet = traffic(production, ("v1", {}, 1, 0))
    assert (quiet.outcome, quiet.needed) == ("too-early", None)
    assert "the latest run was on the earlier `release=v1`" in quiet.reason
    failing = traffic(production, ("v1", {}, 0, 2))
    assert (failing.outcome, counts(failing)) == ("still-happening", ((3, 3), (2, 6)))


@pytest.mark.parametrize("other", [EMAIL, {}], ids=["named", "unnamed"])
def test_each_entry_point_that_failed_must_have_run_since(production, other):
    found = traffic(production, ("v1", WEB, 0, 3), ("v1", other, 0, 1), ("v2", WEB, 5, 0))
    assert (found.outcome, found.needed, found.suggested_by) == ("too-early", 1, "door")
    assert traffic(production, ("v2", other, 1, 0)).outcome == "fixed"


def test_metadata_that_comes_with_a_deploy_names_no_entry_point(production):
    before, after = {"podName": "a", "git_sha": "1"}, {"podName": "b", "git_sha": "2", **WEB}
    assert traffic(production, ("v1", before, 0, 3), ("v2", after, 3, 0)).outcome == "fixed"


def test_the_likely_release_is_the_one_that_ended_the_fault(production):
    def likely(*batches):
        traffic(production, *batches)
        timeline = production.timeline()
        return timeline.likely_release(timeline.findings[0]).value

    assert likely(("v1", {}, 0, 1), ("v2", {}, 0, 1)) == "v2"
    assert likely(("v3", {}, 1, 0), ("v4", {}, 1, 0)) == "v3"
    assert likely(("v2", {}, 0, 1)) == "v3"


def test_threads_paused_before_the_release_are_no_proof(production):
    """Had they failed when they were resumed, the failure would have been dated before the release."""
    production.deploy("v1", agent())
    for thread in "abcdef":
        production.run("approve", thread=thread, **({"tenant": "acme"} if thread in "def" else {}))
    production.deploy("v2", agent())
    for thread in "abcdef":
        production.run("resume", thread=thread)
    assert rollout(production).outcome == "too-early"


def test_clean_threads_do_not_cover_for_others_that_still_lack_the_key(dropped):
    dropped.deploy("v2", agent(default=True))
    dropped.run("bill", 3, tenant="acme")
    dropped.run("bill")
    assert (rollout(dropped).outcome, rollout(dropped).needed) == ("too-early", None)
    dropped.deploy("v2", agent(Undeclared))
    dropped.run("greet", thread="short-of-the-node", tenant="acme")
    assert rollout(dropped).affected == ("short-of-the-node",)


def test_a_thread_that_cannot_be_read_holds_fixed_back(dropped):
    dropped.deploy("v2", agent())
    dropped.run("bill", 4, tenant="acme")
    with dropped.connection:
        dropped.connection.execute("UPDATE checkpoints SET type = 'pickle' WHERE thread_id = 't7'")
    found = rollout(dropped)
    assert (found.outcome, found.needed) == ("too-early", None)
    assert "Left out: 1 thread that could not be read." in found.unproven


def test_runs_saved_only_on_exit_count(dropped):
    dropped.deploy("v2", agent())
    dropped.run("bill", 3, tenant="acme", durability="exit")
    assert rollout(dropped).outcome == "fixed"


def test_an_ignored_thread_is_not_taken_for_a_healthy_one(dropped):
    dropped.deploy("v2", agent(Undeclared))
    for n in range(3):
        dropped.run("bill", thread=f"probe-{n}", tenant="acme")
    timeline = Investigation(dropped.path, settings=Settings(ignore=(Ignore(thread="probe-*"),))).timeline()
    assert counts(timeline.rollout(timeline.findings[0], release="release=v2")) == ((3, 3), (0, 0))


def test_the_record_holds_no_state_value_and_no_markup_of_the_user_s(production):
    odd = {"channel": "a|b <img> [x](y)", "user_id": "ada@example.com"}
    for release in ("v1", "v2"):
        production.deploy(release, agent())
        production.run("crash", answer="private words", metadata=odd)
    record = rollout(production, check="node-error", by="channel").to_markdown()
    assert "| `channel=a\\|b <img> [x](y)` | 1 of 1 | 1 of 1 |" in record
    assert "private" not in record
    assert "ada" not in rollout(production, check="node-error", by="user_id").to_markdown()


@pytest.mark.parametrize(("quiet", "named"), [(0, True), (12, False)])
def test_the_trend_names_the_release_that_a_fault_began_with(production, quiet, named):
    production.deploy("v1", agent())
    production.run("bill", 4, tenant="acme")
    production.deploy("v2", agent())
    production.run("bill", quiet, tenant="acme")
    production.run("bill", 3)
    timeline = production.timeline()
    trend = timeline.trend(timeline.findings[0])
    assert [release.value for release in trend.releases] == ["v1", "v2"]
    assert (sum(p.affected for p in trend.periods), sum(p.exposed for p in trend.periods)) == (3, 7 + quiet)
    assert (trend.began_with is not None) == named == ("0 of 4 exposed threads" in (trend.remark or ""))


@pytest.mark.slow
def test_on_real_threads_an_unfixed_fault_is_seldom_called_fixed(production):
    """Each release changes nothing, and is one trial."""
    rng = random.Random(16)
    for release in range(20):
        production.deploy(f"v{release}", agent())
        for _ in range(6):
            production.run("bill", **({} if rng.random() < 0.3 else {"tenant": "acme"}))
    timeline = production.timeline()
    outcomes = [timeline.rollout(timeline.findings[0], release=f"release=v{n}").outcome for n in range(1, 20)]
    assert outcomes.count("fixed") <= 1 < outcomes.count("still-happening")


def call(*arguments):
    return CliRunner().invoke(commands, [arguments[0], str(SAMPLE_DATABASE), *arguments[1:]], catch_exceptions=False)


def test_in_the_samples_one_fault_is_fixed_and_one_goes_on_from_email():
    fixed = call("rollout", TIER, "--at", "2026-03-13", "--format", "json")
    assert fixed.exit_code == 0
    assert json.loads(fixed.stdout).items() >= {"outcome": "fixed", "after": {"exposed": 4, "affected": 0}}.items()
    going_on = call("rollout", TENANT, "--release", "release=1.5.0", "--by", "channel")
    assert going_on.exit_code == 1
    assert "It comes only from `channel=email`." in going_on.stdout
    (trend,) = json.loads(call("trend", TENANT, "--format", "json").stdout)["trends"]
    assert (trend["affected"], trend["exposed"]) == (3, 23)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["nothing", "--at", "2026-03-13"], f"{TIER}  missing-key/schema  customer_tier"),
        ([TIER, "--release", "release=9"], "1.5.0, 1.4.0"),
        ([TIER, "--release", "build=9"], "`release` and `user_id`"),
        ([TIER, "--release", "1.5.0"], "KEY=VALUE"),
        ([TIER, "--at", "2027-01-01"], "runs from 2026-03-09"),
        ([TIER, "--at", "2025-01-01"], "runs from 2026-03-09"),
        ([TIER], "The latest in the metadata is release=1.5.0"),
        ([TIER, "--at", "2026-03-13", "--by", "door"], "`channel`"),
    ],
)
def test_what_does_not_exist_is_answered_with_what_does(arguments, said):
    result = call("rollout", *arguments)
    assert result.exit_code == 2
    assert said in result.stderr


def test_a_check_of_some_threads_cannot_be_counted():
    desk = Investigation(SAMPLE_DATABASE)
    with pytest.raises(ForensicsError, match="every thread"):
        desk.timeline(desk.check(threads=["ticket-1042"]))
