"""What the parent makes of a child that leaks, dies or hangs, and what a whole replay leaves behind."""

import json
import os
import runpy
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from forensics.core.errors import GraphError
from forensics.runner import Agent, GraphRef, describe
from forensics.runner.launcher import Permissions

KEY = "Hd4sQ9wLx2Vb7NcT5mRk8YpZ3fGj6AeU"


def failure(spec):
    with pytest.raises(GraphError) as caught:
        describe(GraphRef(spec))
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


@pytest.mark.parametrize(
    ("spec", "reading"),
    [
        ("langgraph.json", "key = os.environ['CRM_API_KEY']"),
        ("agent.py", "key = dotenv.dotenv_values('settings/prod.env')['CRM_API_KEY']"),
        ("agent.py", "key = os.environ['CRM_API_KEY'] = open('key.txt').read()"),
    ],
)
@pytest.mark.parametrize("ending", ["raise ValueError(said)", "print(said); os._exit(3)"])
def test_a_secret_of_the_agents_environment_is_masked_before_its_error_is_cut(write, warm, spec, reading, ending):
    key = KEY + str(len(reading)) + ending[0]  # so that no case is helped by what another has taught
    write("settings/prod.env", f"CRM_API_KEY={key}"), write("key.txt", key)
    write("langgraph.json", json.dumps({"graphs": {"g": "./agent.py:graph"}, "env": "settings/prod.env"}))
    write("agent.py", f"import dotenv, os\n{reading}\nsaid = f'refused {{key}} ' * 5000\n{ending}")
    message = failure(spec)
    assert "refused [masked" in message
    assert not any(key[at : at + 6] in message for at in range(len(key) - 5))
    assert len(message) < 1100


def test_an_import_leaves_the_files_and_names_the_flag_for_what_is_refused(write, warm):
    write("agent.py", "import os\nos.mkdir('cache')\nopen('cache/a', 'w').close()\n{builder}")
    assert describe(GraphRef("agent.py")).file.endswith("agent.py")
    write("raw.py", "import io\nio.FileIO('out', 'w')\n{builder}")
    assert "--allow-writes" in failure("raw.py")
    assert sorted(path.name for path in Path().iterdir()) == ["agent.py", "raw.py"]


def test_only_the_end_of_a_childs_output_is_kept(write, warm):
    write("agent.py", "print('chatter\\n' * 2_000_000)\n{builder}")
    with Agent(GraphRef("agent.py"), Permissions()) as agent:
        agent.manifest({})
        assert 0 < len(agent._process._output) < 200_000


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_child_that_is_stuck_in_a_regex_ends_with_its_parent(write, how):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        write(
            "agent.py",
            f"""
            import os, re, socket
            line = socket.create_connection({server.getsockname()!r})
            line.sendall(b"%d" % os.getpid())
            re.match("(a+)+$", "a" * 60 + "!")
            """,
        )
        start = "from forensics.runner.agent import *; Agent(GraphRef('agent.py'), Permissions(None, True)).facts({})"
        with subprocess.Popen([sys.executable, "-c", start]) as parent, server.accept()[0] as line:
            line.settimeout(60)
            child = int(line.recv(100))
            parent.send_signal(how)
            try:
                assert line.recv(1) == b""
            except TimeoutError:
                os.kill(child, signal.SIGKILL)
                raise


SHOP = """
import functools, pathlib, sqlite3
from typing import TypedDict
from langgraph.graph import START, StateGraph

HERE = pathlib.Path(__file__).parent

class State(TypedDict):
    left: int

@functools.cache
def sales():
    db = sqlite3.connect(HERE / "sales.db", isolation_level=None)
    db.execute("CREATE TABLE IF NOT EXISTS sales (n)")
    return db

def sell(state):
    import outbox
    outbox.send()
    sales().execute("INSERT INTO sales VALUES (1)")
    with sqlite3.connect(HERE / "data/app.db") as app:
        app.execute("UPDATE stock SET n = n - 1")
        return {"left": app.execute("SELECT n FROM stock").fetchone()[0]}

builder = StateGraph(State).add_node(sell).add_edge(START, "sell")
"""
RECORD = """
import os, shutil, sqlite3, shop
from langgraph.checkpoint.sqlite import SqliteSaver
with SqliteSaver.from_conn_string("runs.db") as saver:
    for thread in "abc":
        shutil.copy("data/app.db", "before")
        shop.builder.compile(saver).invoke({"left": 0}, {"configurable": {"thread_id": thread}})
        os.replace("before", "data/app.db")
os.remove("sales.db"), shutil.rmtree("sent")
"""


@pytest.mark.slow
def test_a_refactor_of_code_that_writes_is_the_same_as_its_baseline_from_git(write):
    write("shop.py", SHOP), write(".gitignore", "data/")
    write("outbox.py", "import os\nos.makedirs('sent', exist_ok=True)\ndef send(): open('sent/mail', 'a').write('hi')")
    Path("data").mkdir()
    with closing(sqlite3.connect("data/app.db")) as app:
        app.executescript("CREATE TABLE stock (n); INSERT INTO stock VALUES (5)")
    subprocess.run([sys.executable, "-B", "-c", RECORD], check=True)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "*.py", ".gitignore"], ["commit", "-m", "First"]):
        subprocess.run(["git", *identity, *command], capture_output=True, check=True)
    write("shop.py", SHOP.replace("outbox.send()", "send = outbox.send\n    send()"))

    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*") if ".git" not in path.parts}

    before = files()
    impact = ["impact", "runs.db", "--graph", "shop.py:builder", "--baseline-ref", "HEAD", "--format", "json"]
    done = subprocess.run([sys.executable, "-m", "forensics", *impact], capture_output=True, text=True)
    assert [thread["outcome"] for thread in json.loads(done.stdout)["threads"]] == ["same"] * 3, done.stdout
    assert files() == before


LEAKY = """
import os
from typing import TypedDict
from langgraph.graph import START, StateGraph

class State(TypedDict):
    api_key: str

def work(state):
    return {}

builder = StateGraph(State).add_node(work).add_edge(START, "work")
"""
LEAK = """if state["api_key"]:
        print("sent", state["api_key"], "p" * 280)
        os._exit(1)
    import dotenv
    raise ValueError("CRM refused " + dotenv.dotenv_values(".env")["CRM_API_KEY"] + " as expired")"""


@pytest.mark.slow
def test_impact_shows_no_part_of_a_secret_from_a_thread_or_from_dotenv(write):
    in_state = KEY[::-1]
    write("old.py", LEAKY), write("new.py", LEAKY.replace("return {}", LEAK)), write(".env", f"CRM_API_KEY={KEY}")
    with SqliteSaver.from_conn_string("runs.db") as saver:
        graph = runpy.run_path("old.py")["builder"].compile(saver)
        for thread, key in (("dies", in_state), ("raises", "")):
            graph.invoke({"api_key": key}, {"configurable": {"thread_id": thread}})
    impact = ["impact", "runs.db", "--graph", "new.py:builder", "--baseline", "old.py:builder", "--format", "json"]
    said = subprocess.run([sys.executable, "-m", "forensics", *impact], capture_output=True, text=True).stdout
    assert "CRM refused [masked" in said and "p" * 20 in said
    assert [part for key in (KEY, in_state) for part in (key[:8], key[-8:]) if part in said] == []
