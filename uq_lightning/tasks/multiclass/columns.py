"""The columns that a classifier's record derives, and the metrics that it declares."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import entr
from torch import Tensor

from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.core.probabilities import margin_uncertainty, probabilities
from uq_lightning.core.record import Record
from uq_lightning.evaluations.by_task import SHARED_METRICS
from uq_lightning.metrics.calibration import log_losses

# Of a yes-or-no question: a class against the rest, a screening rule, or one finding of a multi-label model.
BINARY_METRICS = {
    "auc": MetricSpec("AUC", True),
    "sensitivity": MetricSpec("sensitivity", True, main=False),
    "specificity": MetricSpec("specificity", True, main=False),
    "ppv": MetricSpec("PPV", True, main=False),
    "npv": MetricSpec("NPV", True, main=False),
    "prevalence": MetricSpec("prevalence", None, main=False),
    "reviewed": MetricSpec("for a person to review", None, main=False),
    "missed": MetricSpec("of those with the disease, called negative", False, main=False),
    "calibration_intercept": MetricSpec("calibration intercept", None, main=False),
    "calibration_slope": MetricSpec("calibration slope", None, main=False),
    "brier": MetricSpec("Brier score", False, main=False),
    "error_kept": MetricSpec("error among the images kept", False, main=False),
}

METRICS = {
    "accuracy": MetricSpec("accuracy", True, lambda record: ~record.errors),
    "nll": MetricSpec(
        "negative log-likelihood", False, lambda record: log_losses(record.log_probs, record.known_labels)
    ),
    "kappa": MetricSpec("quadratic kappa", True, main=False),
    "auc_onset{}": MetricSpec("AUC, grade {} or worse", True),
    **BINARY_METRICS,
    **SHARED_METRICS,
    "set_coverage": MetricSpec("sets that hold the label", None, main=False),
    "set_size": MetricSpec("mean set size", False),
    "shift/ece": MetricSpec("mean ECE under shift", False),
    "certified_accuracy@{}": MetricSpec("certified accuracy at radius {}", True),
    "teacher_agreement": MetricSpec("agreement with the teacher", True, main=False),
}


def interquartile_range(values: Tensor) -> Tensor:
    return values.quantile(0.75, dim=1) - values.quantile(0.25, dim=1)


def _radius(record: Record) -> np.ndarray | None:
    """From a Lipschitz network: no shorter ℓ₂ change alters its class. It is 0 where a step has chosen another."""
    if "radius" not in record.values:
        return None
    return np.where(record.predicted == record.one_pass.argmax(1), record.values["radius"], 0)


def _examinations(record: Record) -> np.ndarray:
    """The first row of each patient, or of each of their visits, once a screening rule has been applied."""
    return np.flatnonzero(~record.screening.filter(["patient_visit"]).assign(patient=record.groups).duplicated())


DERIVED: dict[str, Callable[[Record], Any]] = {
    "probs": lambda record: probabilities(record.log_probs),
    "predicted": lambda record: record.log_probs.argmax(1),
    "confidence": lambda record: record.probs.max(1),
    "errors": lambda record: record.predicted != record.known_labels,
    # The log-probabilities that rank and decide. A table's have many ties, and may depend on the other images.
    "deciding": lambda record: record.log_probs if record.before_table is None else record.before_table,
    "doubt": lambda record: np.partition(record.probs, -1, axis=1)[:, :-1].sum(1),
    "entropy": lambda record: entr(probabilities(record.deciding)).sum(1),
    "margin": lambda record: margin_uncertainty(probabilities(record.deciding)),
    "uncertainty": lambda record: record.score(record.ranked_by),
    "radius": _radius,
    "examinations": _examinations,
}
