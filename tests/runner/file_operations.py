"""Random operations on the working folder, and all that they observe. It runs both in a view and on a real copy."""

import contextlib
import glob
import os
import random
import shutil
import sqlite3
import tempfile
from pathlib import Path

NAMES = ("a", "b", "d", "d/a", "d/e", "d/e/a", "d/up", "link", "link/a", "link/e", "new", "new/a", "d/../b")
DATABASES = ("app.db", "d/wal.db", "link/wal.db", "new.db", "new/wal.db")


def make_folder(folder):
    (folder / "d/e").mkdir(parents=True)
    for name in ("a", "b", "d/a", "d/e/a"):
        (folder / name).write_text(f"was in {name}\n")
    (folder / "link").symlink_to("d")
    (folder / "d/up").symlink_to("../b")
    for name, mode in (("app.db", "delete"), ("d/wal.db", "wal")):
        with contextlib.closing(sqlite3.connect(folder / name)) as connection:
            connection.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE t (n); INSERT INTO t VALUES (0)")


def write(path, mode, text):
    with open(path, mode) as file:
        return file.write(text)


def in_folder(path, work):
    descriptor = os.open(os.path.dirname(path) or ".", os.O_RDONLY | os.O_DIRECTORY)
    try:
        return work(os.path.basename(path), descriptor)
    finally:
        os.close(descriptor)


def append_by_descriptor(name, folder):
    descriptor = os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640, dir_fd=folder)
    os.write(descriptor, b"by descriptor")
    os.close(descriptor)


def replace_atomically(path, text):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Path(folder, "next").write_text(text)
        os.replace(Path(folder, "next"), path)


def move_from_temp(path, text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "made").write_text(text)
        shutil.move(Path(folder, "made"), path)


def from_inside(path):
    home = os.getcwd()
    os.chdir(path)
    try:
        write("a", "a", "from inside")
        return os.path.relpath(os.getcwd(), home), sorted(os.listdir())
    finally:
        os.chdir(home)


def set_time(path, seconds):
    os.utime(path, (seconds, seconds))
    return os.stat(path).st_mtime


def query(name, *statements):
    with contextlib.closing(sqlite3.connect(name)) as connection, connection:
        return [connection.execute(statement).fetchall() for statement in statements]


def operations(one, other, database, number):
    text = f"text {number}\n"
    return {
        "write": lambda: write(one, "w", text),
        "append": lambda: write(os.path.abspath(one), "a", text),
        "create": lambda: write(one, "x", text),
        "overwrite": lambda: write(one, "r+", "X"),
        "read": lambda: Path(one).read_text(),
        "touch": lambda: Path(one).touch(),
        "truncate": lambda: os.truncate(one, number % 9),
        "remove": lambda: os.remove(one),
        "mkdir": lambda: Path(one).mkdir(parents=number % 2 == 0),
        "rmdir": lambda: os.rmdir(one),
        "rename": lambda: os.rename(one, other),
        "chmod": lambda: os.chmod(one, 0o700 + number % 64),
        "utime": lambda: set_time(one, number),
        "symlink": lambda: os.symlink(os.path.basename(other), one),
        "link": lambda: os.link(os.path.realpath(one), other),
        "copy": lambda: shutil.copy2(one, other),
        "copytree": lambda: shutil.copytree("d", "new", symlinks=True),
        "rmtree": lambda: shutil.rmtree(one),
        "append at": lambda: in_folder(one, append_by_descriptor),
        "unlink at": lambda: in_folder(one, lambda name, folder: os.unlink(name, dir_fd=folder)),
        "replace": lambda: replace_atomically(one, text),
        "move in": lambda: move_from_temp(one, text),
        "chdir": lambda: from_inside(one),
        "stat": lambda: (os.path.exists(one), os.path.islink(one), os.path.isfile(one) and os.path.getsize(one)),
        "scandir": lambda: sorted((e.path, e.is_dir(), e.is_symlink()) for e in os.scandir(one)),
        "glob": lambda: (sorted(glob.glob("*/*")), sorted(map(str, Path().glob("*/a")))),
        "select": lambda: query(database, "SELECT * FROM t"),
        "insert": lambda: query(database, "CREATE TABLE IF NOT EXISTS t (n)", f"INSERT INTO t VALUES ({number})"),
    }


def content(path):
    if os.path.islink(path):
        return os.readlink(path)
    if os.path.isdir(path):
        return os.stat(path).st_mode, {name: content(os.path.join(path, name)) for name in sorted(os.listdir(path))}
    if Path(path).read_bytes().startswith(b"SQLite"):
        return query(path, "SELECT * FROM t")
    return os.stat(path).st_mode, Path(path).read_text()


def run(seed, steps):
    chance, seen = random.Random(seed), []
    for _ in range(steps):
        arguments = chance.choice(NAMES), chance.choice(NAMES), chance.choice(DATABASES), chance.randrange(1000)
        name, operation = chance.choice(list(operations(*arguments).items()))
        try:
            outcome = repr(operation())
        except (OSError, sqlite3.Error) as error:
            outcome = type(error).__name__
        seen.append(f"{name} {arguments}: {outcome}")
    return [*seen, repr(content("."))]
