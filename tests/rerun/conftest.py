from pathlib import Path

import pytest
from langgraph.types import Command

from forensics import Investigation, ReplayOptions
from tests.databases import config, saver_at
from tests.rerun import orders
from tests.rerun.till import Till

ORDERS = {"small-1": [10], "small-2": [20, 30], "small-3": [5, 5, 5], "approved": [200], "waiting": [300]}


class Desk:
    def __init__(self, database, folder):
        self.database, self.old, self.new = str(database), folder / "old.py", folder / "new.py"
        self.old.write_text(Path(orders.__file__).read_text())

    def edit(self, *changes):
        code = self.old.read_text()
        for old, new in changes:
            assert old in code
            code = code.replace(old, new)
        self.new.write_text(code)
        return ["--graph", f"{self.new}:graph", "--baseline", f"{self.old}:graph"]

    def impact(self, *changes, source=None, options=None, **more):
        _, graph, _, baseline = self.edit(*changes)
        opened = source or Investigation(self.database)
        return opened.impact(ReplayOptions(graph=graph, baseline=baseline, **(options or {})), **more)


@pytest.fixture(scope="session")
def orders_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("orders") / "orders.db"
    with saver_at(path) as saver:
        graph = orders.builder.compile(saver)
        for thread, prices in ORDERS.items():
            graph.invoke({"prices": prices}, config(thread))
        graph.invoke(Command(resume="yes"), config("approved"))
    return path


@pytest.fixture
def desk(orders_database, tmp_path):
    return Desk(orders_database, tmp_path)


@pytest.fixture
def till(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Till()
