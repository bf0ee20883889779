"""The debugger and signals, which need the real command in a process of its own."""

import os
import signal
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.slow
COMMAND = [sys.executable, "-m", "forensics"]


def debug(desk, typed, *changes, **environment):
    command = [*COMMAND, "replay", desk.database, "small-2", *desk.edit(*changes), "--debug", "ship"]
    done = subprocess.run(
        command, input=typed, capture_output=True, text=True, timeout=120, check=False, env=os.environ | environment
    )
    assert done.returncode == 1, done.stderr
    return done.stdout


def test_the_debugger_opens_in_the_node_with_the_recorded_state_and_no_network(desk):
    said = debug(desk, "p state['cart']['total'] * 1001\nimport os; os.system('true')\nc\n")
    assert ("ship()" in said, "50050" in said, "starting" in said) == (True, True, True), said


def test_it_opens_again_where_the_node_raises(desk):
    said = debug(desk, "c\np share * 1001\nc\n", ("def ship(state):", "def ship(state):\n    share = 42\n    1 / 0"))
    assert ("ship raised ZeroDivisionError" in said, "42042" in said) == (True, True), said


def test_another_debugger_can_be_named(desk, tmp_path):
    (tmp_path / "peek.py").write_text("import sys\ndef stop():\n    print(sys._getframe(1).f_locals['state']['cart'])")
    assert "'total': 50" in debug(desk, "", PYTHONBREAKPOINT="peek.stop")


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It did not happen in two minutes.")


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda sent: sent.name)
def test_a_signal_leaves_no_child_and_no_scratch_folder(desk, tmp_path, sent):
    scratch, mark = tmp_path / "scratch", tmp_path / "pid"
    scratch.mkdir()
    stall = f"import os, pathlib, time; pathlib.Path({str(mark)!r}).write_text(str(os.getpid())); time.sleep(600)"
    graphs = desk.edit(('    return {"cart"', f'    if total == 10:\n        {stall}\n    return {{"cart"'))
    with subprocess.Popen(
        [*COMMAND, "impact", desk.database, *graphs, "--allow-writes"],  # for the mark
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as command:
        wait_for(lambda: mark.exists() and mark.read_text())
        command.send_signal(sent)
        said = command.communicate(timeout=60)[0]
    wait_for(lambda: not is_alive(mark.read_text()) and not list(scratch.iterdir()))
    assert command.returncode != 0
    assert ("It was stopped after 4 of 5 threads" in said) == (sent == signal.SIGINT), said
