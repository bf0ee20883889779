"""What `forensics watch` costs: the CPU of an idle poll, and memory over many polls. Prints Markdown. Linux only.

It uses the 1 GB database that run.py builds and keeps, and exits 1 if a target is missed.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from databases import FULL_SCALE, in_folder

from forensics import Investigation, Settings
from forensics.bundled import SAMPLE_DATABASE
from forensics.watch.state import StateFile
from forensics.watch.watcher import Watcher

MOST_IDLE_SECONDS, MOST_GROWTH_MB = 0.3, 5


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def cpu_of_once(database: str, state: Path) -> float:
    """Of a whole `watch --once` process and its workers, start-up included."""
    command = [sys.executable, "-m", "forensics", "watch", database, "--once", "--state", str(state)]
    before = os.times()
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PYTHONDONTWRITEBYTECODE": ""})
    if done.returncode > 1:
        sys.exit(done.stderr)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def many_polls(database: str, state: Path, polls: int, between: Callable[[], None]) -> tuple[float, float, float]:
    """CPU seconds a poll, and the megabytes held after the first tenth of the polls and after the last."""
    watcher = Watcher(
        load_settings=Settings,
        open_source=lambda settings: Investigation(database, settings=settings),
        file=StateFile(state),
        show=lambda alert: None,
    )
    watcher.poll()
    start, early = time.process_time(), 0.0
    for number in range(polls):
        between()
        if problem := watcher.poll().problem:
            sys.exit(problem)
        if number == polls // 10:
            early = resident_megabytes()
    return (time.process_time() - start) / polls, early, resident_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the benchmark databases are kept")
    parser.add_argument("--scale", type=int, default=FULL_SCALE["wide"], help="threads in the database")
    parser.add_argument("--polls", type=int, default=1000)
    given = parser.parse_args()
    database = in_folder("wide", given.scale, given.folder)
    time.sleep(2)  # a file that was written just now never counts as unchanged
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FORENSICS_CACHE_DIR"] = scratch
        state, name = Path(scratch, "wide.json"), f"{Path(database).stat().st_size / 1e6:,.0f} MB"
        first = cpu_of_once(database, state)
        once = sorted(cpu_of_once(database, state) for _ in range(5))[2]
        idle = many_polls(database, state, given.polls, lambda: None)
        # Idle polls do too little to show a leak, so these each run the checks.
        busy_copy = Path(shutil.copy(SAMPLE_DATABASE, scratch))
        busy = many_polls(str(busy_copy), Path(scratch, "busy.json"), given.polls, busy_copy.touch)
    print("| Poll | CPU seconds | Memory, early and at the end |\n|---|---|---|")
    print(f"| First `--once`, {name} | {first:.1f} | |\n| Idle `--once`, {name}, median of 5 | {once:.2f} | |")
    for title, (seconds, early, late) in ((f"idle polls, {name}", idle), ("polls of the samples, each changed", busy)):
        print(f"| {given.polls:,} {title} | {seconds:.4f} each | {early:.1f} MB, {late:.1f} MB |")
    flat = all(late - early < MOST_GROWTH_MB for _, early, late in (idle, busy))
    sys.exit(0 if flat and max(once, idle[0]) < MOST_IDLE_SECONDS else 1)


if __name__ == "__main__":
    main()
