"""What a regressor said about a set of images."""

from dataclasses import dataclass

import numpy as np

from uq_lightning.records import LabelledRows


@dataclass(frozen=True, kw_only=True)
class Estimates(LabelledRows):
    """One row for each image, in the labels' own units.

    Attributes:
        prediction: The pooled mean.
        noise: The variance that the network names, on average over the draws.
        spread: The variance of the draws' means, which is 0 for one pass.
        one_pass: The mean of one plain pass.
        intervals: `[N, 2]`, the lower and upper ends, once a conformal step has been applied.
    """

    prediction: np.ndarray
    noise: np.ndarray
    spread: np.ndarray
    one_pass: np.ndarray
    intervals: np.ndarray | None = None

    @property
    def variance(self) -> np.ndarray:
        return self.noise + self.spread

    @property
    def uncertainty(self) -> np.ndarray:
        """The standard deviation."""
        return np.sqrt(self.variance)

    @property
    def residuals(self) -> np.ndarray:
        return self.known_labels - self.prediction

    @property
    def log_losses(self) -> np.ndarray:
        return gaussian_log_losses(self.residuals, self.variance)


def gaussian_log_losses(residuals: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return (residuals**2 / variance + np.log(2 * np.pi * variance)) / 2
