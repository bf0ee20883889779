import subprocess
import sys

import pytest


@pytest.mark.parametrize(("first", "count"), [(0, 1500), pytest.param(1500, 8000, marks=pytest.mark.slow)])
def test_every_mutated_value_is_decoded_or_refused_within_bounds(first, count):
    command = [sys.executable, "-m", "tests.history.fuzz", str(first), str(count)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert all(int(share) > count / 10 for share in done.stdout.split())  # both outcomes were reached
