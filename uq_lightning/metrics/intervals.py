"""Confidence intervals. `groups` `[N]` has equal values for the images of one patient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import hadamard
from scipy.special import betaincinv, ndtr, stdtrit

from uq_lightning.core.errors import UndefinedError
from uq_lightning.metrics.influence import OF_A_RANKING, Linearised
from uq_lightning.metrics.patients import effective_patients, patient_codes

_FEWEST_RESAMPLED = 5  # patients. The whole range of four holds their median only 87.5% of the time.
_FEWEST_FOR_FPR95 = 60  # patients. Of fewer, over one sample in twenty has none in the lowest twentieth.
_LOTS, _HALVES = 100, 128  # of `half_sample_interval`
_FEWEST_FOR_LOTS = 2000  # patients. Of fewer, a bootstrap is quick enough.


def proportion_lower_bound(successes: ArrayLike, trials: ArrayLike, alpha: ArrayLike) -> np.ndarray:
    """Clopper and Pearson's (1934) lower bound, which exceeds the proportion with probability at most `alpha`."""
    hits = np.asarray(successes)
    return np.where(hits > 0, betaincinv(np.where(hits > 0, hits, 1), np.asarray(trials) - hits + 1, alpha), 0.0)


def proportion_upper_bound(successes: ArrayLike, trials: ArrayLike, alpha: ArrayLike) -> np.ndarray:
    """Clopper and Pearson's upper bound, which falls below the proportion with probability at most `alpha`."""
    return 1 - proportion_lower_bound(np.subtract(trials, successes), trials, alpha)


def proportion_interval(hits: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The 95% interval of Korn and Graubard (1998): Clopper and Pearson's, on as many trials as the groups are worth.

    A bootstrap would be too narrow near 0 and 1, which is where sensitivities and error rates lie. So would a design
    effect estimated from the few groups that hold a rare outcome: one imagined group that has it throughout is added.
    """
    weights = np.ones(len(hits)) if weights is None else weights / weights.mean()
    members, share = patient_codes(groups), np.average(hits, weights=weights)
    count, effect, few = members.max() + 1, np.square(weights).mean(), 1.0
    if count == 1:
        effect = len(hits)
    elif count < len(hits):
        size = np.square(np.bincount(members, weights)).sum() / len(hits)
        grouped = count / (count - 1) * np.square(np.bincount(members, weights * (hits - share))).sum()
        effect = max(effect, (grouped + size**2) / (len(hits) * share * (1 - share) + size))
        few = (stdtrit(len(hits) - 1, 0.975) / stdtrit(count - 1, 0.975)) ** 2  # the variance is itself an estimate
    return clopper_pearson_interval(share, len(hits) / effect * few)


def ranking_interval(metric: Linearised, groups: np.ndarray) -> tuple[float, float]:
    """The 95% interval of an AUC or an average precision.

    It is Agresti and Coull's (1998), on as many trials as the variance by patient is worth (Obuchowski 1997). A sample
    that lacks the hard patients has both a high metric and a low variance, so a bootstrap is optimistic. Here one
    imagined patient is ranked wrongly, as the metric's `surprise` says. An AUC of 1 is then worth 1.5 trials for each
    patient of the rarer class, and no AUC is worth less than one (Birnbaum and Klose 1957).
    """
    patients = metric.patients(groups)
    variance = metric.variances(groups).sum() + metric.surprise / patients**2
    trials = max((metric.value * (1 - metric.value) + 0.5 / patients) / variance, patients)
    # The variance is itself an estimate. With very few patients, the least number of trials allows for that already.
    reach = stdtrit(max(len(np.unique(groups[metric.shares.any(0)])) - 1, 30), 0.975)
    padded = trials + reach**2
    centre = (metric.value * trials + reach**2 / 2) / padded
    half = reach * np.sqrt(centre * (1 - centre) / padded)
    return float(max(centre - half, 0)), float(min(centre + half, 1))


def mean_interval(
    statistic: Callable[..., float], scores: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[float, float]:
    """The 95% interval of the macro AUROC or average precision over findings `[N, K]`. A label of −1 is masked.

    The findings' own intervals are joined by their correlation over the patients (Zou and Donner 2008). A finding with
    a metric of 1 shows no correlation, and is taken to move with all the others.
    """
    members, metrics, influences = patient_codes(groups), [], []
    for own, truth in zip(scores.T, labels.T, strict=True):
        known = truth >= 0
        metric = OF_A_RANKING[statistic](own[known], truth[known])
        metrics.append((metric.value, *ranking_interval(metric, groups[known])))
        influences.append(np.bincount(members[known], metric.influence, members.max() + 1))
    values, *ends = np.transpose(metrics)
    lengths = np.linalg.norm(influences, axis=1)
    directions = np.array(influences) / lengths.clip(min=1e-12)[:, None]
    correlations = np.where(np.minimum.outer(lengths, lengths) < 1e-12, 1, directions @ directions.T).clip(min=0)
    below, above = (np.sqrt(gaps @ correlations @ gaps) / len(values) for gaps in np.abs(ends - values))
    return float(values.mean() - below), float(values.mean() + above)


def difference_interval(difference: Linearised, groups: np.ndarray) -> tuple[float, float] | None:
    """Student's 95% interval for the difference of two models' metrics on the same patients.

    Where a few patients make most of the variance, it has few degrees of freedom (Satterthwaite 1946). Where the models
    hardly ever disagree, it is no narrower than the metric's `surprise` makes it.

    None where the patients cannot tell: they count as fewer than two, or the difference is the same for all.
    """
    parts, patients = difference.variances(groups), difference.patients(groups)
    if patients < 2 - 1e-9:
        return None
    variance, scatter, freedom = parts.sum(), len(parts) * parts.var(), patients - 1
    least = stdtrit(freedom, 0.975) * np.sqrt(difference.surprise) / patients
    if scatter > 0:
        freedom = min(freedom, 2 * variance**2 / scatter)
    half = float(max(stdtrit(freedom, 0.975) * np.sqrt(variance), least))
    return None if half < 1e-12 else (difference.value - half, difference.value + half)


def unpaired_difference_interval(
    first: float, first_limits: tuple[float, float], second: float, second_limits: tuple[float, float]
) -> tuple[float, float]:
    """The interval of a difference of independent samples, from their own (Newcombe 1998; Zou and Donner 2008)."""
    below = np.hypot(first - first_limits[0], second_limits[1] - second)
    above = np.hypot(first_limits[1] - first, second - second_limits[0])
    return float(first - second - below), float(first - second + above)


def bootstrap_interval(
    statistic: Callable[..., float], columns: Sequence[np.ndarray], groups: np.ndarray, resamples: int
) -> tuple[float, float] | None:
    """The 95% percentile interval of `statistic(*columns)`, resampling whole groups (Field and Welsh 2007).

    None where the resamples cannot tell: there are too few groups, or the statistic is undefined in over a twentieth of
    the resamples, or never varies.
    """
    rows, values = np.arange(len(groups)), []
    if not are_enough(groups):
        return None
    for chosen in map(rows.repeat, _resampled(groups, resamples)):
        with suppress(UndefinedError):
            values.append(statistic(*(column[chosen] for column in columns)))
    return percentile_interval(np.array(values), resamples, effective_patients(groups))


def half_sample_interval(
    statistic: Callable[..., float], columns: Sequence[np.ndarray], groups: np.ndarray, resamples: int
) -> tuple[float, float] | None:
    """`bootstrap_interval` for many patients, in a fifteenth of the time.

    The patients are dealt into lots, whose effects are found from balanced half-samples (McCarthy 1969). Unlike a
    jackknife, these also suit a statistic with a quantile in it. A resample of the lots is then valued by adding up
    their effects, which keeps the skewness that a normal interval would lose.

    None where effects may not add up: their sums miss the half-samples' values, or fewer than ten lots make the
    variance, as with a rare outcome.
    """
    members, random = patient_codes(groups), np.random.default_rng(0)
    lots = random.permutation(members.max() + 1)[members] % _LOTS
    signs = hadamard(_HALVES)[:, 1 : _LOTS + 1] * random.choice((-1, 1), _LOTS)
    halves = (np.flatnonzero(is_in[lots]) for is_in in signs > 0)
    try:
        values = np.array([statistic(*(column[half] for column in columns)) for half in halves])
    except UndefinedError:
        return None
    whole, effects = statistic(*columns), values @ signs / _HALVES
    effects -= effects.mean()
    variance, misses = effects @ effects, values - whole - signs @ effects
    if not (np.mean(misses**2) < variance / 20 and 10 * np.sum(effects**4) < variance**2):
        return None
    drawn = random.multinomial(_LOTS, np.full(_LOTS, 1 / _LOTS), resamples)
    return percentile_interval(whole + drawn @ effects, resamples, _LOTS)


def are_enough(groups: np.ndarray) -> bool:
    """Whether these images are of enough patients to be resampled.

    Resamples show only what a sample holds. So where a rare outcome decides a metric, as mistakes decide a loss, ask
    this of the images that have the outcome.
    """
    return len(np.unique(groups)) >= _FEWEST_RESAMPLED


def false_positive_rates(scores: np.ndarray, positive: np.ndarray, groups: np.ndarray, resamples: int) -> np.ndarray:
    """Bootstrap FPR@95 for each of `scores` `[K, N]` on the same resamples, as `[K, resamples]`.

    There are no resamples where too few patients are positive to show how far their lowest twentieth may lie.
    """
    ranks, rates = [np.unique(-each, return_inverse=True)[1] for each in scores], []
    for counts in _resampled(groups, resamples if len(np.unique(groups[positive])) >= _FEWEST_FOR_FPR95 else 0):
        positives, negatives = counts * positive, counts * ~positive
        if positives.any() and negatives.any():
            cuts = (np.argmax(np.bincount(own, positives).cumsum() / positives.sum() >= 0.95) for own in ranks)
            rates.append([negatives @ (own <= cut) / negatives.sum() for own, cut in zip(ranks, cuts, strict=True)])
    return np.reshape(rates, (-1, len(scores))).T


def _resampled(groups: np.ndarray, resamples: int) -> Iterator[np.ndarray]:
    """For each bootstrap resample of the patients, how often each image is drawn."""
    members, random = patient_codes(groups), np.random.default_rng(0)
    count = members.max() + 1
    for _ in range(resamples):
        yield np.bincount(random.integers(count, size=count), minlength=count)[members]


def percentile_interval(values: np.ndarray, resamples: int, patients: float = np.inf) -> tuple[float, float] | None:
    """The 95% percentile interval, from a statistic's `values` in those resamples that define it.

    Plain percentiles are too narrow for few `patients`, so they are expanded to Student's (Hesterberg 2015). Where k
    patients make most of the variance, the skewness is about 1 / √k, and they are worth 2k degrees of freedom.
    """
    if len(values) < max(0.95 * resamples, 1) or not np.isfinite(values).all():
        return None
    low, high = np.quantile(values, (0.025, 0.975))
    if np.isclose(low, high, rtol=1e-12, atol=0):
        return None
    skewness = np.mean(((values - values.mean()) / values.std()) ** 3)
    freedom = max(min(patients - 1, 2 / (skewness**2 + 1e-12)), 1)
    tail = ndtr(stdtrit(freedom, 0.025) * np.sqrt(1 + 1 / max(patients - 1, 1)))
    low, high = np.quantile(values, (tail, 1 - tail))
    return float(low), float(high)


def interval_of(
    statistic: Callable[..., float], columns: Sequence[np.ndarray], groups: np.ndarray, resamples: int
) -> tuple[float, float] | None:
    """The 95% interval of `statistic(*columns)`: analytic for AUROC and average precision, and else resampled."""
    if statistic in OF_A_RANKING:
        return ranking_interval(OF_A_RANKING[statistic](*columns), groups)
    are_many = effective_patients(groups) >= _FEWEST_FOR_LOTS
    sooner = half_sample_interval(statistic, columns, groups, resamples) if are_many else None
    return sooner or bootstrap_interval(statistic, columns, groups, resamples)


def clopper_pearson_interval(share: float, trials: float) -> tuple[float, float]:
    """The exact 95% interval of a proportion. The number of trials need not be whole."""
    hits = share * trials
    return float(proportion_lower_bound(hits, trials, 0.025)), float(proportion_upper_bound(hits, trials, 0.025))
