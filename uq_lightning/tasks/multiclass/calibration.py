"""Whether confidence means what it says."""

from functools import partial

import numpy as np

from uq_lightning.evaluations.by_task import Calibration
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.curves import DIAGONAL
from uq_lightning.evaluations.section import Headline, Lines, Metric, ReportSection, Series
from uq_lightning.metrics.calibration import bin_of, calibrated_errors, log_losses, reliability, squared_errors
from uq_lightning.metrics.intervals import are_enough, proportion_interval

REPEATS = 1000  # simulated test sets: with fewer, the 95th percentile is off by enough to be passed in 7% of runs


def calibration(context: EvaluationContext, settings: Calibration) -> ReportSection:
    record = context.predictions
    labels, correct, found = record.known_labels, ~record.errors, ReportSection("Calibration")
    table = reliability(record.confidence, correct, settings.bins, settings.binning)
    # ECE is biased upward, and more so in a resample: its floor says more than a bootstrap interval would.
    groups = context.images.groups
    chance = calibrated_errors(record.confidence, settings.bins, settings.binning, REPEATS, correct, groups)
    ece = found.add(
        "ece", Metric(table.error), f"Expected calibration error ({settings.bins} bins of equal {settings.binning})"
    )
    floor = found.add("ece_floor", Metric(float(chance.mean())), "ECE under perfect calibration, on as many images")
    limit = found.add(
        "ece_limit", Metric(float(np.quantile(chance, 0.95))), "95th percentile of ECE under perfect calibration"
    )
    estimate = partial(context.estimate, mean, interval=are_enough(groups[record.errors]))
    found.add("nll", estimate(log_losses(record.log_probs, labels)), f"{context.title('nll')} (nats)")
    found.add("brier", estimate(squared_errors(record.probs, labels)), context.title("brier"))
    excess = estimate(record.confidence - correct, format="+.3f")
    found.add("overconfidence", excess, "Mean confidence less accuracy")
    detail = (
        f"A perfectly calibrated model would score about {floor} on these {len(record):,} images, "
        f"and up to {limit} by chance."
    )
    found.headlines.append(Headline(context.title("ece"), ece, detail))
    members = bin_of(record.confidence, settings.bins, settings.binning)
    in_bins = (members == each for each in np.unique(members))
    low, high = np.array([proportion_interval(correct[among], groups[among]) for among in in_bins]).T
    found.charts["reliability"] = Lines(
        "Reliability diagram",
        "Points below the diagonal are overconfident. Bars are 95% intervals.",
        "Confidence",
        "Accuracy",
        [DIAGONAL, Series("", table.confidence, table.accuracy, "points", band=(low, high))],
    )
    return found
