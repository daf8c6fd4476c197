"""Whether a proportion is shown to reach its target, and if not yet, how many more patients would tell."""

import bisect
import math

from uq_lightning.metrics.intervals import clopper_pearson_interval

MOST_GROWTH = 20  # of a sample, past which its proportion says nothing of which way it will be settled


def meets_target(interval: tuple[float, float], level: float, *, is_least: bool = True) -> bool | None:
    """Whether a 95% interval shows that the level is met; None if it holds the level. At most 2.5% are wrong."""
    low, high = interval
    if is_least:
        return True if low >= level else False if high < level else None
    return True if high <= level else False if low > level else None


def patients_to_settle(value: float, interval: tuple[float, float], level: float, patients: int) -> int | None:
    """How many more such patients give an interval that leaves out the level, if the proportion stays as it is.

    None if that takes over `MOST_GROWTH` times as many.
    """
    from scipy.optimize import brentq

    def excess_width(log_trials: float) -> float:
        low, high = clopper_pearson_interval(value, math.exp(log_trials))
        return (high - low) - (interval[1] - interval[0])

    if excess_width(-5) <= 0:
        return None
    each = math.exp(brentq(excess_width, -5, 25)) / patients  # the independent trials that a patient is worth

    def is_settled(count: int) -> bool:
        return meets_target(clopper_pearson_interval(value, count * each), level) is not None

    counts = range(patients + 1, MOST_GROWTH * patients + 1)
    first = bisect.bisect_left(counts, True, key=is_settled)
    return counts[first] - patients if first < len(counts) else None
