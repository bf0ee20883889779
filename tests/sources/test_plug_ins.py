import sys
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import forensics.sources
from forensics import ForensicsError, Investigation
from forensics.sources.server_url import ServerUrl
from forensics.testing import SourceTests
from tests.databases import unpack

TOY = """
import sqlite3
from contextlib import closing

from forensics.sources.rows import CheckpointRow, Source, WriteRow

class ToySource(Source):
    schemes = ("toy",)

    def __init__(self, url, timeout_seconds):
        self.label = self.identity = url

    def ask(self, query, *parameters):
        with closing(sqlite3.connect(self.label.removeprefix("toy://"))) as connection:
            return connection.execute(query, parameters).fetchall()

    def thread_ids(self):
        return [thread for (thread,) in self.ask("SELECT DISTINCT thread_id FROM checkpoints")]

    def rows(self, thread_id):  # in the wrong order, which is allowed
        columns = "checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, value"
        yield from map(WriteRow._make, self.ask(f"SELECT {columns} FROM writes WHERE thread_id = ?", thread_id))
        columns = "checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata"
        rows = self.ask(f"SELECT {columns} FROM checkpoints WHERE thread_id = ? ORDER BY 2 DESC", thread_id)
        yield from map(CheckpointRow._make, rows)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(code, target="toy_store:ToySource"):
        (tmp_path / "toy_store.py").write_text(code)
        (tmp_path / "toy-1.dist-info").mkdir()
        (tmp_path / "toy-1.dist-info/METADATA").write_text("Name: toy\nVersion: 1\n")
        (tmp_path / "toy-1.dist-info/entry_points.txt").write_text(f"[forensics.sources]\ntoy = {target}\n")
        monkeypatch.syspath_prepend(tmp_path)
        return f"toy://{unpack('py-1.3.6', tmp_path)}"

    yield install
    for name in ("toy_store", "forensics.sources.toy"):
        sys.modules.pop(name, None)


class TestAPlugIn(SourceTests):
    @pytest.fixture
    def url(self, install):
        return install(TOY)


def test_one_file_in_the_package_is_a_store_too(install, tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(TOY)
    monkeypatch.setattr(forensics.sources, "__path__", [*forensics.sources.__path__, str(tmp_path)])
    path = unpack("py-1.3.6", tmp_path)
    assert Investigation(f"toy://{path}").check().findings == Investigation(path).check().findings


def test_what_a_store_lacks_skips_the_checks_that_need_it(install):
    result = Investigation(
        install(TOY.replace("    schemes", '    lacks = frozenset({"writes"})\n    schemes'))
    ).check()
    assert "raw writes" in result.skipped_checks["parallel-write"]


@pytest.mark.parametrize(
    ("code", "said"),
    [("import no_such_driver", "cannot be loaded: ModuleNotFoundError"), ("ToySource = 5", "is not a Source class")],
)
def test_a_broken_plug_in_is_named(install, code, said):
    with pytest.raises(ForensicsError, match=f"toy_store:ToySource.*{said}"):
        Investigation(install(code))


@pytest.mark.parametrize("scheme", ["mysql", "rows", "s"])
def test_an_unknown_scheme_is_refused_without_its_password(scheme):
    with pytest.raises(ForensicsError, match=r"not supported|neither a file") as refusal:
        Investigation(f"{scheme}://root:hunter2@db/agents")
    assert "hunter2" not in str(refusal.value)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.text("aZ9@/?:#&=+ é", min_size=1, max_size=12),
    st.sampled_from(["", "?authSource=admin", "?appName=me@work&tls=true"]),
    st.booleans(),
)
def test_a_password_is_split_off_whether_or_not_it_is_escaped(password, options, escaped):
    typed = quote(password, safe="") if escaped or "=" in password else password
    url = ServerUrl.parse(f"mongodb://reader:{typed}@a:1,b:2/agents{options}")
    assert (url.password, url.label) == (password, "mongodb://reader@a:1,b:2/agents")
    assert ServerUrl.parse(url.for_driver(())) == url
