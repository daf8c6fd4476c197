"""Figures of merit, as pure functions of arrays or tensors, computed in double precision."""

from uq_lightning.metrics.calibration import brier_score, expected_calibration_error, negative_log_likelihood
from uq_lightning.metrics.discrimination import area_under_roc, quadratic_kappa
from uq_lightning.metrics.referral import area_under_risk_coverage

__all__ = [
    "area_under_risk_coverage",
    "area_under_roc",
    "brier_score",
    "expected_calibration_error",
    "negative_log_likelihood",
    "quadratic_kappa",
]
