"""Predictive values at another prevalence than the test's."""

import math


def predictive_value(true_rate: float, false_rate: float, prevalence: float) -> float:
    """PPV by Bayes' rule, from sensitivity and 1 − specificity. For NPV, swap the diseased and the healthy."""
    hits = prevalence * true_rate
    return float(hits / (hits + (1 - prevalence) * false_rate))


def predictive_value_interval(
    true_rate: float,
    true_limits: tuple[float, float],
    false_rate: float,
    false_limits: tuple[float, float],
    prevalence: float,
) -> tuple[float, float]:
    """A predictive value's interval from those of the two rates (MOVER-R, Donner and Zou 2012).

    Unlike a bootstrap, it stays wide when no false call has been seen.
    """
    low = _least_ratio(true_rate, true_limits[0], false_rate, false_limits[1])
    inverse = _least_ratio(false_rate, false_limits[0], true_rate, true_limits[1])
    return predictive_value(low, 1, prevalence), predictive_value(1, inverse, prevalence)


def _least_ratio(top: float, top_low: float, bottom: float, bottom_high: float) -> float:
    """The r ≥ 0 at which top − r bottom = √((top − top_low)² + r² (bottom_high − bottom)²)."""
    product, constant = top * bottom, top_low * (2 * top - top_low)
    root = math.sqrt(max(product**2 - bottom_high * (2 * bottom - bottom_high) * constant, 0))
    return constant / (product + root) if constant else 0.0
