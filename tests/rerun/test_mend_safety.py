"""A repair loses no key, says truly how it leaves the thread, and marks its runs."""

import runpy
from contextlib import suppress
from pathlib import Path

import pytest
from langgraph.types import Command

from forensics import ForensicsError, Investigation, ReplayOptions, Settings
from forensics.config.project import NamedGraph
from forensics.core.model import MENDED
from tests.databases import config
from tests.rerun.test_mend import live  # noqa: F401

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.slow]
VARIANTS = """

class Bare(TypedDict, total=False):
    log: Annotated[list, operator.add]


class BareInner(TypedDict, total=False):
    depot: str


def two_deep(state):
    deep = line(("note", inner_note), ("use", inner_use), state=state).compile()
    return line(("a", says("a")), ("middle", line(("deep", deep), state=Inner).compile()), state=Outer)


bare_echoing = line(("a", says("a")), ("echo", echo), state=Bare)
bare_crashing = line(("a", says("a")), ("flaky", flaky), state=Bare)
renamed = line(("first", says("a")), ("flaky", flaky))
bare_inside = two_deep(BareInner)
deep = line(("first", inner_note), ("use", inner_use), state=Inner).compile()
renamed_inside = line(("a", says("a")), ("middle", line(("deep", deep), state=Inner).compile()), state=Outer)


class Chat(MessagesState):
    log: list


def agent_with(name):
    tools = ToolNode([tool(name, description="Answers.")(lambda: "3")])
    return line(("agent", call_price), ("tools", tools), ("flaky", flaky), state=Chat)


seller, buyer = agent_with("price"), agent_with("bid")
"""


@pytest.fixture
def site(live):  # noqa: F811
    with Path("depot.py").open("a") as file:
        file.write(VARIANTS)
    return live


def run_script(site, name):
    graph = runpy.run_path("depot.py")[name].compile(site.saver)
    return runpy.run_path("mend_threads.py")["mend"](graph)


@pytest.mark.parametrize(("name", "check"), [("echoing", "duplicated-items"), ("crashing", "node-error")])
def test_a_thread_that_would_lose_a_value_is_left_out(site, name, check):
    site.start(name, t=[{"log": ["x"], "depot": "north", "photo": {}}], empty=[{"log": ["x"], "photo": {}}])
    site.name = f"bare_{name}"
    result = site.rehearse(check)
    assert [one.thread_id for one in result.ready] == ["empty"]
    reason = next(one.reason for one in result.threads if one.thread_id == "t")
    assert reason.startswith("It would lose `depot`, which this graph does not store. Name the graph that wrote it")


def test_a_subgraph_loses_no_value_either(site):
    site.start("nested")
    site.name = "bare_inside"
    (thread,) = site.rehearse("missing-key", values={"depot": "north"}).threads
    assert thread.reason.startswith("It would lose `notes`, which the subgraph `middle|deep` does not store.")
    site.name = "nested"
    assert site.rehearse("missing-key", values={"depot": "north"}).ok
    assert "other keys: ['notes']" in run_script(site, "bare_inside")["t"]


def test_the_script_writes_nothing_with_a_graph_that_has_other_keys(site):
    site.start("echoing", t=[{"log": ["x"], "depot": "north"}])
    site.rehearse("duplicated-items")
    before = list(site.saver.list(None))
    assert run_script(site, "bare_echoing")["t"].startswith("skipped: it was rehearsed on a graph with other keys")
    assert list(site.saver.list(None)) == before
    assert (site.mend(), site.state().values["depot"]) == ({"t": "mended"}, "north")


def test_a_graph_that_lacks_a_node_is_taken_only_on_the_user_s_word(site):
    site.start("crashing")
    site.name = "renamed"
    refused = site.rehearse("node-error")
    assert (refused.script, refused.threads[0].reason[:44]) == ("", "It uses `a`, which this graph does not have,")
    assert site.rehearse("node-error", may_lack=["a"]).ok
    assert run_script(site, "renamed") == {"t": "mended"}


@pytest.mark.parametrize(
    ("name", "wrong", "check", "lacks"),
    [
        ("echo_then_ask", "echoing", "duplicated-items", "`ask`"),
        ("guarded", "echoing", "duplicated-items", "`charge`"),
        ("nested", "renamed_inside", "missing-key", "`note`"),
        ("seller", "buyer", "node-error", "`price`"),
    ],
)
def test_a_graph_with_every_key_may_still_be_another_one(site, name, wrong, check, lacks):
    Path("fixed").unlink(missing_ok=True)
    graph = runpy.run_path("depot.py")[name]
    with suppress(KeyError, ZeroDivisionError):
        getattr(graph, "compile", lambda: graph)().copy({"checkpointer": site.saver}).invoke({"log": ["x"]}, config())
    Path("fixed").touch()
    site.name = wrong
    assert site.rehearse(check).threads[0].reason.startswith(f"It uses {lacks}, which this graph does not have")


def test_no_word_of_the_user_s_excuses_the_node_that_a_thread_waits_at(site):
    site.start("echo_then_ask", t=[{"log": ["x"]}])
    site.name = "echoing"
    assert site.rehearse("duplicated-items", may_lack="ask").threads[0].reason.startswith("It waits at `ask`, and")


def test_a_thread_that_the_settings_give_to_another_graph_is_left_out(site):
    site.start("crashing", mine=[{"log": []}], theirs=[{"log": []}])

    def mend(*graphs):
        investigation = Investigation("a.db", settings=Settings(graphs=graphs))
        return investigation.mend(site.finding("node-error"), ReplayOptions(graph="./depot.py:crashing"))

    other = NamedGraph(graph="depot.py:twin", threads="theirs")
    for graphs in ([other], [NamedGraph(graph="depot.py:crashing", threads="mine")]):
        assert [one.thread_id for one in mend(*graphs).ready] == ["mine"]
    assert mend(other).threads[1].reason.startswith("The settings give this thread to `depot.py:twin`")
    assert mend(NamedGraph(graph="depot.py:twin")).ok
    Path("langgraph.json").write_text('{"graphs": {"shop": "./depot.py:crashing"}}')
    for spelling in ("depot:crashing", "langgraph.json:shop"):
        assert [one.thread_id for one in mend(NamedGraph(graph=spelling, threads="mine")).ready] == ["mine"]
    Path("other").mkdir()
    Path("other/depot.py").touch()
    with pytest.raises(ForensicsError, match=r"give this thread to `other\.depot:crashing`"):
        mend(NamedGraph(graph="other.depot:crashing", threads="*"))


@pytest.mark.parametrize("live", ["sqlite", "postgres"], indirect=True)
def test_a_thread_that_stays_failed_is_not_called_mended_and_its_failure_can_be_mended_next(site):
    site.start("echo_then_use", t=[{"log": ["x"]}])
    result = site.rehearse("duplicated-items")
    assert result.headline() == "0 of 1 thread can be mended. 1 thread can be edited, but will stay failed."
    assert (result.threads[0].outcome, result.threads[0].notes[0][:25]) == ("edited", "It stays failed at `use`.")
    assert not result.ok
    assert site.mend()["t"].startswith("edited, but still failed at use.")
    assert site.rehearse("missing-key", values={"depot": "north"}).ok
    assert (site.mend(), site.state().values["log"]) == ({"t": "mended"}, ["x", "a", "tea", "north"])


@pytest.mark.parametrize("live", ["sqlite", "postgres"], indirect=True)
def test_a_paused_thread_takes_a_second_edit_of_another_key(site):
    site.start("echo_then_ask", t=[{"log": ["x"]}, Command(update={"depot": "north"}, resume="one")])
    refused = site.rehearse("duplicated-items", values_by_thread={"t": {"depot": "south"}}).threads[0].reason
    assert refused.startswith("An update of `depot` is pending, and a second would collide. Mend it once")
    assert site.rehearse("duplicated-items").ok
    assert site.mend() == {"t": "mended, and waits at ask"}
    ended = site.graph.invoke(Command(resume="two"), config())
    assert ended == {"log": ["x", "a", "tea", "one", "two"], "depot": "north"}


def test_no_edit_goes_where_the_saver_would_ignore_it(site):
    site.start("echo_then_ask", t=[{"log": ["x"]}])
    writes = [("__resume__", "one"), ("depot", "north")]  # in the order of older releases
    site.saver.put_writes(site.state().config, writes, "00000000-0000-0000-0000-000000000000")
    assert "a second would be lost" in site.rehearse("duplicated-items").threads[0].reason


def test_the_resumed_run_has_the_stored_config_and_is_marked(site):
    site.start("visiting", t=[])
    Path("fixed").unlink()
    with pytest.raises(ZeroDivisionError):
        site.graph.invoke({"log": []}, config("t", release="1", tenant="acme"), context={"user": "ann"})
    Path("fixed").touch()
    assert site.rehearse("node-error", {"context": {"user": "ann"}}).ok
    site.mend()
    assert site.state().values["log"] == ["ann acme 1.0"]
    assert (site.state().metadata["release"], site.state().metadata[MENDED]) == ("1", True)
