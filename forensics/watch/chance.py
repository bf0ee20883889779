"""Could a quiet spell be luck? Fisher's exact test, for the case of no fault at all in the later period.

The old rate is itself measured on few threads: one failure in one thread is not a rate of 100%. So the question is
how likely it is that every affected thread came first, if both periods have one and the same rate.
"""

from bisect import bisect_left
from datetime import timedelta
from math import perm

ODDS = 20  # luck of 1 in 20 is a confidence of 95%
WITHOUT_A_RATE = 59  # clean threads: the fewest that rule out a fault in 1 thread of 20, since 0.95 ** 59 < 0.05
_TRAFFIC_CYCLE = timedelta(days=1)  # a shorter look may see only a quiet night


def beyond_luck(affected: int, exposed: int, clean: int, odds: int = ODDS) -> bool:
    """Whether `clean` threads with no fault, after `affected` of `exposed`, come by luck at most once in `odds`."""
    fewer, more = sorted((affected, clean))
    return odds * perm(exposed + clean - more, fewer) <= perm(exposed + clean, fewer)


def clean_threads_needed(affected: int, exposed: int) -> int:
    """The fewest clean threads that show a fault to be gone. `affected` must be 1 or more."""
    enough = range(ODDS * exposed // affected + ODDS)
    return bisect_left(enough, True, key=lambda clean: beyond_luck(affected, exposed, clean))


def quiet_needed(affected: int, lasted: timedelta) -> timedelta:
    """The same test on time in place of threads: how long a quiet must be, after a fault has `lasted` so long.

    The first affected thread only starts the clock, so it is the others that must all come early by luck.
    """
    times: float = ODDS ** (1 / max(affected - 1, 1)) - 1
    return max(lasted * times, min(lasted, _TRAFFIC_CYCLE))
