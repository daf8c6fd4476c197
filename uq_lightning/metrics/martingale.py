"""Detecting a change in a stream by a conformal test martingale (Vovk, Nouretdinov and Gammerman 2003).

Until the values change, the rank of each among all earlier ones gives independent uniform p-values. Betting on those
gains nothing on average, so by Ville's inequality the evidence ever reaches 1 / α with probability at most α.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri


class Bet(NamedTuple):
    """An alternative to bet on: a `share` of the ranks' normal scores now have this mean and standard deviation."""

    mean: float
    deviation: float = 1.0
    share: float = 1.0

    def log_gains(self, scores: np.ndarray) -> np.ndarray:
        ratios = (scores**2 - ((scores - self.mean) / self.deviation) ** 2) / 2 - np.log(self.deviation)
        return ratios if self.share == 1 else np.logaddexp(np.log(self.share) + ratios, np.log1p(-self.share))


ANY_CHANGE = (*(Bet(sign * size) for size in (0.2, 0.4, 0.8, 1.6) for sign in (-1, 1)), Bet(0, 0.6), Bet(0, 1.6))
LARGE_RISE = (Bet(1.0), Bet(1.8, 0.8), Bet(2.4, 0.6))  # which lose on a slight one, however long it lasts
# For values of 0 and 1: that the few highest ranks come more often.
MORE_MARKS = (Bet(3.0, 0.4, 0.05), Bet(2.3, 0.4, 0.1), Bet(1.7, 0.4, 0.2), Bet(1.0, 0.6, 0.3), Bet(1.8, 0.8))


@dataclass(frozen=True)
class Evidence:
    """The martingale's path. `log_values` `[N]` are its logarithm after each value.

    Attributes:
        alarm: The position at which it first reached 1 / α, if it has.
        since: The likeliest position at which the change began, as it looked then.
    """

    log_values: np.ndarray
    alarm: int | None
    since: int | None


def conformal_p_values(reference: np.ndarray, stream: np.ndarray, seed: int = 0) -> np.ndarray:
    """Each value's rank among the reference and the stream so far, from 0 for the lowest to 1. Ties break at random.

    A longer stream begins with the same p-values. The draws follow from the reference and the `seed`: were they alike
    for every stream, a run of luck among them would be everyone's false alarm.
    """
    values = np.r_[reference, stream]
    random = np.random.default_rng([seed, zlib.crc32(np.asarray(reference, "<f4").tobytes())])
    ties, within = random.random((len(values), 2)).T
    below = _earlier_and_lower(np.argsort(np.lexsort((ties, values))))
    return ((below + within) / np.arange(1, len(values) + 1))[len(reference) :]


def watch(
    reference: np.ndarray, stream: np.ndarray, false_alarms: float, bets: Sequence[Bet] = ANY_CHANGE, seed: int = 0
) -> Evidence:
    """Test a stream against a reference, with equal stakes on each of the `bets` and on each time of change.

    While all values are equal, the evidence is of the draws alone, and raises no alarm.
    """
    scores = ndtri(conformal_p_values(reference, stream, seed).clip(1e-300, 1 - 1e-16))
    unstaked = (1 + np.arange(len(stream) + 1) / 50) ** -0.5  # so slowly that a late change is found nearly as soon
    stakes, total = np.log(-np.diff(unstaked) / len(bets)), np.log(unstaked[1:])

    def gains(bet: Bet) -> np.ndarray:
        """The logarithm of what a stake at the start has grown to, before each value and after the last."""
        return np.r_[0, bet.log_gains(scores).cumsum()]

    for gained in map(gains, bets):
        total = np.logaddexp(total, gained[1:] + np.logaddexp.accumulate(stakes - gained[:-1]))
    values = np.r_[reference, stream]
    have_differed = np.logical_or.accumulate(values != values[:1])[len(reference) :]
    if not (reached := have_differed & (total >= -np.log(false_alarms))).any():
        return Evidence(total, None, None)
    end = int(reached.argmax()) + 1
    by_start = np.logaddexp.reduce([gained[end] - gained[:end] for gained in map(gains, bets)]) + stakes[:end]
    return Evidence(total, end - 1, int(by_start.argmax()))


def _earlier_and_lower(ranks: np.ndarray) -> np.ndarray:
    """For each of distinct `ranks`, count the earlier ones that are lower, bit by bit in n log² n."""
    counts = np.zeros(len(ranks), np.int64)
    for bit in range(len(ranks).bit_length()):
        prefixes = ranks >> (bit + 1)
        order = np.argsort(prefixes, kind="stable")
        is_high = (ranks[order] >> bit) & 1
        lows = np.r_[0, (1 - is_high).cumsum()]
        counts[order] += is_high * (lows[:-1] - lows[prefixes[order] << (bit + 1)])
    return counts
