from contextlib import suppress

import pytest
from langgraph.graph import StateGraph

from forensics import Investigation
from tests.databases import config, saver_at
from tests.replay import agents


@pytest.fixture
def record(tmp_path):
    def send(name, *steps, serde=None, store=None, **options):
        """Each step is an input, or a function of the graph. The error is the incident."""
        made = getattr(agents, name)()
        with saver_at(tmp_path / "a.db", serde=serde) as saver:
            graph = (made.compile() if isinstance(made, StateGraph) else made).copy(
                {"checkpointer": saver, "store": store}
            )
            for step in steps:
                with suppress(KeyError, ZeroDivisionError):
                    step(graph) if callable(step) else graph.invoke(step, config(), **options)
        return Investigation(tmp_path / "a.db")

    return send
