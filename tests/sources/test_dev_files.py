import datetime
import io
import os
import pickle
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forensics import ForensicsError, Investigation
from forensics.sources import inert_pickle, open_source
from tests.databases import execute, unpack
from tests.sources.servers import dev_thread

CHECKPOINTS, WRITES = ".langgraph_api/.langgraph_checkpoint.1.pckl", ".langgraph_api/.langgraph_checkpoint.2.pckl"
OPERATIONS = ".langgraph_api/.langgraph_ops.pckl"


class Calls:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def read(data):
    return inert_pickle.plain(inert_pickle.load(io.BytesIO(data)))


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_that_would_run_a_command_runs_nothing(tmp_path, protocol):
    mark = tmp_path / "ran"
    commands = [Calls(os.system, f"touch {mark}"), Calls(subprocess.call, ["touch", str(mark)])]
    data = pickle.dumps([*commands, Calls(eval, f"open({str(mark)!r}, 'w').close()")], protocol)
    assert [item["__type__"].rpartition(".")[2] for item in read(data)] == ["system", "call", "eval"]
    assert not mark.exists()
    pickle.loads(data)
    assert mark.exists()  # so the test could have failed


def test_such_a_pickle_runs_nothing_from_any_file_of_a_project(project):
    mark = project / "ran"
    for file in sorted((project / ".langgraph_api").iterdir()):
        original = file.read_bytes()
        file.write_bytes(pickle.dumps({"runs": Calls(os.system, f"touch {mark}")}, 2))
        for ask in (Investigation.threads, Investigation.store):
            with suppress(ForensicsError):
                ask(Investigation(project))
        file.write_bytes(original)
    assert not mark.exists()


def test_a_module_that_a_pickle_names_is_not_imported():
    assert read(b"cthis\ns\n.")["value"] == "this.s"
    assert "this" not in sys.modules


def test_times_and_ids_become_text_and_a_cycle_ends():
    zurich = datetime.timezone(datetime.timedelta(hours=2))
    loop = [uuid.UUID(int=5), datetime.datetime(2026, 3, 9, 14, 30, tzinfo=zurich), datetime.date(2026, 3, 9), b""]
    loop.append(loop)
    *values, cut = read(pickle.dumps(loop, 2))
    assert values == [str(uuid.UUID(int=5)), "2026-03-09T12:30:00+00:00", "2026-03-09", b""]
    assert cut["__type__"] == "undecodable"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_a_damaged_pickle_is_read_or_refused(data):
    whole = pickle.dumps({"a": [uuid.UUID(int=5), datetime.datetime(2026, 3, 9), {1, 2}, b"x"]}, 2)
    at = data.draw(st.integers(0, len(whole) - 1))
    with suppress(inert_pickle.DamagedPickleError):
        read(whole[:at] + data.draw(st.binary(max_size=2)) + whole[at + 1 :])


@pytest.mark.parametrize("name", [".", ".langgraph_api", CHECKPOINTS])
def test_the_project_its_folder_and_a_file_in_it_all_open_and_stay_as_they_were(project, name, monkeypatch):
    monkeypatch.chdir(project)
    before = {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in project.rglob("*.pckl")}
    investigation = Investigation(name)
    assert (investigation.notices, len(investigation.threads()), investigation.store().total) == ((), 23, 2)
    assert {
        path: (path.stat().st_mtime_ns, path.read_bytes()) for path in project.rglob("*.*") if path.is_file()
    } == before


def test_a_tools_database_is_passed_over_but_a_savers_is_not(project):
    execute(project / "shop.db", "CREATE TABLE orders (id)")
    assert Investigation(project).label.endswith(".langgraph_api")
    unpack("py-1.3.6", project)
    investigation = Investigation(project)
    assert investigation.label == "runs.db" and ".langgraph_api" in investigation.notices[-1]


def test_a_saver_inside_the_servers_folder_is_found(project):
    folder = project / ".langgraph_api"
    unpack("py-1.3.6", folder)
    for place in (project, folder):
        investigation = Investigation(place)
        assert (investigation.label, investigation.store().total) == ("runs.db", 2)
        assert investigation.notices[-1].endswith(f"pass {project / CHECKPOINTS}.")
    assert len(Investigation(project / CHECKPOINTS).threads()) == 23
    (project / CHECKPOINTS).unlink()
    assert (Investigation(project).label, Investigation(project).notices) == ("runs.db", ())


def test_the_list_of_runs_is_not_needed(project):
    chat = dev_thread("chat")
    assert [context["user_id"] for context in open_source(project).run_contexts(chat).values()] == ["u-17"] * 2
    (project / OPERATIONS).write_bytes(b"cut short")
    assert len(Investigation(project).threads()) == 23
    assert open_source(project).run_contexts(chat) == {}


def test_a_running_server_is_noticed_and_its_url_offered(project):
    os.utime(project / CHECKPOINTS, (time.time() - 600,) * 2)
    (notice,) = Investigation(project).notices
    assert "is running" in notice and notice.endswith("http://127.0.0.1:8660")
    (project / CHECKPOINTS).unlink()
    with pytest.raises(ForensicsError, match=r"saves them when it stops.*http://127.0.0.1:8660"):
        Investigation(project)


def rewrite(path, change):
    content = inert_pickle.load(io.BytesIO(path.read_bytes()))
    change(content)
    path.write_bytes(pickle.dumps(content, 2))


def test_a_run_whose_checkpoints_were_never_saved_is_noticed(project):
    rewrite(project / CHECKPOINTS, lambda threads: threads.pop(dev_thread("chat")))
    assert "was killed" in Investigation(project).notices[0]


def test_a_bad_entry_costs_that_checkpoint_alone(project):
    def spoil(threads):
        line = threads[dev_thread("chat")][""]
        line[min(line)] = "nonsense"

    rewrite(project / CHECKPOINTS, spoil)
    history = Investigation(project).history(dev_thread("chat"))
    assert [bool(checkpoint.problem) for checkpoint in history.checkpoints] == [True] + [False] * 9


@pytest.mark.parametrize("file", [CHECKPOINTS, WRITES])
def test_a_damaged_or_missing_file_is_never_a_clean_result(project, file):
    (project / file).write_bytes((project / file).read_bytes()[:-40])
    with pytest.raises(ForensicsError, match="is damaged"):
        Investigation(project).check()
    (project / file).unlink()
    with pytest.raises(ForensicsError, match=r"no checkpoints yet|is missing"):
        Investigation(project).check()


def test_a_transcript_is_followed(project):
    messages = Investigation(project).history(dev_thread("transcript")).latest.values["messages"]
    assert [message["content"] for message in messages] == ["hi", "hello"]
