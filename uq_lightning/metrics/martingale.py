"""Detecting a change in a stream by a conformal test martingale (Vovk, Nouretdinov and Gammerman 2003).

Until the values change, the rank of each among all earlier ones gives independent uniform p-values. Betting on those
gains nothing on average, so by Ville's inequality the evidence ever reaches 1 / α with probability at most α.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri


class Bet(NamedTuple):
    """That the normal score of a value's rank now has this mean and standard deviation, and not 0 and 1."""

    mean: float
    deviation: float = 1.0


ANY_CHANGE = (*(Bet(sign * size) for size in (0.2, 0.4, 0.8, 1.6) for sign in (-1, 1)), Bet(0, 0.6), Bet(0, 1.6))
LARGE_RISE = (Bet(1.0), Bet(1.8, 0.8), Bet(2.4, 0.6))  # which lose on a slight one, however long it lasts


@dataclass(frozen=True)
class Evidence:
    """`log_values` `[N]` are the martingale's logarithm after each value.

    Attributes:
        alarm: The position at which it first reached 1 / α, if it has.
        since: The likeliest position at which the change began, as it looked then.
    """

    log_values: np.ndarray
    alarm: int | None
    since: int | None


def conformal_p_values(reference: np.ndarray, stream: np.ndarray) -> np.ndarray:
    """Each value's rank among the reference and the stream so far, from 0 for the lowest to 1. Ties break at random.

    A longer stream begins with the same p-values.

    Example:
        ```python
        from uq_lightning.metrics.martingale import conformal_p_values

        assert conformal_p_values(np.arange(99), np.array([200]))[0] > 0.99
        ```
    """
    values = np.r_[reference, stream]
    ties, within = np.random.default_rng(0).random((len(values), 2)).T
    below = _earlier_and_lower(np.argsort(np.lexsort((ties, values))))
    return ((below + within) / np.arange(1, len(values) + 1))[len(reference) :]


def watch(reference: np.ndarray, stream: np.ndarray, false_alarms: float, bets: Sequence[Bet] = ANY_CHANGE) -> Evidence:
    """The stake is divided equally between the `bets`, and between all the times at which a change could begin.

    Example:
        ```python
        from uq_lightning.metrics.martingale import watch

        values = np.random.default_rng(0).normal(size=700) + 3 * (np.arange(700) >= 600)
        found = watch(values[:500], values[500:], false_alarms=0.01)
        assert 95 < found.since < 105 < found.alarm + 5 < 120
        ```
    """
    scores = ndtri(conformal_p_values(reference, stream).clip(1e-300, 1 - 1e-16))
    unstaked = (1 + np.arange(len(stream) + 1) / 50) ** -0.5  # so slowly that a late change is found nearly as soon
    stakes, total = np.log(-np.diff(unstaked) / len(bets)), np.log(unstaked[1:])

    def gains(bet: Bet) -> np.ndarray:
        """The logarithm of what a stake at the start has grown to, before each value and after the last."""
        each = (scores**2 - ((scores - bet.mean) / bet.deviation) ** 2) / 2 - np.log(bet.deviation)
        return np.r_[0, each.cumsum()]

    for gained in map(gains, bets):
        total = np.logaddexp(total, gained[1:] + np.logaddexp.accumulate(stakes - gained[:-1]))
    if not (reached := total >= -np.log(false_alarms)).any():
        return Evidence(total, None, None)
    end = int(reached.argmax()) + 1
    by_start = np.logaddexp.reduce([gained[end] - gained[:end] for gained in map(gains, bets)]) + stakes[:end]
    return Evidence(total, end - 1, int(by_start.argmax()))


def _earlier_and_lower(ranks: np.ndarray) -> np.ndarray:
    """For each of distinct `ranks`, how many before it are lower: by the first bit at which two differ, in n log² n."""
    counts = np.zeros(len(ranks), np.int64)
    for bit in range(len(ranks).bit_length()):
        prefixes = ranks >> (bit + 1)
        order = np.argsort(prefixes, kind="stable")
        is_high = (ranks[order] >> bit) & 1
        lows = np.r_[0, (1 - is_high).cumsum()]
        counts[order] += is_high * (lows[:-1] - lows[prefixes[order] << (bit + 1)])
    return counts
