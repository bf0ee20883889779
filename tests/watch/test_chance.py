import random
from functools import cache
from math import comb

import pytest

from forensics.watch.chance import beyond_luck, clean_threads_needed

RATES = [0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0]
needed = cache(clean_threads_needed)


@pytest.mark.parametrize(("affected", "exposed", "clean"), [(1, 1, 19), (2, 2, 5), (3, 3, 3), (5, 10, 7), (50, 50, 1)])
def test_known_values(affected, exposed, clean):
    assert clean_threads_needed(affected, exposed) == clean
    assert not beyond_luck(affected, exposed, clean - 1)


def test_it_never_asks_for_fewer_than_the_measured_rate_would():
    for exposed in range(1, 40):
        for affected in range(1, exposed + 1):
            assert (1 - affected / exposed) ** needed(affected, exposed) <= 0.05


@pytest.mark.parametrize("rate", RATES)
def test_an_unfixed_fault_is_called_fixed_in_at_most_5_percent_of_trials(rate):
    rng, trials = random.Random(16), 1000
    for before, after in [(3, 3), (10, 60), (50, 50), (150, 30)]:
        wrong = 0
        for _ in range(trials):
            affected = sum(rng.random() < rate for _ in range(before))
            wrong += bool(affected) and after >= needed(affected, before) and rng.random() < (1 - rate) ** after
        assert wrong <= 0.05 * trials


@pytest.mark.parametrize("rate", RATES)
def test_nor_for_someone_who_asks_again_after_every_thread(rate):
    for before in (1, 2, 5, 20, 100, 300):
        wrong = sum(
            comb(before, k) * rate**k * (1 - rate) ** (before - k + needed(k, before)) for k in range(1, before + 1)
        )
        assert wrong <= 0.05
