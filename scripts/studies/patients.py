"""Whether intervals and limits hold when a patient's images are alike, by simulation.

    python scripts/studies/patients.py [auc] [precision] [differences] [many] [ece] [false_alarms] [shift]

Each table sets the product's method beside one that takes images as independent, or beside a percentile bootstrap.
"""

import sys
from functools import partial
from itertools import product

import numpy as np
from runs import print_table
from scipy.special import expit, ndtr, ndtri

from uq_lightning.metrics import area_under_risk_coverage, area_under_roc, influence
from uq_lightning.metrics.calibration import calibrated_errors, reliability
from uq_lightning.metrics.discrimination import average_precision, quadratic_kappa
from uq_lightning.metrics.intervals import bootstrap_interval, difference_interval, half_sample_interval, interval_of
from uq_lightning.metrics.referral import retained_error
from uq_lightning.posthoc import FlagByFalseAlarms, ShiftTemperature
from uq_lightning.tasks.multiclass.evaluations import REPEATS

PATIENTS, MOST_REPEATS = 60, 4000
RANDOM = np.random.default_rng(0)


def repeats(count):
    return range(min(count, MOST_REPEATS))


def alike(groups, correlation, *shape):
    """Standard normal values, with this correlation between the images of a patient."""
    own, shared = RANDOM.normal(size=(len(groups), *shape)), RANDOM.normal(size=(groups.max() + 1, *shape))
    return np.sqrt(correlation) * shared[groups] + np.sqrt(1 - correlation) * own


def patients(images, count=PATIENTS):
    """Each image's patient. With `images` None, a fifth of patients have eight and the rest two."""
    return np.arange(count).repeat(images or np.where(RANDOM.random(count) < 0.2, 8, 2))


def diseased(groups, share):
    while not (positive := (RANDOM.random(groups.max() + 1) < share)[groups]).any():
        pass
    return positive


def scored(kind, share, auc, count=PATIENTS):
    """Scores whose true AUC is `auc`, their labels and their patients."""
    groups = patients({"one image": 1, "uneven": None}.get(kind, 4), count)
    positive, noise = diseased(groups, share), alike(groups, 0.6)
    if kind == "uneven":  # and a patient's images may differ in label
        positive = np.where(RANDOM.random(len(groups)) < 0.3, RANDOM.random(len(groups)) < share, positive)
    if kind == "wide":  # the diseased vary twice as much
        return np.where(positive, 2 * noise + np.sqrt(5) * ndtri(auc), noise), positive, groups
    if kind == "hidden":  # disease is either plain or invisible
        return noise + 20 * (positive & (RANDOM.random(count) > 2 * (1 - auc))[groups]), positive, groups
    return noise + np.sqrt(2) * ndtri(auc) * positive, positive, groups


def coverage(intervals, truth):
    """Of the intervals that could be given."""
    low, high = np.array([interval for interval in intervals if interval]).T
    return f"{np.mean((low <= truth) & (truth <= high)):.1%}", f"{np.mean(high - low):.3f}"


def auc():
    return ranking(area_under_roc, lambda kind, share, area: area)


def precision():
    def among_many(*case):
        return average_precision(*scored(*case, count=50 * MOST_REPEATS)[:2])

    return ranking(average_precision, among_many)


def ranking(statistic, truth_of):
    for kind, share, area in product(
        ("four images", "one image", "uneven", "wide", "hidden"), (0.4, 0.08), (0.65, 0.85, 0.95, 0.99)
    ):
        truth = truth_of(kind, share, area)
        samples = [sample for _ in repeats(2000) if (sample := scored(kind, share, area))[1].any()]
        covered, width = coverage((interval_of(statistic, columns, groups, 0) for *columns, groups in samples), truth)
        row = {"Patients": kind, "Diseased": share, "AUC": area, "Covered": covered, "Width": width}
        percentiles = "", ""
        if kind == "four images" and area in (0.85, 0.99):
            resampled = (bootstrap_interval(statistic, columns, groups, 300) for *columns, groups in samples[:500])
            percentiles = coverage(resampled, truth)
        yield row | dict(zip(("Percentiles covered", "Their width"), percentiles, strict=True))


def two_models(count, share, same):
    """Each figure's difference between two models that share `same` of their noise, and the patients."""
    groups = patients(4, count)
    positive, common = diseased(groups, share), alike(groups, 0.6)
    figures = []
    for signal in (1.6, 2.0):
        score = np.sqrt(same) * common + np.sqrt(1 - same) * alike(groups, 0.6) + signal * (positive - 0.5)
        probs, called = expit(signal * score + np.log(share / (1 - share))), score > 0
        figures.append(
            {
                "Accuracy": influence.of_proportion(called == positive),
                "Sensitivity": influence.of_proportion(called, positive),
                "AUC": influence.of_auc(score, positive),
                "Kappa": influence.of_kappa(called, positive),
                "NLL": influence.of_mean(-np.log(np.where(positive, probs, 1 - probs))),
                "Brier": influence.of_mean(2 * (probs - positive) ** 2),
                "Risk-coverage area": influence.of_risk_coverage(-np.abs(score), called != positive),
            }
        )
    return {name: figures[1][name] - figures[0][name] for name in figures[0]}, groups


def differences():
    for count, share, same in ((60, 0.4, 0.8), (60, 0.4, 1), (60, 0.08, 0.8), (400, 0.4, 0.8)):
        truths, samples = two_models(100_000, share, same)[0], [two_models(count, share, same) for _ in repeats(1000)]
        yield {"Patients": count, "Diseased": share, "Noise in common": same} | {
            name: coverage((difference_interval(each[name], groups) for each, groups in samples), truth.value)[0]
            for name, truth in truths.items()
        }


def large_sample(count, mistakes):
    """Each statistic with its columns, and the patients, for a model that is wrong on this share of the images."""
    groups = patients(2, count)
    doubt = alike(groups, 0.6)
    wrong = 0.6 * doubt + 0.8 * alike(groups, 0.6) > -ndtri(mistakes)
    statistics = {
        "A skewed mean": (np.mean, np.exp(doubt + wrong)),
        "Median": (np.median, doubt),
        "Kappa": (quadratic_kappa, (doubt > 0) ^ wrong, doubt > 0),
        "Risk-coverage area": (area_under_risk_coverage, doubt, wrong),
        "Error of the surer half": (partial(retained_error, referred=0.5), doubt, wrong),
    }
    return statistics, groups


def many():
    """Of 2,000 patients, the fewest that are dealt into lots. The bootstrap stands in where those give no interval."""
    for mistakes in (0.2, 0.02):
        everyone = large_sample(500 * MOST_REPEATS, mistakes)[0]
        samples = [large_sample(2000, mistakes) for _ in repeats(500)]
        for name, (statistic, *population) in everyone.items():
            given = [(statistic, each[name][1:], groups, 400) for each, groups in samples]
            by_lots = [half_sample_interval(*each) for each in given]
            intervals = (own or bootstrap_interval(*each) for own, each in zip(by_lots, given, strict=True))
            yield {
                "Mistakes": mistakes,
                "Statistic": name,
                "By lots": f"{np.mean(list(map(bool, by_lots))):.0%}",
                "Covered": coverage(intervals, statistic(*population))[0],
            }


def ece():
    for images, correlation in ((4, 0), (4, 0.5), (4, 0.8), (4, 1), (None, 0.8)):
        passed = []
        for _ in repeats(1000):
            groups = patients(images)
            confidence = 0.3 + 0.7 * expit(1 + 1.5 * alike(groups, 0.7))
            correct = ndtr(alike(groups, correlation)) < confidence
            chances = (
                calibrated_errors(confidence, 15, "width", REPEATS, correct, groups),
                calibrated_errors(confidence, 15, "width"),
            )
            passed.append([reliability(confidence, correct).error > np.quantile(each, 0.95) for each in chances])
        yield {"Images": images or "2 or 8", "Correlation": correlation} | both("Limit passed", passed)


def false_alarms():
    for count in (5, 20, 60):
        groups, rates = patients(8, count), []
        for _ in repeats(4000):
            novelty = alike(groups, 0.9)
            rates.append([ndtr(-FlagByFalseAlarms(0.05).fit(novelty, each).threshold) for each in (groups, None)])
        yield {"Calibration patients": count} | both("False alarms", rates)


def shift():
    def logits(groups, correlation, signal=2.0):
        return 2 * (signal * np.eye(3)[groups % 3] + alike(groups, correlation, 3))

    for images, correlation in ((1, 0), (8, 0), (8, 0.5), (8, 0.9)):
        groups, raised, noticed = patients(images), [], []
        for _ in repeats(200):
            sets = [logits(groups, correlation, signal) for signal in (2, 1.4, 0.8)]
            steps = [ShiftTemperature().fit(sets, groups % 3, each) for each in (groups, None)]
            for signal, distances in ((2, raised), (0.8, noticed)):
                given = logits(groups, correlation, signal)
                distances.append([step.distance(given) > 0 for step in steps])
        yield (
            {"Images": images, "Correlation": correlation}
            | both("Clean, taken for shifted", raised)
            | {"Shifted, and noticed": f"{np.mean(noticed, 0)[0]:.1%}"}
        )


def both(title, outcomes):
    by_patient, by_image = np.mean(outcomes, 0)
    return {title: f"{by_patient:.1%}", "With images as independent": f"{by_image:.1%}"}


def main(*names):
    global RANDOM
    studies = {study.__name__: study for study in (auc, precision, differences, many, ece, false_alarms, shift)}
    for name in names or studies:
        RANDOM = np.random.default_rng(0)  # so that a table is the same alone as among the others
        print_table(list(studies[name]()))


if __name__ == "__main__":
    main(*sys.argv[1:])
