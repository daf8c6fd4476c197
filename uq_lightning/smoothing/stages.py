"""When to look at a growing count of votes, and how many votes certify at each look.

This is a group sequential test with α spent in proportion to the draws (Lan and DeMets 1983). The looks share most of
their draws, so a union bound over them would waste much of α. The chance of passing is computed exactly instead.
"""

from functools import lru_cache

import numpy as np


def looks(draws: int) -> list[int]:
    """The number of draws made by each look."""
    early = [100]
    while early[-1] < draws:
        early.append(round(1.15 * early[-1]) + 200)
    return [*early[:-1], draws]


@lru_cache
def votes_needed(probability: float, draws: int, alpha: float) -> tuple[int, ...]:
    """For each look. A class of this probability, or less, reaches any of them with a chance of at most `alpha`."""
    from scipy.stats import binom  # slow to import

    # `chances[i]` is that of having `fewest + i` votes, and having passed at no look so far.
    chances, fewest, drawn, spent, needed = np.ones(1), 0, 0, 0.0, []
    tail = alpha * 1e-9  # both ends of each binomial are cut off here, and counted as if they had passed
    for look in looks(draws):
        new = look - drawn
        low, high = int(binom.ppf(tail, new, probability)), new - int(binom.ppf(tail, new, 1 - probability))
        chances = np.convolve(chances, binom.pmf(np.arange(low, high + 1), new, probability))
        fewest, drawn, spent = fewest + low, look, spent + 2 * tail
        kept = int(np.sum(spent + chances[::-1].cumsum() > alpha * look / draws))
        chances, spent = chances[:kept], spent + chances[kept:].sum()
        needed.append(fewest + kept)
    return tuple(needed)
