"""The metrics of a classifier."""

from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.evaluations.defaults import SHARED_METRICS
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
