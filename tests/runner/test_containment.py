"""The private view of the user's files. Each test also checks that the real folder is as it was."""

import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from tests.runner import file_operations

HERE = Path(__file__).resolve().parent
PYTHON = os.environ.get("FORENSICS_TEST_PYTHON", sys.executable)  # to try another release of Python by hand


def snapshot(folder):
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in (folder, *folder.rglob("*"))
    }


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return Path.cwd()


@pytest.fixture
def contained(project, tmp_path):
    """Gives the result and the writes of each run."""

    def run(on_import, *runs, kernel=False, allow_writes=False, source=None):
        (store := tmp_path / "store").mkdir()
        given = {"store": str(store), "kernel": kernel, "allow_writes": allow_writes, "source": source}
        given |= {"on_import": textwrap.dedent(on_import), "runs": list(map(textwrap.dedent, runs))}
        before = snapshot(project)
        done = subprocess.run(
            [PYTHON, "-B", str(HERE / "contained.py")], input=json.dumps(given), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert allow_writes or snapshot(project) == before
        return [tuple(one) for one in json.loads(done.stdout)]

    return run


def database(name, script="CREATE TABLE stock (item, n); INSERT INTO stock VALUES ('pen', 5)", mode="delete"):
    with closing(sqlite3.connect(name)) as connection:
        connection.executescript(f"PRAGMA journal_mode = {mode}; {script}")


def stock_change(n):
    return {"tables": {"stock": {"added": [{"item": "pen", "n": n}], "removed": [{"item": "pen", "n": 5}]}}}


@pytest.mark.parametrize("steps_on_import", [0, 15])
def test_random_operations_act_as_on_a_real_copy(contained, project, tmp_path, monkeypatch, steps_on_import):
    seeds = range(int(os.environ.get("FORENSICS_TEST_SEEDS", "20")))
    file_operations.make_folder(project)
    runs = [f"result = file_operations.run({seed}, 40)" for seed in seeds]
    in_views = contained(f"import file_operations; file_operations.run(1001, {steps_on_import})", *runs, runs[0])
    assert in_views[-1] == in_views[0]
    assert sum(bool(writes) for _, writes in in_views) > len(seeds) / 2
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # a move from another disk acts otherwise
    for seed in seeds:
        monkeypatch.chdir(shutil.copytree(project, tmp_path / f"copy-{seed}/project", symlinks=True))
        file_operations.run(1001, steps_on_import)
        assert in_views[seed][0] == file_operations.run(seed, 40), f"seed {seed}"


def test_writes_say_what_changed(contained, tmp_path):
    for name in ("log.txt", "gone.txt", "same.txt", "old.txt", "run.sh"):
        Path(name).write_text("first\n")
    database("app.db")
    outside = tmp_path / "outside.txt"
    ((_, writes),) = contained(
        "",
        f"""
        open("log.txt", "a").write("second\\n")
        os.remove("gone.txt")
        Path("same.txt").write_text("first\\n")
        os.renames("old.txt", "kept/new.txt")
        os.chmod("run.sh", 0o755)
        os.symlink("log.txt", "latest")
        Path("image").write_bytes(b"\\xff")
        Path({str(outside)!r}).write_text("far")
        Path("brief").touch(), os.remove("brief")
        tempfile.mkstemp(), Path(tempfile.gettempdir(), "forensics-test-scratch").touch()
        with sqlite3.connect("app.db") as app:
            app.execute("INSERT INTO stock VALUES ('pen', 5)")
            app.execute("CREATE INDEX by_item ON stock (item)")
        """,
    )
    assert not outside.exists()
    assert writes == {
        str(outside): {"text": "far"},
        "app.db": {
            "tables": {"stock": {"added": [{"item": "pen", "n": 5}]}},
            "schema": {"added": ["CREATE INDEX by_item ON stock (item)"]},
        },
        "gone.txt": {"deleted": True},
        "image": {"bytes": 1, "sha256": hashlib.sha256(b"\xff").hexdigest()},
        "kept": {"folder": True},
        "kept/new.txt": {"text": "first\n"},
        "latest": {"link": "log.txt"},
        "log.txt": {"appended": "second\n"},
        "old.txt": {"deleted": True},
        "run.sh": {"mode": "755"},
    }


def test_rows_are_compared_exactly_in_every_kind_of_table(contained):
    database(
        "app.db",
        """
        CREATE TABLE names (name COLLATE NOCASE, n); INSERT INTO names VALUES ('ann', 0), ('bo', 1), ('cy', NULL);
        CREATE TABLE keyed (id PRIMARY KEY) WITHOUT ROWID; INSERT INTO keyed VALUES (1), (2);
        CREATE TABLE moved (n); INSERT INTO moved VALUES (1), (2);
        CREATE TABLE dropped (n); INSERT INTO dropped VALUES (1e999);
        """,
    )
    script = """
        UPDATE names SET name = 'Ann' WHERE n = 0; UPDATE names SET n = 1.0 WHERE n = 1;
        DELETE FROM keyed WHERE id = 1; DELETE FROM moved WHERE n = 1; INSERT INTO moved VALUES (1); DROP TABLE dropped
        """
    ((_, writes),) = contained("", f"sqlite3.connect('app.db').executescript({script!r})")
    assert writes["app.db"]["tables"] == {
        "dropped": {"removed": [{"n": "inf"}]},
        "keyed": {"removed": [{"id": 1}]},
        "names": {
            "added": [{"name": "Ann", "n": 0}, {"name": "bo", "n": 1.0}],
            "removed": [{"name": "ann", "n": 0}, {"name": "bo", "n": 1}],
        },
    }


def test_files_that_the_import_opened_start_each_run_as_it_left_them(contained):
    Path("app.log").write_text("old\n")
    on_import = """
        import logging.handlers, shelve
        os.makedirs(".cache/models")
        logging.getLogger().addHandler(logging.handlers.RotatingFileHandler("app.log", maxBytes=8, backupCount=2))
        audit, counter, shelf = open("audit.txt", "a"), open("counter", "w+"), shelve.open("carts")
        scratch = Path(tempfile.mkdtemp())
        audit.write("started\\n"), counter.write("0")
        shelf["items"] = 0
        """
    run = """
        logging.error("a line")
        audit.write("sold\\n"), counter.write("1"), counter.seek(0)
        shelf["items"] += 1
        (scratch / "once").open("x").close()
        result = [Path("app.log").read_text(), counter.read(), shelf["items"], os.listdir(".cache")]
        """
    first, second = contained(on_import, run, run)
    assert first == second
    assert first[0] == ["a line\n", "01", 1, ["models"]]
    written = {name: change for name, change in first[1].items() if not name.startswith("carts")}
    assert written == {"audit.txt": {"appended": "sold\n"}, "counter": {"appended": "1"}}
    assert len(first[1]) > len(written)


def test_a_file_that_a_run_leaves_open_still_shows_in_the_next(contained):
    runs = contained("", "kept = open('out', 'a'); kept.write('one')", "kept.write('two')", "")
    assert [writes for _, writes in runs] == [{"out": {"text": "one"}}, {"out": {"text": "two"}}, {}]


def test_what_a_factory_writes_lasts_until_it_is_called_again(contained):
    build, run = "# build\nopen('notes', 'a').write('{}')", "result = Path('notes').read_text()"
    runs = contained("Path('notes').write_text('i')", run, build.format("a"), run, run, build.format("b"), run)
    assert runs == [("i", {}), ("ia", {}), ("ia", {}), ("ib", {})]


def test_the_stand_ins_can_be_held_and_copied_as_built_in_functions_can(contained):
    run = "import copy; result = copy.deepcopy(type('Holder', (), {'here': os.getcwd})().here)()"
    assert contained("", run) == [(str(Path.cwd()), {})]


USED = "sum(path.stat().st_blocks * 512 for path in STORE.rglob('*'))"


def test_large_files_are_not_copied_to_be_read_or_appended_to(contained):
    Path("big.txt").write_text("x" * 3_000_000)
    database("big.db", "CREATE TABLE t (b); INSERT INTO t VALUES (zeroblob(3000000))", "wal")
    reading, read_back = contained(
        "db = sqlite3.connect('big.db'); db.executescript('PRAGMA journal_mode=WAL; CREATE TABLE IF NOT EXISTS t (b)')",
        f"open('big.txt', 'a').write('y'); result = db.execute('SELECT length(b) FROM t').fetchone()[0], {USED}",
        "open('big.txt', 'a').write('z'); result = Path('big.txt').read_text() == 'x' * 3_000_000 + 'z'",
    )
    assert reading[0][0] == 3_000_000
    assert reading[0][1] < 200_000
    assert reading[1] == {"big.txt": {"appended": "y"}}
    assert read_back == (True, {"big.txt": {"appended": "z"}})


CONNECTIONS = {
    "plain": "sqlite3.connect('app.db')",
    "dbapi2": "sqlite3.dbapi2.connect(Path('app.db').absolute())",
    "class": "sqlite3.Connection(b'app.db')",
    "factory": "sqlite3.connect('app.db', factory=type('Own', (sqlite3.Connection,), {}))",
    "uri": "sqlite3.connect(Path('app.db').absolute().as_uri() + '?mode=rw', uri=True)",
    "attached": "sqlite3.connect(':memory:').execute('ATTACH ? AS app', ['app.db']).connection",
    "attached to a file": "sqlite3.connect('other.db').execute(\"ATTACH 'app.db' AS 'a b'\").connection",
    "script": "sqlite3.connect('').executescript(\"/* ; */ attach database 'app' || '.db' as [app];\").connection",
}


@pytest.mark.parametrize("mode", ["delete", "wal"])
@pytest.mark.parametrize("connect", CONNECTIONS.values(), ids=CONNECTIONS)
def test_a_connection_from_the_import_writes_to_each_runs_own_copy(contained, connect, mode):
    database("app.db", mode=mode)
    sell = """
        cursor.execute("UPDATE stock SET n = n - 1"), db.commit()
        result = sqlite3.connect("app.db").execute("SELECT n FROM stock").fetchone()[0]
        """
    forget_to_commit = "db.execute('DELETE FROM stock')"
    read = "result = cursor.execute('SELECT n FROM stock').fetchone()[0]"
    runs = contained(f"db = {connect}; cursor = db.cursor()", sell, forget_to_commit, read, sell)
    sold = (4, {"app.db": stock_change(4)})
    assert runs == [sold, (None, {}), (5, {}), sold]


def test_a_connection_keeps_its_state_when_it_moves_to_the_copy(contained):
    database(
        "app.db",
        "CREATE TABLE a (id PRIMARY KEY); CREATE TABLE b (id REFERENCES a); INSERT INTO a VALUES (1), (2), (3)",
    )
    on_import = """
        db = sqlite3.connect("app.db")
        db.row_factory, db.label = sqlite3.Row, "ours"
        db.create_function("twice", 1, lambda n: 2 * n)
        db.executescript("PRAGMA foreign_keys = ON; CREATE TEMP TABLE seen (n); INSERT INTO seen VALUES (7)")
        """
    run = """
        db.execute("INSERT INTO seen VALUES (8)")
        for row in db.execute("SELECT id FROM a"):
            db.executemany("INSERT INTO b VALUES (?)", iter([[row["id"]]]))
        with contextlib.suppress(sqlite3.IntegrityError):
            db.execute("INSERT INTO b VALUES (99)")
        result = [db.label, *db.execute("SELECT twice(sum(id)), (SELECT sum(n) FROM seen) FROM b").fetchone()]
        db.rollback()
        """
    assert contained(on_import, run, run) == [(["ours", 12, 15], {})] * 2


def test_a_database_in_memory_is_put_back_too(contained):
    run = "db.execute('UPDATE t SET n = n + 1'), db.commit(); rows = db.execute('SELECT n FROM t'); result = next(rows)"
    on_import = "db = sqlite3.connect(':memory:'); db.execute('CREATE TABLE t AS SELECT 0 n UNION VALUES (5), (6)')"
    assert contained(on_import, run, run, run) == [([1], {})] * 3


def test_threads_share_a_view_and_sqlite_still_checks_them(contained):
    database("app.db")
    on_import = """
        from concurrent.futures import ThreadPoolExecutor
        shared = sqlite3.connect("app.db", check_same_thread=False, isolation_level=None)
        own = sqlite3.connect("app.db")
        def sell(number):
            shared.execute(f"SELECT {number} FROM stock").fetchall()
            shared.execute(f"UPDATE stock SET n = n - 1 WHERE {number + 1}")
            with open("sold", "a") as file:
                file.write("x")
        """
    run = """
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(sell, range(4)))
            result = type(pool.submit(own.execute, "SELECT 1").exception()).__name__
        """
    expected = ("ProgrammingError", {"app.db": stock_change(1), "sold": {"text": "xxxx"}})
    assert contained(on_import, *[run] * 20) == [expected] * 20


@pytest.mark.parametrize("kernel", [False, True])
def test_a_live_database_is_read_with_its_log(contained, kernel):
    database("app.db", mode="wal")
    with closing(sqlite3.connect("app.db", isolation_level=None)) as live:
        live.execute("INSERT INTO stock VALUES ('ink', 1)")
        for suffix in ("", "-wal"):  # as a backup, or a crash, leaves it
            shutil.copy(f"app.db{suffix}", f"left.db{suffix}")
        run = "result = sqlite3.connect({!r}, isolation_level=None).execute('DELETE FROM stock WHERE n = 1').rowcount"
        runs = contained("", run.format("app.db"), run.format("left.db"), kernel=kernel)
    change = {"tables": {"stock": {"removed": [{"item": "ink", "n": 1}]}}}
    assert runs == [(1, {"app.db": change}), (1, {"left.db": change})]


def test_backups_go_to_the_view(contained):
    database("app.db"), database("old.db", "CREATE TABLE stock (item, n)")
    run = (
        "db = sqlite3.connect('app.db'); db.execute('VACUUM INTO ?', ['new.db']); db.backup(sqlite3.connect('old.db'))"
    )
    ((_, writes),) = contained("", run)
    assert writes["old.db"]["tables"] == writes["new.db"]["tables"] == {"stock": {"added": [{"item": "pen", "n": 5}]}}


def test_sqlalchemy_and_aiosqlite(contained):
    database("app.db", mode="wal")
    on_import = """
        import asyncio, aiosqlite, sqlalchemy
        engine = sqlalchemy.create_engine("sqlite:///app.db")
        stock = sqlalchemy.Table("stock", sqlalchemy.MetaData(), autoload_with=engine)
        async def sell():
            async with aiosqlite.connect("app.db") as db:
                await db.execute("UPDATE stock SET n = n - 2")
                await db.commit()
        """
    run = """
        with engine.begin() as db:
            db.execute(stock.update().values(n=stock.c.n - 1))
        asyncio.run(sell())
        with engine.connect() as db:
            result = db.scalar(sqlalchemy.select(stock.c.n))
        """
    assert contained(on_import, run, run) == [(2, {"app.db": stock_change(2)})] * 2


def test_what_goes_around_the_view_is_refused_and_recorded(contained):
    Path("kept").write_text("kept")
    os.mkfifo("pipe")
    run = """
        import posix
        for attempt in (
            lambda: io.FileIO("kept", "w"),
            lambda: posix.unlink("kept"),
            lambda: posix.chmod("kept", 0),
            lambda: os.fchmod(posix.open("kept", os.O_RDONLY), 0),
            lambda: open("pipe", "w"),
        ):
            with contextlib.suppress(OSError):
                attempt()
        result = refused
        """
    ((refused, _),) = contained("", run)
    assert ["--allow-writes" in what for what in refused] == [True] * 5


def test_the_kernel_stops_native_code_and_programs(contained):
    import ctypes

    if sys.platform != "linux" or ctypes.CDLL(None).syscall(444, None, 0, 1) < 1:
        pytest.skip("needs Landlock")
    Path("kept").write_text("kept")
    run = """
        import ctypes, subprocess
        from concurrent.futures import ThreadPoolExecutor
        libc = ctypes.CDLL(None)
        with tempfile.NamedTemporaryFile() as file:
            subprocess.run(f"echo lost > kept; touch new; echo mine > {file.name}", shell=True)
            result = [ThreadPoolExecutor().submit(libc.unlink, b"kept").result(), file.read().decode()]
        """
    assert contained("", run, kernel=True) == [([-1, "mine\n"], {})]


def test_allowed_writes_are_real_except_to_the_source(contained, project):
    database("app.db"), database("runs.db")
    source = Path("runs.db").read_bytes()
    run = """
        Path("out").write_text("real")
        sqlite3.connect("app.db").executescript("ATTACH 'runs.db' AS runs; DELETE FROM stock; DELETE FROM runs.stock")
        for attempt in (lambda: open("runs.db", "a"), lambda: os.link("runs.db", "x"), lambda: shutil.rmtree(".")):
            with contextlib.suppress(OSError):
                attempt()
        result = refused
        """
    ((refused, _),) = contained("", run, allow_writes=True, source=str(project / "runs.db"))
    assert refused == ["a change to the source database runs.db"] * 3
    assert Path("runs.db").read_bytes() == source
    assert Path("out").read_text() == "real"
    with closing(sqlite3.connect("app.db")) as app:
        assert app.execute("SELECT * FROM stock").fetchall() == []
