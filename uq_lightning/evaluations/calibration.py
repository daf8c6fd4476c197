"""Whether confidence means what it says."""

import numpy as np

from uq_lightning.evaluations.curves import DIAGONAL
from uq_lightning.evaluations.findings import Findings, Headline, Lines, Metric, Series
from uq_lightning.evaluations.trial import Trial, mean
from uq_lightning.metrics.calibration import Binning, calibrated_errors, log_losses, reliability, squared_errors
from uq_lightning.metrics.intervals import proportion_lower_bound, proportion_upper_bound
from uq_lightning.models.classifier import Classifier
from uq_lightning.settings import Count, settings, storable


@storable
@settings
class Calibration:
    """ECE, NLL, Brier score and the reliability diagram."""

    bins: Count = 15
    binning: Binning = "width"

    needs_images = False

    def __call__(self, trial: Trial[Classifier]) -> Findings:
        record = trial.predictions
        labels, correct, found = record.known_labels, ~record.errors, Findings("Calibration")
        table = reliability(record.confidence, correct, self.bins, self.binning)
        # ECE is biased upward, and more so in a resample: its floor says more than a bootstrap interval would.
        chance = calibrated_errors(record.confidence, self.bins, self.binning)
        ece = found.add(
            "ece", Metric(table.error), f"Expected calibration error ({self.bins} bins of equal {self.binning})"
        )
        floor = found.add(
            "ece_floor", Metric(float(chance.mean())), "ECE of a perfectly calibrated model on as many images"
        )
        found.add("nll", trial.estimate(mean, log_losses(record.log_probs, labels)), "Negative log-likelihood (nats)")
        found.add("brier", trial.estimate(mean, squared_errors(record.probs, labels)), "Brier score")
        excess = trial.estimate(mean, record.confidence - correct, format="+.3f")
        found.add("overconfidence", excess, "Mean confidence less accuracy")
        detail = (
            f"A perfectly calibrated model would score about {floor} on {len(record):,} independent images, "
            f"and up to {np.quantile(chance, 0.95):.3f} by chance."
        )
        found.headlines.append(Headline("Calibration error (ECE)", ece, detail))
        hits = (table.accuracy * table.count).round()
        band = proportion_lower_bound(hits, table.count, 0.025), proportion_upper_bound(hits, table.count, 0.025)
        found.charts["reliability"] = Lines(
            "Reliability diagram",
            "Points below the diagonal are overconfident. Bars are 95% intervals that take images as independent.",
            "Confidence",
            "Accuracy",
            [DIAGONAL, Series("", table.confidence, table.accuracy, "points", band=band)],
        )
        return found
