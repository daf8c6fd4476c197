"""How good a probability of disease is as a risk: calibration intercept and slope, and net benefit."""

import numpy as np
from scipy.special import expit, log_expit, stdtrit

from uq_lightning.core.errors import UndefinedError
from uq_lightning.metrics.arrays import Array, as_columns, as_groups
from uq_lightning.metrics.patients import patient_codes
from uq_lightning.patients.decisions import log_odds_of

Estimate = tuple[float, tuple[float, float]]


def calibration_intercept(risks: Array, diseased: Array, groups: Array | None = None) -> Estimate:
    """Calibration in the large, with its 95% interval: a in logit P(disease) = a + logit(risk) (Cox 1958).

    Below 0, the risks are too high on the whole.

    Example:
        ```python
        intercept, _ = uq.metrics.calibration_intercept([0.5] * 4, [1, 0, 0, 0])
        assert np.isclose(intercept, np.log(1 / 3))
        ```
    """
    log_odds, truth = _graded(risks, diseased)
    return _last_coefficient(np.ones((len(truth), 1)), truth, log_odds, groups)


def calibration_slope(risks: Array, diseased: Array, groups: Array | None = None) -> Estimate:
    """b in logit P(disease) = a + b logit(risk), with its 95% interval. Below 1, the risks are too extreme.

    Example:
        ```python
        slope, _ = uq.metrics.calibration_slope([0.25] * 4 + [0.75] * 4, [1, 0, 0, 0, 1, 1, 1, 0])
        assert np.isclose(slope, 1)
        ```
    """
    log_odds, truth = _graded(risks, diseased)
    if log_odds[truth].min() >= log_odds[~truth].max() or log_odds[truth].max() <= log_odds[~truth].min():
        raise UndefinedError("the risks of the diseased and the healthy do not overlap")
    return _last_coefficient(np.column_stack([np.ones(len(truth)), log_odds]), truth, np.zeros(len(truth)), groups)


def net_benefit(positive: Array, diseased: Array, threshold: float, prevalence: float | None = None) -> float:
    """True positives less false positives × t / (1 − t), for each patient (Vickers and Elkin 2006).

    The `threshold` t is the risk at which a referral is just worth its cost. With a `prevalence`, it is of such people
    in place of these.

    Example:
        ```python
        assert uq.metrics.net_benefit([1, 1, 1, 0], [1, 1, 0, 0], threshold=0.5) == 0.25
        ```
    """
    called, truth = (each != 0 for each in as_columns(positive=positive, diseased=diseased))
    _require_both(truth)
    share = truth.mean() if prevalence is None else prevalence
    return float(share * called[truth].mean() - (1 - share) * called[~truth].mean() * threshold / (1 - threshold))


def platt_curve(risks: np.ndarray, diseased: np.ndarray) -> tuple[float, float]:
    """The intercept and slope that recalibrate these risks (Platt 1999). The slope is positive, so no rank changes.

    A standard normal prior about no change keeps both finite on few patients.
    """
    log_odds, truth = _checked(risks, diseased)
    design = np.column_stack([np.ones(len(truth)), log_odds])
    slope = max(1 + _logistic(design, truth, log_odds, precision=1.0)[1], 0.05)
    return float(_logistic(design[:, :1], truth, slope * log_odds, precision=1.0)[0]), float(slope)


def _checked(risks: Array, diseased: Array) -> tuple[np.ndarray, np.ndarray]:
    values, truth = as_columns(risks=risks, diseased=diseased)
    _require_both(truth != 0)
    return log_odds_of(values), truth != 0


def _graded(risks: Array, diseased: Array) -> tuple[np.ndarray, np.ndarray]:
    log_odds, truth = _checked(risks, diseased)
    if np.isin(log_odds, log_odds_of(np.array([0, 1]))).all():
        raise UndefinedError("the scores say only yes or no, and so have no log-odds")
    return log_odds, truth


def _require_both(truth: np.ndarray) -> None:
    if truth.all() or not truth.any():
        raise UndefinedError("it needs patients with the disease and without it")


def _logistic(design: np.ndarray, truth: np.ndarray, offset: np.ndarray, precision: float = 0.0) -> np.ndarray:
    """The coefficients of a logistic regression. scikit-learn's takes no offset."""
    from scipy.optimize import minimize

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        scores = design @ coefficients + offset
        value = precision * coefficients @ coefficients / 2 - log_expit(np.where(truth, scores, -scores)).sum()
        return value, design.T @ (expit(scores) - truth) + precision * coefficients

    def curvature(coefficients: np.ndarray) -> np.ndarray:
        return _information(design, design @ coefficients + offset) + precision * np.eye(len(coefficients))

    return minimize(loss, np.zeros(design.shape[1]), jac=True, hess=curvature, method="trust-exact", tol=1e-8).x


def _information(design: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return design.T * (expit(scores) * expit(-scores)) @ design


def _last_coefficient(design: np.ndarray, truth: np.ndarray, offset: np.ndarray, groups: Array | None) -> Estimate:
    """A logistic regression's last coefficient, with Wald's interval on the rarer outcome's degrees of freedom.

    The model's own variance is too small where the risks are too extreme, or a patient has several rows. The sandwich
    variance by patient is too small where few have the disease. So the larger counts.
    """
    coefficients, members = _logistic(design, truth, offset), patient_codes(as_groups(groups, len(truth)))
    scores = design @ coefficients + offset
    last = np.linalg.pinv(_information(design, scores))[-1]
    sandwich = np.square(np.bincount(members, design @ last * (truth - expit(scores)))).sum()
    freedom = max(min(len(np.unique(members[among])) for among in (truth, ~truth)) - 1, 1)
    value, half = float(coefficients[-1]), float(stdtrit(freedom, 0.975) * np.sqrt(max(last[-1], sandwich)))
    return value, (value - half, value + half)
