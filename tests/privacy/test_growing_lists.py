import random

import pytest

from forensics.privacy.masker import Masker, mask


@pytest.mark.parametrize("seed", range(20))
def test_lists_that_share_a_start_are_masked_as_each_is_alone(seed):
    pick, versions = random.Random(seed), [["first"] * 10]
    for n in range(30):
        start = pick.choice(versions)
        more = [pick.choice(["hello", "hello", {"n": n}, {"api_key": f"a8F3kZ{n:04}qW7x"}]) for _ in range(n % 4)]
        versions.append(start[: pick.choice([None, None, pick.randint(1, len(start))])] + more)
    masker = Masker.for_values(versions)
    for version in versions:
        masked, alone = masker.value(version), mask(version)
        assert [a is b for a, b in zip(masked, version, strict=True)] == [
            a is b for a, b in zip(alone, version, strict=True)
        ]
        assert "a8F3kZ" not in repr(masked)
        assert (masked is version) == (alone is version)
