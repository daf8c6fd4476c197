"""Referring images that are unlike the training data (Lee et al. 2018)."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import OpenFraction, Positive, checked, storable
from uq_lightning.data.image_set import ImageSet
from uq_lightning.metrics.arrays import Array, as_array, as_groups
from uq_lightning.posthoc.exposure import Limits, exposure_distance, exposure_limits, legacy_exposure_factor
from uq_lightning.posthoc.pca import patient_folds, private_components
from uq_lightning.posthoc.ranks import conformal_quantile, patients_needed
from uq_lightning.posthoc.sites import SiteMap
from uq_lightning.posthoc.step import Step, once_fitted

MOST_REFERENCE_IMAGES = 10_000


def patients_of(features: Tensor, groups: Array | None) -> np.ndarray:
    """Each row's patient, as a number from 0."""
    return pd.factorize(as_groups(groups, len(features)))[0]


@storable
class FeatureDistance(Step):
    """Flags an image whose features lie far from those of the training images.

    The distance is Mahalanobis', of the standardised features, with a variance for each leading principal component
    and one for the `rest`, all shrunk towards 1. There is at most one component for ten training patients, and fewer
    where the distance would tell who they were.

    Backbones are trained to overlook light and colour, so these give a second distance, and the larger counts. At the
    `limits` of the training images' light and colour it is the `edge`, which 1% of them pass by their features.

    The threshold is the ⌈(n + 1)(1 − rate)⌉-th smallest of n held-out patients' farthest images. A new patient like
    them then has any image flagged with probability at most `rate`. That is no promise to find a strange image.

    It also learns the training images' `sites`, against which an input is tested as a whole.

    Example:
        ```python
        check = uq.posthoc.FeatureDistance(rate=0.1).fit_reference(torch.randn(200, 5))
        check.fit(check.distance(torch.randn(100, 5)))
        assert check.apply(check.distance(torch.full((1, 5), 9.0))).all()
        ```
    """

    split = "calibration"
    group = "familiarity"
    writes = "unfamiliar"
    needs_labels = False
    leaves_out = True  # whether `fit_reference_leaving_out` gives its distances

    @checked
    def __init__(
        self,
        rate: OpenFraction = 0.02,
        shrinkage: OpenFraction = 0.1,
        reference: tuple[Tensor, ...] = (),
        threshold: float | None = None,
        patients: int = 0,
        exposures: Limits = (),
        rest: Positive | None = None,
        limits: Limits = (),
        edge: Positive = 1.0,
        sites: SiteMap | None = None,
    ) -> None:
        self.rate, self.shrinkage, self.reference, self.exposures = rate, shrinkage, reference, exposures
        self.threshold, self.patients = threshold, patients
        self.rest, self.limits, self.edge, self.sites = rest, limits, edge, sites

    def fit_training_images(self, features: Tensor, images: ImageSet, exposure: np.ndarray) -> dict[str, np.ndarray]:
        """Fit the reference, the limits of light and colour, and the sites.

        Returns:
            The record's columns for these images: any `site_coordinates`, and if the check `leaves_out`, each one's
            `distance` from a fit without its patient.
        """
        self.fit_sites(features, images.groups, images.labels)
        columns = {"site_coordinates": self.sites.coordinates(features).numpy()} if self.sites else {}
        if self.leaves_out:
            return columns | {"distance": self.fit_reference_leaving_out(features, images.groups, exposure)}
        self.fit_reference(features, images.groups).fit_exposure(exposure)
        return columns

    def fit_reference(self, features: Tensor, groups: Array | None = None) -> Self:
        """Fit the distance on the training images' features `[N, D]`. `groups` are their patients."""
        self._take(features, patients_of(features, groups))
        return self

    def fit_exposure(self, exposure: np.ndarray) -> Self:
        """Fit the limits of light and colour on the training images' measures `[N, M]`."""
        self.exposures, self.limits = (), exposure_limits(exposure)
        return self

    def fit_sites(self, features: Tensor, groups: Array | None = None, labels: np.ndarray | None = None) -> Self:
        """Cluster the training images into sites. With `labels`, another case mix does not count as a site."""
        self.sites = SiteMap.of(features.detach().float().cpu(), patients_of(features, groups), labels)
        return self

    def fit_reference_leaving_out(
        self, features: Tensor, groups: Array, exposure: np.ndarray | None = None
    ) -> np.ndarray:
        """Fit the reference and the exposure. Returns each image's distance from a fit without its fold."""
        patients = patients_of(features, groups)
        distances = self._take(features, patients)
        if exposure is not None:
            self.fit_exposure(exposure)
            for out in patient_folds(patients):
                odd = exposure_distance(torch.from_numpy(exposure[out]), exposure_limits(exposure[~out]))
                distances[out] = np.maximum(distances[out], self.edge * odd.numpy())
        return distances

    def _take(self, features: Tensor, patients: np.ndarray) -> np.ndarray:
        if not len(features) or not features.isfinite().all():
            raise InputError("The familiarity check needs training images, and features that are all finite.")
        found, count, left_out = private_components(features.detach().float().cpu(), patients, self.shrinkage)
        # These are copies: a view would take the components that are not kept into the model file with it.
        self.reference = (found.centre, found.scale, found.directions[:count].flip(0), found.variances[:count].flip(0))
        self.rest = found.rests[count].item()
        self.edge = max(1.0, round(float(np.quantile(left_out, 0.99)), 2))
        return left_out

    def measure(self, features: Tensor, exposure: Tensor) -> dict[str, Tensor]:
        """The record's columns for a batch: `distance`, and any `site_coordinates`."""
        placed = {"site_coordinates": self.sites.coordinates(features)} if self.sites else {}
        return {"distance": self.distance(features, exposure)} | placed

    def distance(self, features: Tensor, exposure: Tensor | None = None) -> Tensor:
        """Each image's distance `[B]`, per dimension, so that it is near 1 for an image like the training ones."""
        along, beside = self._whitened(features)
        distance = ((self._squares(along) + beside) / features.shape[1]).sqrt()
        if exposure is not None and self.limits:
            return distance.maximum(self.edge * exposure_distance(exposure, self.limits))
        if exposure is not None and self.exposures:
            return distance * legacy_exposure_factor(exposure, self.exposures)
        return distance

    def _whitened(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The coordinates along the principal directions, the widest last; and the squares in all the others."""
        if not self.reference:
            raise InputError("FeatureDistance must be given the training images' features before it is used.")
        centre, scale, directions, variances = (each.to(features.device) for each in self.reference)
        rows = (features.float() - centre) / scale
        along = rows @ directions.T
        rest = self.rest or self.shrinkage  # which is all that is left, where the directions span the training images
        return along / variances.sqrt(), (rows - along @ directions).square().sum(1) / rest

    def _squares(self, along: Tensor) -> Tensor:
        return along.square().sum(1)

    def fit(self, distance: Array, groups: Array | None = None) -> Self:
        """Set the threshold on held-out images' distances. With too few patients for `rate`, it is the farthest."""
        distances = as_array(distance, "distance")
        farthest = pd.Series(distances).groupby(as_groups(groups, len(distances))).max().to_numpy()
        self.threshold = min(conformal_quantile(farthest, 1 - self.rate), float(farthest.max()))
        self.patients = len(farthest)
        return self

    def apply(self, distance: Array) -> np.ndarray:
        """Whether each image is unfamiliar: bool `[N]`."""
        return as_array(distance, "distance") > once_fitted(self, self.threshold)

    @property
    def plain(self) -> dict[str, Any]:
        """The fitted values that `check_site` and an export need, as plain containers."""
        sites = self.sites.sites if self.sites else None
        return {"threshold": self.threshold, "rate": self.rate, "patients": self.patients, "sites": sites}

    @property
    def _expected(self) -> float:
        return max(self.rate, 1 / (self.patients + 1))

    def explain(self) -> str:
        return (
            f"An image is unfamiliar, and is referred, when it lies more than {self.threshold:.3g} from the training "
            f"images, in its features, light and colour. That was set on {self.patients:,} held-out cases, so that "
            f"{self._expected:.1%} of cases like them have an image flagged. It is no grade of quality, and rare "
            "disease is flagged too."
        )

    def fitted(self) -> dict[str, float]:
        return {} if self.threshold is None else {"familiarity_threshold": self.threshold}

    def warning(self) -> str | None:
        if self._expected <= self.rate + 1e-9:
            return None
        return (
            f"A false-alarm rate of {self.rate:.1%} takes {patients_needed(self.rate)} calibration patients. "
            f"With {self.patients}, the familiarity check flags about {self._expected:.1%} of familiar ones."
        )
