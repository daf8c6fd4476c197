"""Metrics, as pure functions of arrays or tensors and as torchmetrics classes, in double precision."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from uq_lightning.metrics.calibration import brier_score, expected_calibration_error, negative_log_likelihood
from uq_lightning.metrics.discrimination import area_under_roc, quadratic_kappa
from uq_lightning.metrics.referral import area_under_risk_coverage

if TYPE_CHECKING:
    from uq_lightning.metrics.accumulating import CalibrationError, RiskCoverageArea
from uq_lightning.metrics.risk import calibration_intercept, calibration_slope, net_benefit

__all__ = [
    "CalibrationError",
    "RiskCoverageArea",
    "area_under_risk_coverage",
    "area_under_roc",
    "brier_score",
    "calibration_intercept",
    "calibration_slope",
    "expected_calibration_error",
    "negative_log_likelihood",
    "net_benefit",
    "quadratic_kappa",
]


def __getattr__(name: str) -> Any:
    # Importing torchmetrics takes a second, which `uq-predict` need not wait for.
    if name in __all__:
        return getattr(import_module(f"{__name__}.accumulating"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
