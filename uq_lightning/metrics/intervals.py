"""Confidence intervals."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, stdtrit

from uq_lightning.errors import UndefinedError


def proportion_lower_bound(successes: ArrayLike, trials: ArrayLike, alpha: ArrayLike) -> np.ndarray:
    """Clopper and Pearson's bound, which exceeds the true proportion with probability at most `alpha`."""
    hits = np.asarray(successes)
    return np.where(hits > 0, betaincinv(np.where(hits > 0, hits, 1), np.asarray(trials) - hits + 1, alpha), 0.0)


def proportion_upper_bound(successes: ArrayLike, trials: ArrayLike, alpha: ArrayLike) -> np.ndarray:
    """The bound that falls below the true proportion with probability at most `alpha`."""
    return 1 - proportion_lower_bound(np.subtract(trials, successes), trials, alpha)


def proportion_interval(hits: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The 95% interval of Korn and Graubard (1998): Clopper and Pearson's, on as many trials as the groups are worth.

    A bootstrap would be too narrow near 0 and 1, which is where sensitivities and error rates lie. So would a design
    effect estimated from the few groups that hold a rare outcome: one imagined group that has it throughout is added.
    """
    members, share = np.unique(groups, return_inverse=True)[1], hits.mean()
    trials = count = members.max() + 1
    if 1 < count < len(hits):
        size = np.square(np.bincount(members)).sum() / len(hits)
        grouped = count / (count - 1) * np.square(np.bincount(members, hits - share)).sum()
        effect = (grouped + size**2) / (len(hits) * share * (1 - share) + size)
        few = (stdtrit(len(hits) - 1, 0.975) / stdtrit(count - 1, 0.975)) ** 2  # the variance is itself an estimate
        trials = len(hits) / max(effect, 1) * few
    low, high = (
        float(bound(share * trials, trials, 0.025)) for bound in (proportion_lower_bound, proportion_upper_bound)
    )
    return low, high


def bootstrap_interval(
    statistic: Callable[..., float], columns: Sequence[np.ndarray], groups: np.ndarray, resamples: int
) -> tuple[float, float] | None:
    """The 95% percentile interval of `statistic(*columns)`, resampling whole groups.

    None where the resamples cannot tell: the statistic is undefined in over a twentieth of them, or never varies.
    """
    members = np.unique(groups, return_inverse=True)[1]
    count, rows = members.max() + 1, np.arange(len(members))
    random, values = np.random.default_rng(0), []
    for _ in range(resamples):
        chosen = rows.repeat(np.bincount(random.integers(count, size=count), minlength=count)[members])
        with suppress(UndefinedError):
            values.append(statistic(*(column[chosen] for column in columns)))
    if len(values) < max(0.95 * resamples, 1) or not np.isfinite(values).all():
        return None
    low, high = np.quantile(values, (0.025, 0.975))
    return None if np.isclose(low, high, rtol=1e-12, atol=0) else (float(low), float(high))
