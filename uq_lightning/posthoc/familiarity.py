"""Referring images that are unlike the training data (Lee et al. 2018)."""

import math
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from uq_lightning.errors import InputError
from uq_lightning.metrics.arrays import Array, as_array, as_columns
from uq_lightning.metrics.spectrum import Spectrum
from uq_lightning.posthoc.ranks import conformal_quantile
from uq_lightning.posthoc.step import Step
from uq_lightning.predictions import Predictions
from uq_lightning.settings import OpenFraction, checked, storable

MOST_REFERENCE_IMAGES = 20_000
_LEAST_STEP = 0.05  # where all training images are lit alike: 5% in brightness, or of the pixels at white
_SURPRISE = 0.001  # how seldom familiar patients would be flagged so often, before a whole input is called unfamiliar


@storable
class FeatureDistance(Step[Predictions]):
    """Flags an image whose features lie far from those of the training images.

    The distance is Mahalanobis', of the standardised features, with their correlations shrunk towards the identity.
    Backbones are trained to overlook how an image is lit, so the distance of one that is darker or paler than nearly
    all training images is stretched.

    The threshold is the ⌈(n + 1)(1 − rate)⌉-th smallest of n held-out patients' farthest images. A new patient like
    them then has any image flagged with probability at most `rate`. That is no promise to find a strange image.

    Example:
        ```python
        check = uq.posthoc.FeatureDistance(rate=0.1).refer_to(torch.randn(200, 5))
        check.fit(check.distance(torch.randn(100, 5)))
        assert check.apply(check.distance(torch.full((1, 5), 9.0))).all()
        ```
    """

    split = "calibration"
    writes = "unfamiliar"
    needs_labels = False
    kind = ("classifier", "multilabel", "regression")
    leaves_out = True  # whether `refer_to_all_but_each` gives its distances

    @checked
    def __init__(
        self,
        rate: OpenFraction = 0.02,
        shrinkage: OpenFraction = 0.1,
        reference: tuple[Tensor, ...] = (),
        threshold: float | None = None,
        patients: int = 0,
        exposures: tuple[tuple[float, ...], ...] = (),
    ) -> None:
        self.rate, self.shrinkage, self.reference, self.exposures = rate, shrinkage, reference, exposures
        self.threshold, self.patients = threshold, patients

    def refer_to(self, features: Tensor) -> Self:
        """Take what is familiar from the training images' features `[N, D]`."""
        self._take(Spectrum.of(features))
        return self

    def refer_to_exposure(self, exposure: np.ndarray) -> Self:
        """Take the 1st, 5th, 95th and 99th percentiles of the training images' measures of light `[N, M]`."""
        self.exposures = tuple(map(tuple, np.quantile(exposure, [0.01, 0.05, 0.95, 0.99], axis=0).tolist()))
        return self

    def stretch(self, exposure: Tensor) -> Tensor:
        """`[B]`: 1 between the outer percentiles, and 1 more for each further step as long as that from the inner."""
        if not self.exposures:
            return exposure.new_ones(len(exposure))
        lowest, low, high, highest = exposure.new_tensor(self.exposures)
        below = (lowest - exposure) / (low - lowest).clamp(min=_LEAST_STEP)
        above = (exposure - highest) / (highest - high).clamp(min=_LEAST_STEP)
        return 1 + below.maximum(above).amax(1).clamp(min=0)

    def refer_to_all_but_each(self, spectrum: Spectrum, projected: Tensor, groups: np.ndarray) -> np.ndarray:
        """As `refer_to`, from the features' spectrum. Gives the distance of each `projected` row, which must make up
        whole patients, from all the other patients."""
        self._take(spectrum)
        weight = (1 - self.shrinkage) / spectrum.count
        squares = torch.zeros(len(groups), dtype=torch.float64)
        for members, hat in spectrum.leverages(projected, groups, self.shrinkage / weight):
            leverage = torch.linalg.solve(torch.eye(members.shape[1]) - hat, hat).diagonal(dim1=1, dim2=2)
            squares[members] = (leverage - 1 / (spectrum.count - members.shape[1])) / weight
        return (squares.clamp(min=0) / len(spectrum.centre)).sqrt().numpy()

    def _take(self, spectrum: Spectrum) -> None:
        variances = (1 - self.shrinkage) * spectrum.values / spectrum.count + self.shrinkage
        self.reference = tuple(
            each.float().contiguous() for each in (spectrum.centre, spectrum.scale, spectrum.directions, variances)
        )

    def distance(self, features: Tensor, exposure: Tensor | None = None) -> Tensor:
        """`[B]`, per dimension, so that it is near 1 for a familiar image among many."""
        along, beside = self._whitened(features)
        distance = ((self._squares(along) + beside) / features.shape[1]).sqrt()
        return distance if exposure is None else distance * self.stretch(exposure)

    def _whitened(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The coordinates along the principal directions, the widest last; and the squares where no image varies."""
        if not self.reference:
            raise InputError("FeatureDistance must be given the training images' features before it is used.")
        centre, scale, directions, variances = (each.to(features.device) for each in self.reference)
        rows = (features.float() - centre) / scale
        along = rows @ directions.T
        return along / variances.sqrt(), (rows - along @ directions).square().sum(1) / self.shrinkage

    def _squares(self, along: Tensor) -> Tensor:
        return along.square().sum(1)

    def fit(self, distance: Array, groups: Array | None = None) -> Self:
        """On the distances of held-out images. With too few patients for `rate`, the threshold is the farthest."""
        distances = as_array(distance, "distance")
        members = np.arange(len(distances)) if groups is None else as_columns(groups=groups, distance=distance)[0]
        farthest = pd.Series(distances).groupby(members).max().to_numpy()
        self.threshold = min(conformal_quantile(farthest, 1 - self.rate), float(farthest.max()))
        self.patients = len(farthest)
        return self

    def apply(self, distance: Array) -> np.ndarray:
        """Whether each image is unfamiliar: bool `[N]`."""
        if self.threshold is None:
            raise InputError("FeatureDistance must be fitted before it is applied.")
        return as_array(distance, "distance") > self.threshold

    def revise(self, predictions: Predictions) -> Predictions:
        record = super().revise(predictions)
        flagged = pd.Series(record.unfamiliar).groupby(record.groups).any()
        if self._is_surprising(int(flagged.sum()), len(flagged)):
            unit = "patients have an image that is" if len(flagged) < len(record) else "images are"
            warning = (
                f"{flagged.sum():,} of {len(flagged):,} {unit} unfamiliar, where about {self._expected:.0%} would be "
                "by chance. That points to another camera or site, for which the model's figures do not hold. Fit "
                "its rules again on labelled local patients: `uq-train model=refit checkpoint=RUN data=table "
                "data.images=FOLDER data.labels=FILE familiarity=distance`, with the referral= and screening= settings "
                "that it had; for fundus_screening, `referral=none screening=sensitivity screening.onset=2`."
            )
            record = replace(record, warnings=(*record.warnings, warning))
        return record

    @property
    def _expected(self) -> float:
        return max(self.rate, 1 / (self.patients + 1))

    def _is_surprising(self, flagged: int, patients: int) -> bool:
        """The threshold was itself drawn by chance, so the count of false alarms is beta-binomial."""
        if flagged <= 2 * self._expected * patients:
            return False
        from scipy.stats import betabinom

        beyond = max(1, math.floor((self.patients + 1) * self.rate + 1e-9))
        return bool(betabinom.sf(flagged - 1, patients, beyond, self.patients + 1 - beyond) < _SURPRISE)

    def explain(self) -> str:
        return (
            f"An image is unfamiliar, and is referred, when it lies more than {self.threshold:.3g} from the training "
            f"images, in its features and its lighting. That was set on {self.patients:,} held-out patients, so that "
            f"{self._expected:.1%} of patients like them have an image flagged. It is no grade of quality, and rare "
            "disease is flagged too."
        )

    def fitted(self) -> dict[str, float]:
        return {} if self.threshold is None else {"familiarity_threshold": self.threshold}

    def warning(self) -> str | None:
        if self._expected <= self.rate + 1e-9:
            return None
        return (
            f"A false-alarm rate of {self.rate:.1%} takes {math.ceil(1 / self.rate - 1 - 1e-9)} calibration patients. "
            f"With {self.patients}, the familiarity check flags about {self._expected:.1%} of familiar ones."
        )
