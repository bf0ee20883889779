import random
from datetime import timedelta
from functools import cache
from math import comb

import pytest

from forensics.watch.chance import WITHOUT_A_RATE, beyond_luck, clean_threads_needed, quiet_needed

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


def test_without_a_rate_a_fault_in_one_thread_of_twenty_is_ruled_out():
    assert 0.95**WITHOUT_A_RATE <= 0.05 < 0.95 ** (WITHOUT_A_RATE - 1)


@pytest.mark.parametrize("faults_a_day", [0.02, 0.1, 0.3, 1, 5])
def test_nor_is_a_steady_fault_often_quiet_for_as_long_as_is_needed(faults_a_day):
    rng, trials, wrong = random.Random(27), 2000, 0
    for _ in range(trials):
        times = [rng.expovariate(faults_a_day)]
        while times[-1] < 30:  # the day of the release
            times.append(times[-1] + rng.expovariate(faults_a_day))
        if before := times[:-1]:
            wrong += timedelta(times[-1] - 30) > quiet_needed(len(before), timedelta(30 - before[0]))
    assert wrong <= 0.055 * trials
