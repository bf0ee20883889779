"""Starting from the changes misses no value, whichever checkpoints are chosen."""

import random

import pytest

from forensics.core.changes import Changes
from forensics.core.model import Checkpoint, History
from forensics.privacy.masker import Masker

SEEDS = range(30)


def forked_thread(pick, new_value):
    checkpoints = []
    for n in range(25):
        parent = pick.choice(checkpoints[-3:]) if checkpoints else None
        values = dict(parent.values) if parent else {}
        for key in pick.sample(["a", "b", "c", "d"], pick.randint(0, 2)):
            old = values.pop(key, None)
            if pick.random() < 0.9:
                values[key] = [*old, new_value(n)] if isinstance(old, list) else pick.choice([None, [], new_value(n)])
        checkpoints.append(Checkpoint(f"{n:02}", None, "", n, "loop", None, values, {}, {}, {}, parent=parent))
    return checkpoints


@pytest.mark.parametrize("seed", SEEDS)
def test_the_changes_rebuild_every_state(seed):
    pick = random.Random(seed)
    checkpoints = forked_thread(pick, lambda n: n + 1000)
    for chosen in (checkpoints, [c for c in checkpoints if pick.random() < 0.7]):
        rebuilt = {}
        for checkpoint in chosen:
            state = {
                key: value for key, value in rebuilt.get(checkpoint.parent, {}).items() if key in checkpoint.values
            }
            for at, key, _, new, added in Changes(checkpoints).of(chosen):
                if at is checkpoint:
                    state[key] = new if added is None else state[key] + added
            assert state == checkpoint.values
            rebuilt[checkpoint] = state


@pytest.mark.parametrize("seed", SEEDS)
def test_a_thread_has_the_secrets_of_all_its_states(seed):
    pick = random.Random(seed)

    def new_value(n):
        secret = f"a8F3kZ{n:04}qW7x"
        return pick.choice([{"api_key": secret}, f"use token={secret}", ["mysql"], f"-p{secret}", "hello"])

    chosen = forked_thread(pick, new_value)[pick.randrange(5) :]
    if seed % 3 == 0:
        chosen[-1].values["password"] = "N0tARea1a"
    whole = Masker.for_values([checkpoint.values for checkpoint in chosen]).secrets
    assert Masker.for_history(History("t", chosen)).secrets == whole
